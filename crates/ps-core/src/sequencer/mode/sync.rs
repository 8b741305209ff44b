//! Sync mode: a step has one slot for each member or task. It closes when all slots are filled, or when the grace
//! period after a quorum ends.

use std::time::Duration;

use super::agreement::Agreement;
use super::{Candidate, Decision, Mode, ModeView, Rejection};
use crate::base::Step;
use crate::protocol::Quorum;

#[derive(Debug, Default)]
pub(super) struct SyncSteps {
    workers: usize,
    quorum: Option<Quorum>,
    /// The step that the fields below are about.
    step: Step,
    /// When the step closes without its missing slots, once it has its quorum.
    grace_end: Option<Duration>,
    agreement: Agreement,
}

impl SyncSteps {
    pub(super) fn new(workers: usize, quorum: Option<Quorum>) -> Self {
        Self { workers, quorum, ..Self::default() }
    }
}

impl Mode for SyncSteps {
    fn step_width(&self) -> Option<usize> {
        Some(self.workers)
    }

    fn check_push(&mut self, view: &ModeView<'_>, push: Candidate<'_>) -> Result<(), Rejection> {
        view.check_slot(push)?;
        if push.label.task.is_some() { Ok(()) } else { self.agreement.check(view, push) }
    }

    fn observe(&mut self, view: &ModeView<'_>) {
        if self.step != view.step {
            (self.step, self.grace_end) = (view.step, None);
            self.agreement.clear();
        }
        let have_joined = view.job.is_some() || view.roster.unjoined() == 0;
        let quorum =
            self.quorum.filter(|quorum| have_joined && view.held.filled() >= quorum.pushes);
        self.grace_end = quorum.map(|quorum| self.grace_end.unwrap_or(view.now + quorum.grace));
    }

    fn deadline(&self) -> Option<Duration> {
        self.grace_end
    }

    fn decide<'a>(&'a self, view: &'a ModeView<'a>) -> Decision<'a> {
        let (filled, unjoined) = (view.held.filled(), view.roster.unjoined());
        let slots = view
            .job
            .map_or(view.roster.members().len() + unjoined, |job| job.outstanding() as usize);
        // The count only avoids walking the slots after every push; the walk decides.
        let is_complete = filled >= slots.max(1) && view.missing_workers(|_| true).next().is_none();
        if is_complete || self.grace_end.is_some_and(|end| end <= view.now) {
            return Decision::CloseStep;
        }
        view.wait_for_slots(view.missing_workers(|_| true), unjoined)
    }
}
