//! The training loop: lease a task, pull, compute, push.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::SystemTime;

use ps_core::{
    Assignment, Error, GradientUpdate, JobSpec, Layout, Pull, Pulled, Push, Pushed, Read, Step,
    TableName, Task, Tensor, Verdict, seed,
};

use crate::batch::Batches;
use crate::feed::Feed;
use crate::handle::Stop;
use crate::{
    Batch, Client, EpochEnd, Model, StepLoss, TableView, Ticket, Worker, WorkerError, WorkerLoss,
};

type Result<T> = std::result::Result<T, WorkerError>;

/// For each table, memory that an earlier step no longer needs.
type Spares = Vec<Option<Tensor>>;

pub(crate) struct Training<'a, M: Model> {
    worker: Worker<M>,
    client: &'a Client,
    batches: Batches<M::Sample>,
    feed: Feed,
    tables: Vec<(TableName, Layout)>,
    /// The epoch that the model has been set up for.
    epoch: Option<u64>,
    /// Oldest first.
    pushes: VecDeque<SentPush>,
    spare_weights: Spares,
    spare_gradients: Vec<Spares>,
    pub(crate) loss: WorkerLoss,
}

/// A batch whose weights are on their way.
struct Fetching<S> {
    task: Task,
    batch: Batch<S>,
    keys: Vec<Option<Arc<[u64]>>>,
    ticket: Ticket<Pulled>,
}

struct SentPush {
    ticket: Ticket<Pushed>,
    loss: StepLoss,
    /// Free again once the push is answered.
    gradients: Spares,
}

impl<'a, M: Model> Training<'a, M> {
    pub(crate) fn new(worker: Worker<M>, client: &'a Client) -> Self {
        let config = &worker.config;
        let is_shared = config.job.is_some();
        let batches = Batches {
            samples: worker.samples.clone(),
            views: M::VIEWS,
            batch_size: config.batch_size,
            // Workers that each go through the same samples should not all draw the same batches.
            seed: if is_shared {
                config.seed
            } else {
                seed::derive_named(config.seed, config.worker_id.as_str())
            },
        };
        let own = Feed::Own { next: 0, per_epoch: batches.per_epoch(), epochs: config.epochs };
        Self {
            feed: if is_shared { Feed::Ledger } else { own },
            worker,
            client,
            batches,
            tables: Vec::new(),
            epoch: None,
            pushes: VecDeque::new(),
            spare_weights: Vec::new(),
            spare_gradients: Vec::new(),
            loss: WorkerLoss::default(),
        }
    }

    /// Starts the shared job or attaches to it, if there is one.
    pub(crate) fn start_job(&self) -> Result<()> {
        let Some(name) = &self.worker.config.job else { return Ok(()) };
        let Batches { batch_size, seed, .. } = self.batches;
        let (examples, epochs) = (self.batches.examples(), self.worker.config.epochs);
        let terms = format!(
            "{name}: {examples} examples in batches of {batch_size}, {epochs} epochs, seed {seed}"
        );
        Ok(self.client.start_job(JobSpec::new(
            terms,
            self.batches.per_epoch(),
            self.worker.supervisor.first_state(),
        ))?)
    }

    pub(crate) fn run(&mut self, stop: &Stop) -> Result<()> {
        for table in self.worker.model.tables() {
            self.tables.push((table.name().clone(), table.layout()));
            self.client.create(table)?;
        }

        let mut ahead = None;
        while !stop.is_requested() {
            let Some(current) =
                ahead.take().map_or_else(|| self.next_batch(), |ahead| Ok(Some(ahead)))?
            else {
                break;
            };
            let pulled = current.ticket.wait()?;
            // Weights fetched ahead lack this step's gradient, which sync mode does not allow.
            let is_sync = self.client.consistency().is_sync();
            if !is_sync
                && let Assignment::Train { task, state } = self.feed.next(self.client, false)?
            {
                ahead = Some(self.fetch(task, &state, Some(pulled.step.next()))?);
            }
            // The previous push may still be in progress during this step's computation. In sync
            // mode a worker may also hold several slots of this step, and must not wait for those.
            self.settle_before(Step(pulled.step.0.saturating_sub(u64::from(!is_sync))))?;
            self.compute_and_push(current.task, &current.batch, current.keys, pulled)?;
            if is_sync && !self.feed.is_ledger() {
                self.settle_all()?;
            }
        }
        self.settle_all()
    }

    /// Waits for a batch to train, doing any reviews that come first. `None` once all is done.
    fn next_batch(&mut self) -> Result<Option<Fetching<M::Sample>>> {
        loop {
            match self.feed.next(self.client, true)? {
                Assignment::Train { task, state } => {
                    return self.fetch(task, &state, None).map(Some);
                }
                Assignment::Review { task, state } => self.review(task, &state)?,
                Assignment::Idle => {}
                Assignment::Finished { state } => {
                    self.loss.job_state = self.feed.is_ledger().then_some(state);
                    return Ok(None);
                }
            }
        }
    }

    fn fetch(
        &mut self,
        task: Task,
        state: &[u8],
        step: Option<Step>,
    ) -> Result<Fetching<M::Sample>> {
        let Worker { model, supervisor, .. } = &mut self.worker;
        if self.epoch.replace(task.stage) != Some(task.stage) {
            supervisor.begin_epoch(model, state).map_err(WorkerError::Model)?;
        }
        let batch = self.batches.get(task);
        let mut pull = Pull::default();
        pull.step = step;
        let mut spares = self.spare_weights.drain(..);
        for (table, layout) in &self.tables {
            let mut read = match layout {
                Layout::Rows { .. } => {
                    Read::rows(table, model.rows(&batch, table).map_err(WorkerError::model)?)
                }
                _ => Read::dense(table),
            };
            read.spare = spares.next().flatten();
            pull.reads.push(read);
        }
        let keys = pull.reads.iter().map(|read| read.keys.clone()).collect();
        Ok(Fetching { task, batch, keys, ticket: self.client.start_pull(pull) })
    }

    fn compute_and_push(
        &mut self,
        task: Task,
        batch: &Batch<M::Sample>,
        keys: Vec<Option<Arc<[u64]>>>,
        pulled: Pulled,
    ) -> Result<()> {
        let step = pulled.step;
        let mut spares = self.spare_gradients.pop().unwrap_or_default().into_iter();
        let (mut views, mut versions) = (Vec::new(), Vec::new());
        for ((weights, keys), (table, _)) in pulled.weights.into_iter().zip(keys).zip(&self.tables)
        {
            if weights.diverged {
                return Err(WorkerError::Diverged(table.clone()));
            }
            let mut view = TableView::new(keys, weights.values);
            view.spare = spares.next().flatten();
            views.push(view);
            versions.push(weights.version);
        }

        let loss = self.worker.model.gradients(batch, &mut views).map_err(WorkerError::model)?;
        if !loss.is_finite() {
            return Err(WorkerError::LossNotFinite(step));
        }

        let mut push = Push::new(step, []);
        push.task = self.feed.is_ledger().then_some(task);
        for ((view, version), (table, _)) in views.iter_mut().zip(versions).zip(&self.tables) {
            if let Some(gradients) = view.take_gradients() {
                let mut update =
                    GradientUpdate::new(self.client.worker_id(), table, gradients, step, version);
                update.timestamp = Some(SystemTime::now());
                push.updates.push(update);
            }
        }
        let (weights, gradients) =
            views.into_iter().map(|view| (Some(view.weights), view.spare)).unzip();
        self.spare_weights = weights;
        let loss = StepLoss { step, epoch: task.stage, examples: batch.len(), loss };
        self.pushes.push_back(SentPush { ticket: self.client.start_push(push), loss, gradients });
        Ok(())
    }

    fn review(&mut self, task: Task, state: &[u8]) -> Result<()> {
        self.settle_all()?;
        let is_last = task.stage + 1 >= self.worker.config.epochs;
        let end = EpochEnd { epoch: task.stage, is_last, state };
        let decision =
            self.worker.supervisor.review(self.client, end).map_err(WorkerError::Model)?;
        let next_tasks = (!is_last && !decision.stop).then(|| self.batches.per_epoch());
        let mut verdict = Verdict::new(task, decision.state, next_tasks);
        (verdict.keep, verdict.clear) = (decision.keep, decision.clear);
        Ok(self.client.finish_review(verdict)?)
    }

    /// Takes the answers that have come, and waits for those of pushes before `step`.
    fn settle_before(&mut self, step: Step) -> Result<()> {
        while let Some(place) =
            self.pushes.iter().position(|push| push.loss.step < step || push.ticket.is_ready())
        {
            let push = self.pushes.remove(place).expect("just found");
            push.ticket.wait().map_err(|error| match error {
                Error::BadValue { .. } => WorkerError::BadGradient(error),
                _ => error.into(),
            })?;
            (self.worker.on_step)(&push.loss);
            self.loss.steps.push(push.loss);
            self.spare_gradients.push(push.gradients);
        }
        Ok(())
    }

    fn settle_all(&mut self) -> Result<()> {
        self.settle_before(Step(u64::MAX))
    }

    /// After a stop, records whichever of the remaining pushes were applied before it.
    pub(crate) fn wind_down(&mut self) {
        while self.settle_all().is_err() {}
    }
}
