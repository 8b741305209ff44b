//! Defines a worker: a model, its samples, its settings and a connection to a server.

use std::fmt;
use std::sync::Arc;

use ps_core::{Connection, seed};

use super::borrowing::Borrowing;
use super::{Borrower, Recall, StepLoss, Supervisor, WorkerConfig};
use crate::model::{Batches, Model, Sample};

/// A training loop: for each batch, the worker pulls the weights, has its [`Model`] compute gradients, and pushes them.
/// It prefetches the next batch's weights while it computes, unless the server's consistency mode forbids stale
/// weights.
///
/// A batch whose push is refused as late or stale is trained again, and an evicted worker rejoins, so each batch is
/// applied exactly once.
///
/// If the server runs [rounds](ps_core::Rounds), the model's optimizers run in the worker, on a local copy of the
/// weights, and each round pushes the change made by its [local steps](WorkerConfig::local_steps). The worker then runs
/// until the server's last round, or until it is stopped.
#[must_use = "a worker does nothing until it is run or spawned"]
pub struct Worker<M: Model> {
    pub(crate) config: WorkerConfig,
    pub(crate) connection: Arc<dyn Connection>,
    samples: Arc<[M::Sample]>,
    pub(crate) model: M,
    pub(crate) supervisor: Option<Box<dyn Supervisor<M>>>,
    pub(crate) borrowing: Option<Borrowing<M>>,
    pub(crate) on_step: Box<dyn FnMut(&StepLoss) + Send>,
}

impl<M: Model> Worker<M> {
    /// Makes a worker that trains the default model of its type of sample.
    pub fn new<S>(
        config: WorkerConfig,
        server: impl Connection + 'static,
        samples: impl Into<Arc<[S]>>,
    ) -> Self
    where
        S: Sample<Model = M>,
        M: Model<Sample = S>,
    {
        let samples = samples.into();
        let model = S::usual_model(&samples);
        Self::with_model(config, server, samples, model)
    }

    /// Makes a worker that trains `model`.
    pub fn with_model(
        config: WorkerConfig,
        server: impl Connection + 'static,
        samples: impl Into<Arc<[M::Sample]>>,
        model: M,
    ) -> Self {
        Self {
            config,
            connection: Arc::new(server),
            samples: samples.into(),
            model,
            supervisor: None,
            borrowing: None,
            on_step: Box::new(|_| {}),
        }
    }

    /// Has `supervisor` review each epoch. The worker must share a [job](WorkerConfig::job).
    pub fn supervised_by(self, supervisor: impl Supervisor<M>) -> Self {
        Self { supervisor: Some(Box::new(supervisor)), ..self }
    }

    /// Has `borrower` train runs of consecutive batches, instead of pulling and pushing for each batch. The worker must
    /// have a [job](WorkerConfig::job), on a server that [lends its tables](Connection::lends_tables). Each run is
    /// reported as one training step. Part of the advanced layer.
    pub fn borrowing(self, borrower: impl Borrower<M>, recall: Recall) -> Self {
        Self { borrowing: Some(Borrowing::new(&self.model, borrower, recall)), ..self }
    }

    /// Calls `observer` on the worker's thread for each batch, after the server has applied the batch's push.
    pub fn on_step(self, observer: impl FnMut(&StepLoss) + Send + 'static) -> Self {
        Self { on_step: Box::new(observer), ..self }
    }

    pub(crate) fn batches(&self) -> Batches<M::Sample> {
        let WorkerConfig { worker_id, job, seed, batch_size, .. } = &self.config;
        // Workers of a job must agree on the batches. Independent workers should not all draw the same ones.
        let seed =
            if job.is_some() { *seed } else { seed::derive_named(*seed, worker_id.as_str()) };
        Batches { samples: self.samples.clone(), views: M::VIEWS, batch_size: *batch_size, seed }
    }
}

impl<M: Model> fmt::Debug for Worker<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("config", &self.config)
            .field("samples", &self.samples.len())
            .finish_non_exhaustive()
    }
}
