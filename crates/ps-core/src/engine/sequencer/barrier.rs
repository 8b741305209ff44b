//! The open step of sync mode: which slots it has, and when it closes.

use std::mem;

use super::held::{AcceptedPush, Slot};
use super::outcomes::Outcome;
use super::{Sequencer, Waiter};
use crate::engine::validate::PushLabel;
use crate::{Caller, Error, Result, Task, WorkerId};

fn slot_of(caller: &Caller, label: PushLabel) -> Slot {
    label.task.map_or_else(|| Slot::Worker(caller.worker.clone()), Slot::Task)
}

impl<W: Waiter> Sequencer<W> {
    /// Fails unless a member's push belongs in an empty slot of the open step.
    pub(super) fn check_slot(
        &self,
        caller: &Caller,
        label: PushLabel,
        staleness: u64,
    ) -> Result<()> {
        let worker = || caller.worker.clone();
        if self.running_job().is_some() && label.task.is_none() {
            return Err(Error::invalid(
                "while a job runs, a sync step is made of its tasks; lease one and name it",
            ));
        }
        if label.step != self.step || staleness > 0 {
            return Err(Error::WrongStep { worker: worker(), open: self.step });
        }
        if self.held.pushes.contains_key(&slot_of(caller, label)) {
            return Err(Error::SlotFilled { worker: worker(), step: self.step });
        }
        Ok(())
    }

    pub(super) fn fill_slot(&mut self, mut push: AcceptedPush<W>) {
        let slot = slot_of(&push.asker.caller, push.label);
        self.outcomes.record(&push.asker.caller, push.label.id, || Outcome::Held(slot.clone()));
        self.held.begin(&mut push.asker);
        self.held.pushes.insert(slot, push);
    }

    pub(super) fn is_filled(&self, task: Task) -> bool {
        self.held.pushes.contains_key(&Slot::Task(task))
    }

    pub(super) fn close_step_if_complete(&mut self) {
        let filled = self.held.pushes.len();
        let slots = match self.running_job() {
            Some(job) => job.outstanding() as usize,
            None => self.roster.members().len() + self.roster.unjoined(),
        };
        // The count only spares a walk over the slots after every push; the set decides.
        if filled > 0 && filled >= slots && self.owing().next().is_none() {
            let pushes = mem::take(&mut self.held.pushes).into_values().collect();
            self.apply(pushes);
        }
    }

    /// The member behind each unfilled slot, or each leased task that has not been pushed.
    pub(super) fn owing(&self) -> Box<dyn Iterator<Item = &WorkerId> + '_> {
        match self.running_job() {
            Some(job) => Box::new(
                job.leases().filter(|(_, task)| !self.is_filled(*task)).map(|(worker, _)| worker),
            ),
            None => {
                Box::new(self.roster.members().filter(|&member| {
                    !self.held.pushes.contains_key(&Slot::Worker(member.clone()))
                }))
            }
        }
    }
}
