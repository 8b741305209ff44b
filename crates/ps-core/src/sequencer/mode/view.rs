//! Gives modes read-only access to the server's state, with the queries that several modes share.

use std::time::Duration;

use super::{Candidate, Decision, Reason, Workers};
use crate::base::{Error, Result, Step, WorkerId};
use crate::protocol::Presence;
use crate::sequencer::state::{Config, Ledger, Roster, Slot, Waits};
use crate::sequencer::tables::Tables;

/// The sequencer's state, read-only and not generic over the waiter type.
pub(crate) struct ModeView<'a> {
    pub(crate) config: &'a Config,
    pub(crate) now: Duration,
    /// The open step.
    pub(crate) step: Step,
    pub(crate) roster: &'a Roster,
    pub(crate) tables: &'a Tables,
    pub(crate) held: &'a dyn Waits,
    /// The job, while it is running.
    pub(crate) job: Option<&'a Ledger>,
}

impl ModeView<'_> {
    /// The members that other workers may wait for. Under a job, only members with a task count.
    pub(super) fn active_members(&self) -> impl Iterator<Item = &WorkerId> {
        self.roster.members().filter(|member| self.job.is_none_or(|job| job.is_busy(member)))
    }

    pub(crate) fn slowest_clock(&self) -> Option<Step> {
        self.active_members().map(|member| self.roster.clock(member)).min()
    }

    pub(super) fn has_pushed(&self, member: &WorkerId) -> bool {
        self.held.is_filled(&Slot::Worker(member.clone()))
    }

    /// The workers that still owe the open step a push. Under a job, they hold leased tasks with empty slots. Otherwise
    /// they are the members that pass `has_slot` and have not pushed.
    pub(super) fn missing_workers<'a>(
        &'a self,
        has_slot: impl Fn(&WorkerId) -> bool + 'a,
    ) -> Workers<'a> {
        if let Some(job) = self.job {
            let owed = job.leases().filter(|(_, task)| !self.held.is_filled(&Slot::Task(*task)));
            return Box::new(owed.map(|(worker, _)| worker));
        }
        let members = self.roster.members();
        Box::new(members.filter(move |member| has_slot(member) && !self.has_pushed(member)))
    }

    /// In a mode without slots, workers wait only when the job has no task for them until others finish theirs.
    pub(super) fn wait_for_tasks(&self) -> Decision<'_> {
        if !self.held.has_leases() {
            return Decision::Idle;
        }
        let missing = self.missing_workers(|_| true);
        Decision::Wait(Reason { step: self.step, missing, unjoined: 0, unleased: 0 })
    }

    /// Waits for the `missing` slots of the open step, and for `unjoined` more workers unless a job runs.
    pub(super) fn wait_for_slots<'a>(
        &'a self,
        mut missing: Workers<'a>,
        unjoined: usize,
    ) -> Decision<'a> {
        if self.roster.members().len() == 0 {
            // With no member left, the evicted workers are the best answer to who is missing.
            let evicted =
                self.roster.records().filter(|(_, record)| record.presence == Presence::Evicted);
            missing = Box::new(evicted.map(|(worker, _)| worker));
        }
        let (unjoined, unleased) = self.job.map_or((unjoined, 0), |job| (0, job.unleased()));
        Decision::Wait(Reason { step: self.step, missing, unjoined, unleased })
    }

    /// Whether a push was computed for an earlier step, or from weights that a step has changed since.
    pub(super) fn is_late(&self, Candidate { label, body, .. }: Candidate<'_>) -> bool {
        label.step < self.step
            || body.updates.iter().any(|update| {
                self.tables.has_stepped_since(&update.gradient.table, &update.version)
            })
    }

    /// Fails unless a push is for the open step, and its slot is empty.
    pub(super) fn check_slot(&self, push: Candidate<'_>) -> Result<()> {
        let worker = || push.caller.worker.clone();
        if self.job.is_some() && push.label.task.is_none() {
            Err(Error::invalid(
                "while a job runs, a sync step is made of its tasks; lease one and name it",
            ))
        } else if push.label.step != self.step || self.is_late(push) {
            Err(Error::WrongStep { worker: worker(), open: self.step })
        } else if self.held.is_filled(&Slot::of(push.caller, push.label)) {
            Err(Error::SlotFilled { worker: worker(), step: self.step })
        } else {
            Ok(())
        }
    }
}
