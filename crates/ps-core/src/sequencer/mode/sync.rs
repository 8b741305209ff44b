//! The open step of sync mode: which slots it has, and when it closes.

use std::mem;

use crate::base::{Error, Result, WorkerId};
use crate::protocol::{Caller, Consistency, Task};
use crate::sequencer::state::{AcceptedPush, Outcome, Slot};
use crate::sequencer::{Sequencer, Waiter};
use crate::validate::{PushBody, PushLabel};

fn slot_of(caller: &Caller, label: PushLabel) -> Slot {
    label.task.map_or_else(|| Slot::Worker(caller.worker.clone()), Slot::Task)
}

impl<W: Waiter> Sequencer<W> {
    /// Fails unless a member's push belongs in an empty slot of the open step.
    pub(crate) fn check_slot(
        &self,
        caller: &Caller,
        label: PushLabel,
        body: &PushBody,
    ) -> Result<()> {
        let worker = || caller.worker.clone();
        if self.running_job().is_some() && label.task.is_none() {
            return Err(Error::invalid(
                "while a job runs, a sync step is made of its tasks; lease one and name it",
            ));
        }
        let missed_a_step = body
            .updates
            .iter()
            .any(|update| self.tables.has_stepped_since(&update.gradient.table, &update.version));
        if self.config.consistency.rounds().is_some() && (label.step < self.step || missed_a_step) {
            return Err(self.late(caller));
        }
        if label.step != self.step || missed_a_step {
            return Err(Error::WrongStep { worker: worker(), open: self.step });
        }
        if !self.is_drawn(&caller.worker) {
            return Err(Error::NotInRound { worker: worker(), round: self.step });
        }
        if self.held.pushes.contains_key(&slot_of(caller, label)) {
            return Err(Error::SlotFilled { worker: worker(), step: self.step });
        }
        Ok(())
    }

    pub(crate) fn fill_slot(&mut self, mut push: AcceptedPush<W>) {
        let slot = slot_of(&push.call.caller, push.label);
        self.dedup.record(&push.call.caller, push.label.id, || Outcome::Held(slot.clone()));
        self.held.begin(&mut push.call, self.now);
        if push.label.task.is_some() {
            // A worker that fills one slot after another is not waiting for anyone.
            for earlier in self.held.pushes.values_mut().map(|earlier| &mut earlier.call) {
                if earlier.caller == push.call.caller {
                    earlier.deadline = earlier.deadline.max(push.call.deadline);
                }
            }
        }
        self.held.pushes.insert(slot, push);
    }

    pub(crate) fn is_filled(&self, task: Task) -> bool {
        self.held.pushes.contains_key(&Slot::Task(task))
    }

    pub(crate) fn close_step_if_due(&mut self) {
        let Consistency::Sync { quorum, .. } = self.config.consistency else { return };
        let filled = self.held.pushes.len();
        let (slots, unjoined) = match self.running_job() {
            Some(job) => (job.outstanding() as usize, 0),
            None => (self.roster.members().len(), self.roster.unjoined()),
        };
        let quorum = quorum.filter(|quorum| filled >= quorum.pushes && unjoined == 0);
        self.grace_end = quorum.map(|quorum| self.grace_end.unwrap_or(self.now + quorum.grace));

        // The count only spares a walk over the slots after every push; the set decides.
        let is_complete = filled > 0 && filled >= slots + unjoined && self.owing().next().is_none();
        if is_complete || self.grace_end.is_some_and(|end| end <= self.now) {
            self.grace_end = None;
            let pushes = mem::take(&mut self.held.pushes).into_values().collect();
            self.apply(pushes);
        }
    }

    /// The member behind each unfilled slot, or each leased task that has not been pushed.
    pub(crate) fn owing(&self) -> Box<dyn Iterator<Item = &WorkerId> + '_> {
        let has_pushed =
            |member: &WorkerId| self.held.pushes.contains_key(&Slot::Worker(member.clone()));
        match self.running_job() {
            Some(job) => Box::new(
                job.leases().filter(|(_, task)| !self.is_filled(*task)).map(|(worker, _)| worker),
            ),
            None => Box::new(
                self.roster
                    .members()
                    .filter(move |member| self.is_drawn(member) && !has_pushed(member)),
            ),
        }
    }
}
