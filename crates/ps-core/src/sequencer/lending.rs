//! Lends row tables to a worker, and takes them back with a run of consecutive tasks completed.

use super::state::PendingCall;
use super::{Sequencer, Waiter};
use crate::base::{Error, Result, Step, Task, WorkerId};
use crate::format::ControlEvent;
use crate::protocol::{Caller, Loan, Pushed, Response};
use crate::shard::ShardWork;
use crate::validate::{EditOp, Gradient, TrainedRun, ValidatedRead};

impl<W: Waiter> Sequencer<W> {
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
