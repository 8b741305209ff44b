//! Defines the [`Mode`] trait, which `asynchronous`, `bounded`, `sync` and `rounds` each implement for one consistency
//! mode. `agreement` checks that the workers of a sync step send the same rates.
//!
//! A mode reads the server's state through a [`ModeView`] and answers questions. It never changes tables or replies to
//! calls, and the rest of the sequencer never asks which mode it has.

mod agreement;
mod asynchronous;
mod bounded;
mod rounds;
mod sync;
mod view;

use std::fmt::Debug;
use std::time::Duration;

pub(crate) use self::view::ModeView;
use crate::averaging::Merge;
use crate::base::{Error, Result, Step, WorkerId};
use crate::protocol::{Assignment, Caller, Consistency};
use crate::validate::{PushBody, PushLabel};

/// The rules of one consistency mode. By default each push is a step of its own, and no pull waits.
pub(crate) trait Mode: Debug + Send {
    /// If pushes are held and merged into steps: how many workers the first step waits for.
    fn step_width(&self) -> Option<usize> {
        None
    }

    /// Whether the mode tracks nothing about workers. Only then can guests push.
    fn is_stateless(&self) -> bool {
        false
    }

    /// In federated rounds, where workers have their own data and push model deltas: how the deltas are merged.
    fn merge(&self) -> Option<Merge> {
        None
    }

    /// The latest step whose weights can be read. A pull for a later step is held.
    fn horizon(&self, view: &ModeView<'_>) -> Step {
        self.step_width().map_or(Step(u64::MAX), |_| view.step)
    }

    /// The clock that an idle worker is moved up to before it leases a task.
    fn catch_up_clock(&self, _: &ModeView<'_>) -> Option<Step> {
        None
    }

    /// Fails unless the push may be applied now, or held for the open step.
    fn check_push(&mut self, view: &ModeView<'_>, push: Candidate<'_>) -> Result<(), Rejection> {
        if push.body.weight == 1.0 {
            return Ok(());
        }
        let mode = view.config.consistency;
        Err(Error::invalid(format!(
            "a push's weight counts only in the mean of a sync step, and this server is {mode}"
        ))
        .into())
    }

    /// What to tell a worker that asks for work.
    fn invite(&self, _: &ModeView<'_>, _: &Caller) -> Invitation {
        Invitation::FromJob
    }

    /// Updates the mode's own state, such as its timers. It is called after every event, before [`Self::decide`].
    fn observe(&mut self, _: &ModeView<'_>) {}

    /// Learns that a member's push has been refused.
    fn note_refusal(&mut self, _: &ModeView<'_>, _: &WorkerId, _: PushLabel, _: &Error) {}

    /// The members that the open step would close without, although it has waited for them.
    fn absentees(&self, _: &ModeView<'_>) -> Vec<WorkerId> {
        Vec::new()
    }

    /// Forgets a member that has left or has been evicted.
    fn forget(&mut self, _: &WorkerId) {}

    /// When the decision may change without any request.
    fn deadline(&self) -> Option<Duration> {
        None
    }

    /// Whether the open step closes now, and otherwise what the server is waiting for. Timeouts, `status` and the
    /// live page all show this reason.
    fn decide<'a>(&'a self, view: &'a ModeView<'a>) -> Decision<'a> {
        view.wait_for_tasks()
    }
}

pub(crate) enum Decision<'a> {
    /// No call is waiting for a worker.
    Idle,
    /// The held pushes are applied as one step.
    CloseStep,
    Wait(Reason<'a>),
}

/// Why a step cannot finish yet.
pub(crate) struct Reason<'a> {
    pub(crate) step: Step,
    /// The workers who are missing. They are listed lazily, since a decision is made after every request.
    pub(crate) missing: Workers<'a>,
    /// How many more workers must join.
    pub(crate) unjoined: usize,
    /// How many tasks of the step no worker has leased.
    pub(crate) unleased: usize,
}

pub(crate) type Workers<'a> = Box<dyn Iterator<Item = &'a WorkerId> + 'a>;

/// A push that a mode is asked to accept.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) label: PushLabel,
    pub(crate) body: &'a PushBody,
}

pub(crate) enum Rejection {
    /// This push is refused.
    Push(Error),
    /// This push is refused, and so is every push that is held for the open step.
    Step(Error),
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self::Push(error)
    }
}

pub(crate) enum Invitation {
    /// The job hands out the work.
    FromJob,
    Answer(Result<Assignment>),
    /// The worker has no place in the open step.
    Wait,
}

pub(crate) fn for_consistency(consistency: Consistency) -> Box<dyn Mode> {
    match consistency {
        Consistency::Async => Box::new(asynchronous::Async),
        Consistency::Bounded(bound) => Box::new(bounded::Bounded(bound)),
        Consistency::Sync { workers, quorum } => Box::new(sync::SyncSteps::new(workers, quorum)),
        Consistency::Rounds(rules) => Box::new(rounds::FederatedRounds::new(rules)),
    }
}
