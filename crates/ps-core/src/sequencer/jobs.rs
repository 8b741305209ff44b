//! Handles the requests that start a job, lease its tasks, lend tables for a run of them, review its stages and stop it.

use super::mode::Invitation;
use super::state::{Ledger, PendingCall};
use super::{Sequencer, Waiter};
use crate::base::{Error, Result, Step, Task, WorkerId};
use crate::format::{ControlEvent, JobEnd};
use crate::protocol::{Assignment, Caller, JobSpec, Lease, Loan, Pushed, Response};
use crate::shard::ShardWork;
use crate::validate::{EditOp, Gradient, Review, ReviewEffects, TrainedRun, ValidatedRead};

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

    pub(super) fn lend(&mut self, call: PendingCall<W>, task: Task, reads: Vec<ValidatedRead>) {
        match self.longest_run(&call.caller, task) {
            Ok(tasks) => {
                let loan = Response::Lent(Loan { tasks, records: Vec::new() });
                self.commit_answer(ShardWork::empty(), call, Ok(loan), reads);
            }
            Err(error) => self.reply(call, Err(error)),
        }
    }

    /// Applies a returned run of tasks. If the run is refused, its first task is handed out again.
    pub(super) fn take_back(&mut self, call: PendingCall<W>, first: Task, run: Result<TrainedRun>) {
        let decision = run.and_then(|run| self.admit_run(&call.caller, first, run));
        if decision.is_err() {
            self.totals.refused += 1;
            if let Ok(job) = self.job_of(&call.caller) {
                job.release(&call.caller.worker, first);
            }
        }
        self.commit_for(call, decision);
    }

    /// Advances the server's step and the worker's clock, as a push for each of `tasks` would.
    pub(super) fn count_run(&mut self, worker: &WorkerId, tasks: u64) {
        self.step = Step(self.step.0 + tasks);
        if let Some(member) = self.roster.member_mut(worker) {
            member.clock = Step(member.clock.0 + tasks);
        }
    }

    /// How many consecutive tasks the holder of `first` may train.
    fn longest_run(&mut self, caller: &Caller, first: Task) -> Result<u64> {
        if let Some(width @ 2..) = self.mode.step_width() {
            return Err(Error::invalid(format!(
                "a step of this server is the mean of {width} tasks, so one worker cannot train a run of them"
            )));
        }
        let job = self.job_of(caller)?;
        job.check_held(&caller.worker, first, false)?;
        Ok(job.run_from(first))
    }

    fn admit_run(
        &mut self,
        caller: &Caller,
        first: Task,
        TrainedRun { tasks, tables }: TrainedRun,
    ) -> Result<(ShardWork<W>, Response)> {
        let (worker, longest) = (&caller.worker, self.longest_run(caller, first)?);
        if tasks > longest {
            let task = Task { index: first.index + longest, ..first };
            return Err(Error::TaskNotHeld { worker: worker.clone(), task });
        }
        for (records, version) in &tables {
            self.tables.check_version(&records.table, version, worker, Some(0))?;
        }
        let reservation = self
            .tables
            .reserve(tables.iter().map(|(records, _)| records.most_new_bytes()).sum())?;

        let edit = |(records, _): (Gradient, _)| {
            self.tables.edit(records.table.clone(), EditOp::Trained { records, steps: tasks })
        };
        let (changes, versions) = tables.into_iter().map(edit).unzip();
        self.job_of(caller)?.complete_run(worker, first, tasks);
        self.count_run(worker, tasks);
        for _ in 0..tasks {
            self.totals.staleness.record(0);
            self.roster.record_mut(caller).expect("a member").staleness.record(0);
        }
        self.log_event(|_| ControlEvent::Returned { worker: worker.clone(), first, tasks });

        let work = ShardWork::mutate(changes, vec![reservation]);
        let pushed = Pushed::new(self.clock(worker), versions, None, Vec::new());
        Ok((work, Response::Pushed(pushed)))
    }
}
