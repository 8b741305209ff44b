//! Each worker's clock, and how far ahead of the others it may read.

use crate::base::{Step, WorkerId};
use crate::protocol::{Caller, Consistency};
use crate::sequencer::{Sequencer, Waiter};

impl<W: Waiter> Sequencer<W> {
    /// The step of a worker's next push: in sync mode the open one, and otherwise one more for each
    /// push that has been answered.
    pub(crate) fn clock(&self, worker: &WorkerId) -> Step {
        if self.config.consistency.is_sync() {
            return self.step;
        }
        self.roster.record(worker).map_or(Step::default(), |record| record.clock)
    }

    /// The step that a pull is for, at the least. Only a member's own clock can make it wait.
    pub(crate) fn step_of_pull(&self, caller: &Caller) -> Step {
        let clock = self.clock(&caller.worker);
        if self.roster.is_member(caller) { clock } else { clock.min(self.horizon()) }
    }

    /// The members who can hold others up. Under a job, those are the ones with a task.
    pub(crate) fn active_members(&self) -> impl Iterator<Item = &WorkerId> {
        let job = self.running_job();
        self.roster.members().filter(move |member| job.is_none_or(|job| job.is_busy(member)))
    }

    pub(crate) fn slowest_clock(&self) -> Option<Step> {
        self.active_members().map(|member| self.clock(member)).min()
    }

    /// The latest step whose weights can be read.
    pub(crate) fn horizon(&self) -> Step {
        let unbounded = Step(u64::MAX);
        match self.config.consistency {
            Consistency::Async => unbounded,
            Consistency::Bounded(bound) => self
                .slowest_clock()
                .map_or(unbounded, |slowest| Step(slowest.0.saturating_add(bound))),
            Consistency::Sync { .. } | Consistency::Rounds(_) => self.step,
        }
    }

    /// A member without a task has held up nobody. Before it takes one it catches up, like a joiner.
    /// If nobody has a task it must catch up with all, or those who come next would wait for it.
    pub(crate) fn catch_up(&mut self, caller: &Caller) {
        let fastest = || self.roster.members().map(|member| self.clock(member)).max();
        if matches!(self.config.consistency, Consistency::Bounded(_))
            && let Some(clock) = self.slowest_clock().or_else(fastest)
            && let Some(record) = self.roster.record_mut(caller)
        {
            record.clock = record.clock.max(clock);
        }
    }
}
