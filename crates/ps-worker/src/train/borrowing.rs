//! Trains runs of a job's batches on tables that a worker has borrowed from the server.
//!
//! A GPU that does a training step in under a millisecond cannot afford a pull and a push for each step. The worker
//! keeps the rows and their optimizer state, and returns them after many steps in one atomic edit. That edit also
//! finishes the run's tasks, so a run applies whole and once, or not at all.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use ps_core::advanced::{Borrow, Return, ReturnedRows};
use ps_core::{Read, TableName, Task, Tensor, Version};

use super::{StepLoss, WorkerError};
use crate::client::Client;
use crate::model::{Batch, Batches, BoxError, Model};

/// Holds a copy of a model's row tables, and trains the copy with the tables' own optimizers.
///
/// Tables are in the order of [`Model::tables`]. A record is a row's weights followed by its optimizer state.
pub trait Borrower<M: Model>: Send + 'static {
    /// For each table, the keys of all rows that any batch may need.
    fn keys(&self) -> Vec<Arc<[u64]>>;

    /// Replaces the borrower's copy with these records, given as one tensor for each table.
    fn load(&mut self, records: Vec<Tensor>) -> Result<(), BoxError>;

    /// Trains on the batches of `run` in order. The borrower may stop early, but must train on at least one batch.
    fn train(&mut self, model: &M, run: &Run<'_, M::Sample>) -> Result<TrainedRun, BoxError>;
}

/// Consecutive batches of one epoch.
#[derive(Debug)]
pub struct Run<'a, S> {
    batches: &'a Batches<S>,
    first: Task,
    /// The number of batches in the run.
    pub len: usize,
    recall: &'a Recall,
}

impl<S> Run<'_, S> {
    /// The run's batch `number`, counted from 0.
    pub fn batch(&self, number: usize) -> Batch<S> {
        self.batches.get(Task { index: self.first.index + number as u64, ..self.first })
    }

    /// Whether a [`Recall`] is waiting for the tables, in which case the run should end soon.
    pub fn is_recalled(&self) -> bool {
        self.recall.0.waiting.load(SeqCst) > 0
    }
}

/// The result of a [`Borrower`]'s training on a [`Run`].
#[derive(Debug)]
pub struct TrainedRun {
    /// The number of batches trained on.
    pub batches: usize,
    /// The number of examples in those batches.
    pub examples: usize,
    /// The mean loss over those examples.
    pub loss: f64,
    /// For each table, the records after the last batch.
    pub records: Vec<Tensor>,
}

/// Makes a worker return its borrowed tables early, such as before a checkpoint. Clones refer to the same recall.
#[derive(Clone, Debug, Default)]
pub struct Recall(Arc<RecallState>);

#[derive(Debug, Default)]
struct RecallState {
    /// The number of threads in [`Recall::wait`].
    waiting: AtomicUsize,
    /// Held from the start of a run until the server has the run's result.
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

/// Borrows the tables for a [`Borrower`], and returns them after each run.
pub(crate) struct Borrowing<M> {
    borrower: Box<dyn Borrower<M>>,
    recall: Recall,
    tables: Vec<(TableName, Arc<[u64]>)>,
    /// The tables' versions on the server that the borrower's copy equals, or `None` if the copy must be reloaded.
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
        // A fair unlock lets a waiting recall through before the next run takes the lock.
        MutexGuard::unlock_fair(in_progress);
        Ok(answer.map(|pushed| {
            self.versions = Some(pushed.versions);
            StepLoss { step, epoch: first.stage, examples, loss }
        }))
    }

    /// Borrows the tables, and transfers their rows only if the borrower's copy is out of date. Returns the length of
    /// the run, and the versions of the copy.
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
