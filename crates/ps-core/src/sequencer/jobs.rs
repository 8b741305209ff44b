//! Handles the requests that start a job, lease its tasks, review its stages and stop it.

use super::mode::Invitation;
use super::state::{Ledger, PendingCall};
use super::{Sequencer, Waiter};
use crate::base::{Error, Result};
use crate::format::{ControlEvent, JobEnd};
use crate::protocol::{Assignment, Caller, JobSpec, Lease, Response};
use crate::shard::ShardWork;
use crate::validate::{EditOp, Review, ReviewEffects};

impl<W: Waiter> Sequencer<W> {
    pub(super) fn running_job(&self) -> Option<&Ledger> {
        self.job.as_ref().filter(|job| job.is_running())
    }

    /// The job that a member has attached to. A member that is slow to finish one job thus cannot affect the next.
    pub(super) fn job_of(&mut self, caller: &Caller) -> Result<&mut Ledger> {
        self.roster.check_member(caller)?;
        let attached = self.roster.record(&caller.worker).and_then(|record| record.job);
        let mut jobs = self.job.iter_mut().chain(&mut self.previous_job);
        jobs.find(|job| Some(job.stored.number) == attached).ok_or(Error::NoJob)
    }

    pub(super) fn start_job(&mut self, caller: &Caller, spec: JobSpec) -> Result<()> {
        self.roster.check_member(caller)?;
        if self.mode.merge().is_some() {
            return Err(Error::invalid(
                "this server runs rounds, in which each node has its own data, so it takes no job",
            ));
        }
        // A worker that comes late attaches even to a job that has ended, and so learns of the end.
        if let Some(job) = &mut self.job
            && job.stored.terms == spec.terms
            && job.resume_after_restart(&spec)
        {
            self.log_job();
        }
        let latest = self.job.as_ref().map(|job| &job.stored);
        if latest.is_none_or(|job| job.terms != spec.terms || job.stages != spec.stages) {
            if let Some(Ledger { stored: job, .. }) = self.running_job() {
                let describe = |terms: &str, stages| match stages {
                    u64::MAX => terms.into(),
                    _ => format!("{terms}, for {stages} stages"),
                };
                return Err(Error::JobConflict {
                    running: describe(&job.terms, job.stages),
                    requested: describe(&spec.terms, spec.stages),
                });
            }
            if !self.held.pushes.is_empty() {
                return Err(Error::invalid(format!(
                    "a job cannot start while step {} holds pushes",
                    self.step
                )));
            }
            let number = latest.map_or(0, |job| job.number + 1);
            self.previous_job = self.job.replace(Ledger::new(number, spec, self.mode.step_width()));
            self.log_job();
        }
        let job = self.job.as_ref().expect("it exists or has been started").stored.number;
        self.roster.record_mut(caller).expect("a member").job = Some(job);
        self.log_event(|_| ControlEvent::Attached { worker: caller.worker.clone(), job });
        Ok(())
    }

    pub(super) fn log_job(&mut self) {
        self.log_event(|this| {
            ControlEvent::Job(this.job.as_ref().expect("only the latest job changes").to_stored())
        });
    }

    pub(super) fn lease(&mut self, mut call: PendingCall<W>, lease: &Lease) {
        let caller = &call.caller;
        let answer = match self.mode.invite(&self.view(), caller) {
            Invitation::FromJob => {
                let lost =
                    self.job_of(caller).map(|job| job.lost_grant(&caller.worker, &lease.holding));
                lost.transpose().or_else(|| self.grant(caller))
            }
            Invitation::Answer(assignment) => Some(assignment),
            Invitation::Wait => None,
        };
        match answer {
            Some(assignment) => self.assign(call, assignment),
            None if lease.wait => {
                let earlier = self.held.leases.iter().position(|other| other.caller == *caller);
                if let Some(earlier) = earlier.and_then(|place| self.held.leases.remove(place)) {
                    self.reply(earlier, Ok(Response::Assigned(Assignment::Idle)));
                }
                self.held.begin(&mut call, self.now);
                self.held.leases.push_back(call);
            }
            None => self.reply(call, Ok(Response::Assigned(Assignment::Idle))),
        }
    }

    /// Answers the held lease requests that no longer need to wait, oldest first.
    pub(super) fn serve_leases(&mut self, has_closed_a_step: bool) {
        let mut place = 0;
        while let Some(caller) = self.held.leases.get(place).map(|call| call.caller.clone()) {
            let assignment = match self.mode.invite(&self.view(), &caller) {
                Invitation::FromJob => match self.grant(&caller) {
                    Some(assignment) => assignment,
                    None => return,
                },
                Invitation::Answer(assignment) => assignment,
                // A node outside the sample is answered after each round, so that its timeout need only cover one
                // round.
                Invitation::Wait if has_closed_a_step => Ok(Assignment::Idle),
                Invitation::Wait => {
                    place += 1;
                    continue;
                }
            };
            let call = self.held.leases.remove(place).expect("just seen");
            self.assign(call, assignment);
        }
    }

    fn assign(&mut self, call: PendingCall<W>, assignment: Result<Assignment>) {
        self.reply(call, assignment.map(Response::Assigned));
    }

    fn grant(&mut self, caller: &Caller) -> Option<Result<Assignment>> {
        if !self.job_of(caller).ok()?.can_answer_lease() {
            return None;
        }
        if let Some(clock) = self.mode.catch_up_clock(&self.view())
            && let Some(record) = self.roster.record_mut(caller)
        {
            record.clock = record.clock.max(clock);
        }
        Some(self.job_of(caller).and_then(|job| job.grant(&caller.worker)))
    }

    pub(super) fn review(&mut self, call: PendingCall<W>, review: Review) {
        let decision = self.admit_review(&call.caller, review).map(|work| (work, Response::Done));
        self.commit_for(call, decision);
    }

    fn admit_review(&mut self, caller: &Caller, review: Review) -> Result<ShardWork<W>> {
        self.job_of(caller)?.check_held(&caller.worker, review.task, true)?;
        let ReviewEffects { keep, clear } = review.effects;
        let mut changes = self.tables.keep(keep)?;
        changes.extend(clear.into_iter().map(|table| self.tables.edit(table, EditOp::Clear).0));
        self.job_of(caller)?.next_stage(review.state, review.next_tasks);
        self.log_job();
        Ok(ShardWork::mutate(changes, Vec::new()))
    }

    pub(super) fn stop_job(&mut self, caller: &Caller, cause: String) -> Result<()> {
        let job = self.job_of(caller)?;
        if job.is_running() {
            job.end(JobEnd::Stopped { worker: caller.worker.clone(), cause });
            let error = job.check_not_stopped().err();
            self.log_job();
            self.withdraw(|_| error.clone());
        }
        Ok(())
    }
}
