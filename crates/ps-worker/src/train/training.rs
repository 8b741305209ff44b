//! Runs the training loop: takes a task, pulls weights, computes gradients and pushes them.

use std::collections::VecDeque;

use ps_core::{
    Assignment, Consistency, Error, JobSpec, Pulled, Pushed, Refusal, Step, Task, Verdict,
};

use super::requests::{RequestBuilder, Spares};
use super::task_source::TaskSource;
use super::{
    Decision, EpochEnd, StepLoss, StopSignal, Supervisor, Worker, WorkerError, WorkerLoss,
};
use crate::client::{Client, Ticket};
use crate::model::{Batch, Batches, Keys, Model};

type Result<T> = std::result::Result<T, WorkerError>;

/// The state of one worker's training loop.
pub(crate) struct Training<'a, M: Model> {
    worker: Worker<M>,
    client: &'a Client,
    batches: Batches<M::Sample>,
    tasks: TaskSource,
    requests: RequestBuilder,
    /// The epoch for which the supervisor last prepared the model.
    epoch: Option<u64>,
    /// Whether to pull the next batch's weights early. Such weights lack the current training step's gradient, so
    /// prefetching ends when the server refuses a push as stale.
    prefetches: bool,
    prefetched: Option<PendingPull<M::Sample>>,
    phase: Phase,
    is_set_up: bool,
    /// The unanswered pushes, oldest first.
    pushes: VecDeque<PendingPush>,
    loss: WorkerLoss,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The worker has joined, and has yet to attach to its job and tables.
    Joined,
    Training,
    /// The worker's lease has expired, and the server has given its tasks to other workers.
    Evicted,
    Finished,
}

/// A batch whose pull is in flight.
struct PendingPull<S> {
    task: Task,
    batch: Batch<S>,
    keys: Keys,
    ticket: Ticket<Pulled>,
}

struct PendingPush {
    task: Task,
    ticket: Ticket<Pushed>,
    loss: StepLoss,
    /// The gradients' buffers, which can be reused once the push is answered.
    gradients: Spares,
}

impl<'a, M: Model> Training<'a, M> {
    pub(crate) fn new(worker: Worker<M>, client: &'a Client) -> Self {
        let (config, batches) = (&worker.config, worker.batches());
        let own = TaskSource::own(batches.per_epoch(), config.epochs);
        let needs_fresh_weights =
            matches!(client.consistency(), Consistency::Sync { .. } | Consistency::Bounded(0));
        Self {
            tasks: if config.job.is_some() { TaskSource::Ledger } else { own },
            worker,
            client,
            batches,
            requests: RequestBuilder::default(),
            epoch: None,
            prefetches: !needs_fresh_weights,
            prefetched: None,
            phase: Phase::Joined,
            is_set_up: false,
            pushes: VecDeque::new(),
            loss: WorkerLoss::default(),
        }
    }

    pub(crate) fn run(mut self, stop: &StopSignal) -> Result<WorkerLoss> {
        match self.train_until(stop) {
            // Report the pushes that the server applied before the stop.
            Err(error) if stop.explains(&error) => {
                while !self.pushes.is_empty() {
                    let _ = self.settle_all();
                }
            }
            outcome => outcome?,
        }
        Ok(self.loss)
    }

    fn train_until(&mut self, stop: &StopSignal) -> Result<()> {
        while !stop.is_requested() {
            let outcome = match self.phase {
                Phase::Joined => self.set_up(),
                Phase::Training => self.run_next_task(),
                Phase::Evicted => self.rejoin(),
                Phase::Finished => break,
            };
            match outcome {
                Err(WorkerError::Server(Error::Evicted { .. })) => self.phase = Phase::Evicted,
                other => other?,
            }
        }
        self.settle_all()
    }

    /// Attaches to the job, if there is one, and to the tables.
    fn set_up(&mut self) -> Result<()> {
        if let Some(name) = &self.worker.config.job {
            let Batches { batch_size, seed, .. } = self.batches;
            let terms = format!(
                "{name}: {} examples in batches of {batch_size}, seed {seed}",
                self.batches.examples()
            );
            let state =
                self.worker.supervisor.as_deref().map_or_else(Vec::new, Supervisor::first_state);
            let mut job = JobSpec::new(terms, self.batches.per_epoch(), state);
            job.stages = self.worker.config.epochs;
            self.client.start_job(job)?;
        }
        self.requests = RequestBuilder::create(self.client, self.worker.model.tables())?;
        (self.phase, self.is_set_up) = (Phase::Training, true);
        Ok(())
    }

    /// Rejoins after an eviction. Pushes in flight are settled first, so that no applied batch is trained again.
    fn rejoin(&mut self) -> Result<()> {
        self.prefetched = None;
        self.settle_all()?;
        self.tasks.requeue_all();
        self.loss.rejoins += 1;
        self.client.join_after_eviction()?;
        // Do not attach twice: that could restart a job that has ended meanwhile.
        self.phase = if self.is_set_up { Phase::Training } else { Phase::Joined };
        Ok(())
    }

    /// Trains the prefetched batch, or else takes the next assignment and carries it out.
    fn run_next_task(&mut self) -> Result<()> {
        if let Some(prefetched) = self.prefetched.take() {
            return self.train(prefetched);
        }
        // In a sync job, this worker may have to fill the remaining slots of the step that its own pushes wait for, so
        // waiting here could deadlock. In every other case the pushes are answered regardless.
        if !(self.tasks.is_ledger() && self.client.consistency().is_sync()) {
            self.settle_all()?;
        }
        match self.tasks.next(self.client, true)? {
            Assignment::Train { task, state } if self.worker.borrowing.is_some() => {
                self.train_run(task, &state)?
            }
            Assignment::Train { task, state } => {
                let pending = self.fetch(task, &state, None)?;
                self.train(pending)?;
            }
            Assignment::Review { task, state } => self.review(task, &state)?,
            Assignment::Finished { state } => {
                self.loss.job_state = self.tasks.is_ledger().then_some(state);
                self.phase = Phase::Finished;
            }
            _ => {}
        }
        Ok(())
    }

    /// Has the supervisor prepare the model, if `task` is in a different epoch from the previous task.
    fn begin_epoch(&mut self, task: Task, state: &[u8]) -> Result<()> {
        let is_new = self.epoch.replace(task.stage) != Some(task.stage);
        if is_new && let Some(supervisor) = &mut self.worker.supervisor {
            supervisor.begin_epoch(&mut self.worker.model, state).map_err(WorkerError::Model)?;
        }
        Ok(())
    }

    /// Trains a run of batches, starting with `first`, on borrowed tables.
    fn train_run(&mut self, first: Task, state: &[u8]) -> Result<()> {
        self.begin_epoch(first, state)?;
        let Worker { model, borrowing, .. } = &mut self.worker;
        let borrowing = borrowing.as_mut().expect("the caller has checked");
        let answer = borrowing.train(self.client, model, &self.batches, first)?;
        self.record_answer(answer)
    }

    /// Builds the batch of `task` and starts its pull. For a prefetch, `step` is the training step that the weights are
    /// for.
    fn fetch(
        &mut self,
        task: Task,
        state: &[u8],
        step: Option<Step>,
    ) -> Result<PendingPull<M::Sample>> {
        self.begin_epoch(task, state)?;
        let batch = self.batches.get(task);
        let (mut pull, keys) = self.requests.pull(&mut self.worker.model, &batch)?;
        pull.step = step;
        Ok(PendingPull { task, batch, keys, ticket: self.client.start_pull(pull) })
    }

    fn train(&mut self, pull: PendingPull<M::Sample>) -> Result<()> {
        let PendingPull { task, batch, keys, ticket } = pull;
        let pulled = ticket.wait()?;
        let step = pulled.step;
        if self.prefetches
            && let Assignment::Train { task, state } = self.tasks.next(self.client, false)?
        {
            self.prefetched = Some(self.fetch(task, &state, Some(step.next()))?);
        }
        // Only the previous step's push may stay in flight while this step is computed.
        self.settle_before(Step(step.0.saturating_sub(1)))?;

        let (mut push, loss, gradients) =
            self.requests.compute(&mut self.worker.model, self.client, &batch, keys, pulled)?;
        push.task = self.tasks.is_ledger().then_some(task);
        push.max_norm = self.worker.config.max_norm;
        if self.client.consistency().is_sync() {
            push.weight = batch.len() as f64;
        }
        let loss = StepLoss { step, epoch: task.stage, examples: batch.len(), loss };
        let ticket = self.client.start_push(push);
        self.pushes.push_back(PendingPush { task, ticket, loss, gradients });
        Ok(())
    }

    /// Has the supervisor review a finished epoch, and sends its decision to the server.
    fn review(&mut self, task: Task, state: &[u8]) -> Result<()> {
        self.settle_all()?;
        let end = EpochEnd { epoch: task.stage, state };
        let decision = match &mut self.worker.supervisor {
            Some(supervisor) => supervisor.review(self.client, end).map_err(WorkerError::model)?,
            None => Decision::new(state),
        };
        let next_tasks = (!decision.stop).then(|| self.batches.per_epoch());
        let mut verdict = Verdict::new(task, decision.state, next_tasks);
        (verdict.keep, verdict.clear) = (decision.keep, decision.clear);
        match self.client.finish_review(verdict) {
            // The verdict was a duplicate, or the server has restarted and will hand out the review again.
            Err(Error::TaskNotHeld { .. }) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// Records the pushes that have been answered, and waits for all pushes of steps before `step`.
    fn settle_before(&mut self, step: Step) -> Result<()> {
        while let Some(index) =
            self.pushes.iter().position(|push| push.loss.step < step || push.ticket.is_ready())
        {
            let push = self.pushes.remove(index).expect("just found");
            let answer = push.ticket.wait();
            self.tasks.settle(push.task, answer.is_ok());
            self.requests.recycle(push.gradients);
            self.record_answer(answer.map(|_| push.loss))?;
        }
        Ok(())
    }

    fn record_answer(&mut self, answer: ps_core::Result<StepLoss>) -> Result<()> {
        match answer {
            Ok(loss) => {
                (self.worker.on_step)(&loss);
                self.loss.steps.push(loss);
                Ok(())
            }
            Err(error) => self.record_refusal(error),
        }
    }

    /// Counts a refusal that means only that this worker was slow, and fails on any other.
    fn record_refusal(&mut self, error: Error) -> Result<()> {
        match (&error, Refusal::from(&error)) {
            (_, Refusal::Late) => {}
            (_, Refusal::Stale) => self.prefetches = false,
            (Error::Evicted { .. }, _) => self.phase = Phase::Evicted,
            (Error::BadValue { .. }, _) => return Err(WorkerError::BadGradient(error)),
            _ => return Err(error.into()),
        }
        self.loss.refused += 1;
        Ok(())
    }

    fn settle_all(&mut self) -> Result<()> {
        self.settle_before(Step(u64::MAX))
    }
}
