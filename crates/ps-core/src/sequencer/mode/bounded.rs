//! Bounded staleness (stale synchronous parallel, Ho et al. 2013): pushes apply on arrival, but a worker that is
//! too many steps ahead of the slowest one must wait before it reads.

use super::{Decision, Mode, ModeView, Reason};
use crate::base::{Step, WorkerId};

/// Holds the number of steps that a worker may be ahead.
#[derive(Debug)]
pub(super) struct Bounded(pub(super) u64);

impl Mode for Bounded {
    fn horizon(&self, view: &ModeView<'_>) -> Step {
        Step(view.slowest_clock().map_or(u64::MAX, |slowest| slowest.0.saturating_add(self.0)))
    }

    /// A worker without a task has held up no other, so it catches up like a new member. If no worker has a task, it
    /// catches up with the fastest member; otherwise the workers that lease next would have to wait for it.
    fn catch_up_clock(&self, view: &ModeView<'_>) -> Option<Step> {
        view.slowest_clock()
            .or_else(|| view.roster.members().map(|member| view.roster.clock(member)).max())
    }

    fn decide<'a>(&'a self, view: &'a ModeView<'a>) -> Decision<'a> {
        let Some(step) = view.held.first_pull() else { return view.wait_for_tasks() };
        let lags =
            move |member: &&WorkerId| view.roster.clock(member).0.saturating_add(self.0) < step.0;
        let missing = Box::new(view.active_members().filter(lags));
        Decision::Wait(Reason { step, missing, unjoined: 0, unleased: 0 })
    }
}
