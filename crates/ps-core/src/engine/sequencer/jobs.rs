//! How a job starts, hands out its tasks, and ends.

use super::held::Asker;
use super::ledger::Ledger;
use super::{Sequencer, Waiter};
use crate::engine::order::Change;
use crate::engine::validate::Review;
use crate::{Assignment, Caller, Consistency, Error, JobSpec, Lease, Response, Result};

impl<W: Waiter> Sequencer<W> {
    pub(super) fn running_job(&self) -> Option<&Ledger> {
        self.job.as_ref().filter(|job| job.is_running())
    }

    pub(super) fn start_job(&mut self, spec: JobSpec) -> Result<()> {
        // A worker that comes late attaches even to a job that has ended, and so learns of the end.
        if self.job.as_ref().is_some_and(|job| job.terms == spec.terms) {
            return Ok(());
        }
        if let Some(job) = self.running_job() {
            return Err(Error::JobConflict { running: job.terms.clone(), requested: spec.terms });
        }
        if !self.held.pushes.is_empty() {
            return Err(Error::invalid(format!(
                "a job cannot start while step {} holds pushes",
                self.step
            )));
        }
        let step_width = match self.config.consistency {
            Consistency::Sync { workers } => Some(workers),
            Consistency::Async => None,
        };
        self.job = Some(Ledger::new(spec, step_width));
        Ok(())
    }

    pub(super) fn lease(&mut self, mut asker: Asker<W>, lease: &Lease) {
        let assignment = self.roster.check_member(&asker.caller).and_then(|()| {
            let (job, worker) = (self.job.as_mut().ok_or(Error::NoJob)?, &asker.caller.worker);
            job.lost_grant(worker, &lease.holding).map(Ok).or_else(|| job.grant(worker)).transpose()
        });
        match assignment.transpose() {
            Some(assignment) => self.reply(asker, assignment.map(Response::Assigned)),
            None if lease.wait => {
                let earlier =
                    self.held.leases.iter().position(|other| other.caller == asker.caller);
                if let Some(earlier) = earlier.and_then(|place| self.held.leases.remove(place)) {
                    self.reply(earlier, Ok(Response::Assigned(Assignment::Idle)));
                }
                self.held.begin(&mut asker);
                self.held.leases.push_back(asker);
            }
            None => self.reply(asker, Ok(Response::Assigned(Assignment::Idle))),
        }
    }

    pub(super) fn serve_leases(&mut self) {
        while let (Some(job), Some(asker)) = (&mut self.job, self.held.leases.front())
            && let Some(assignment) = job.grant(&asker.caller.worker)
        {
            let asker = self.held.leases.pop_front().expect("just seen");
            self.reply(asker, assignment.map(Response::Assigned));
        }
    }

    pub(super) fn review(&mut self, caller: &Caller, review: Review) -> Result<Vec<Change>> {
        self.roster.check_member(caller)?;
        let job = self.job.as_mut().ok_or(Error::NoJob)?;
        job.check_held(&caller.worker, review.task, true)?;
        job.next_stage(review.state, review.next_tasks);
        let mut changes: Vec<_> =
            review.keep.into_iter().map(|table| self.tables.keep(table)).collect();
        changes.extend(review.clear.into_iter().map(|table| self.tables.clear(table)));
        Ok(changes)
    }

    pub(super) fn stop_job(&mut self, caller: &Caller, cause: String) -> Result<()> {
        let job = self.job.as_mut().ok_or(Error::NoJob)?;
        if job.is_running() {
            let error = Error::JobStopped { worker: caller.worker.clone(), cause };
            job.end(Err(error.clone()));
            self.withdraw(|_| Some(error.clone()));
        }
        Ok(())
    }
}
