//! Trains runs of a job's batches on tables that a worker has borrowed from the server.
//!
//! A device that does a step in under a millisecond cannot pull and push for each. It keeps the rows and
//! their optimizer state, and returns them after many steps in one atomic edit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use ps_core::advanced::{Borrow, Return, ReturnedRows};
use ps_core::{Read, TableName, Task, Tensor, Version};

use super::{StepLoss, WorkerError};
use crate::client::Client;
use crate::model::{Batch, Batches, BoxError, Model};

/// Holds a copy of a model's row tables, and steps it with the tables' own optimizers.
///
/// Tables are in the order of [`Model::tables`]. A record is a row and then its optimizer state.
pub trait Borrower<M: Model>: Send + 'static {
    /// For each table, the keys of all rows that any batch may need.
    fn keys(&self) -> Vec<Arc<[u64]>>;

    /// Replaces its copy by these records.
    fn load(&mut self, records: Vec<Tensor>) -> Result<(), BoxError>;

    /// Trains on the first batches of `run` in order, at least one and as many as it likes.
    fn train(&mut self, model: &M, run: &Run<'_, M::Sample>) -> Result<TrainedRun, BoxError>;
}

/// Consecutive batches of one epoch.
#[derive(Debug)]
pub struct Run<'a, S> {
    batches: &'a Batches<S>,
    first: Task,
    /// How many there are.
    pub len: usize,
    recall: &'a Recall,
}

impl<S> Run<'_, S> {
    /// Batch `number`, counted from 0.
    pub fn batch(&self, number: usize) -> Batch<S> {
        self.batches.get(Task { index: self.first.index + number as u64, ..self.first })
    }

    /// Whether someone is waiting for the tables, so that the run should end soon.
    pub fn is_recalled(&self) -> bool {
        self.recall.0.waiting.load(SeqCst) > 0
    }
}

/// What a [`Borrower`] has made of a [`Run`].
#[derive(Debug)]
pub struct TrainedRun {
    /// How many batches it has trained on.
    pub batches: usize,
    /// Their examples.
    pub examples: usize,
    /// The mean loss of those.
    pub loss: f64,
    /// For each table, its records afterwards.
    pub records: Vec<Tensor>,
}

/// Has a worker bring borrowed tables back early, such as before a checkpoint. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Recall(Arc<RecallState>);

#[derive(Debug, Default)]
struct RecallState {
    waiting: AtomicUsize,
    /// Held from the start of a run until the server has its result.
    run: Mutex<()>,
}

impl Recall {
    /// Waits until the server has every step that was trained before this call. Returns `false` if that
    /// takes longer than `timeout`.
    pub fn wait(&self, timeout: Duration) -> bool {
        self.0.waiting.fetch_add(1, SeqCst);
        let is_back = self.0.run.try_lock_for(timeout).is_some();
        self.0.waiting.fetch_sub(1, SeqCst);
        is_back
    }
}

/// A worker's side of the loans.
pub(crate) struct Borrowing<M> {
    borrower: Box<dyn Borrower<M>>,
    recall: Recall,
    tables: Vec<(TableName, Arc<[u64]>)>,
    /// The server's versions that the borrower's copy equals, if it equals any.
    versions: Option<Vec<Version>>,
}

impl<M: Model> Borrowing<M> {
    pub(crate) fn new(model: &M, borrower: impl Borrower<M>, recall: Recall) -> Self {
        let names = model.tables().into_iter().map(|table| table.name().clone());
        let tables = names.zip(borrower.keys()).collect();
        Self { borrower: Box::new(borrower), recall, tables, versions: None }
    }

    /// Trains a run that starts with the leased task `first`. The inner result is the server's answer.
    pub(crate) fn train(
        &mut self,
        client: &Client,
        model: &M,
        batches: &Batches<M::Sample>,
        first: Task,
    ) -> Result<ps_core::Result<StepLoss>, WorkerError> {
        let (len, versions) = self.borrow(client, first)?;
        let (step, in_progress) = (client.step(), self.recall.0.run.lock());
        let run = Run { batches, first, len, recall: &self.recall };
        let TrainedRun { batches, examples, loss, records } =
            self.borrower.train(model, &run).map_err(WorkerError::model)?;
        if !loss.is_finite() {
            return Err(WorkerError::LossNotFinite(step));
        }
        let tables = self.tables.iter().cloned().zip(versions).zip(records);
        let tables = tables.map(|(((table, keys), version), records)| ReturnedRows {
            table,
            version,
            keys,
            records,
        });
        let answer =
            client.give_back(Return { first, tasks: batches as u64, tables: tables.collect() });
        MutexGuard::unlock_fair(in_progress);
        Ok(answer.map(|pushed| {
            self.versions = Some(pushed.versions);
            StepLoss { step, epoch: first.stage, examples, loss }
        }))
    }

    /// Brings the borrower's copy up to date. Returns the length of the run, and the versions of the copy.
    fn borrow(
        &mut self,
        client: &Client,
        task: Task,
    ) -> Result<(usize, Vec<Version>), WorkerError> {
        let ask = |wants_rows: bool| {
            let read = |(table, keys): &(TableName, Arc<[u64]>)| {
                Read::rows(table, if wants_rows { keys.clone() } else { Arc::default() })
            };
            let loan =
                client.borrow(Borrow { task, reads: self.tables.iter().map(read).collect() })?;
            if let Some(table) = loan.records.iter().position(|records| records.diverged) {
                return Err(WorkerError::Diverged(self.tables[table].0.clone()));
            }
            let (versions, records): (Vec<_>, Vec<_>) =
                loan.records.into_iter().map(|records| (records.version, records.values)).unzip();
            Ok((loan.tasks as usize, versions, records))
        };
        if let Some(own) = self.versions.take() {
            let (len, versions, _) = ask(false)?;
            if versions == own {
                return Ok((len, versions));
            }
        }
        let (len, versions, records) = ask(true)?;
        self.borrower.load(records).map_err(WorkerError::model)?;
        Ok((len, versions))
    }
}
