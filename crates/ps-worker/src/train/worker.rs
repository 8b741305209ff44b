//! A model, its samples and a server, ready to train.

use std::fmt;
use std::sync::Arc;

use ps_core::{Connection, seed};

use super::borrowing::Borrowing;
use super::{Borrower, Recall, StepLoss, Supervisor, WorkerConfig};
use crate::model::{Batches, Model, Sample};

/// A training loop: for each batch it pulls the weights, has its [`Model`] compute gradients, and
/// pushes them. Unless the server is sync, it fetches the next batch's weights while it computes.
///
/// A batch whose push is refused as late or stale is done again, and a worker that is evicted joins
/// again, so each batch is applied exactly once.
///
/// If the server runs [rounds](ps_core::Rounds), the model's optimizers run here, on a copy of the
/// weights, and each round pushes what its [local steps](WorkerConfig::local_steps) have changed. It
/// then runs until the server's last round, or until it is stopped.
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
    /// A worker that trains the usual model of its samples.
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

    /// A worker that trains `model`.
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

    /// Has `borrower` train whole runs of batches, in place of a pull and a push for each. The worker must
    /// have a [job](WorkerConfig::job), on a server that [lends its tables](Connection::lends_tables). Each
    /// run is reported as one step. Part of the advanced layer.
    pub fn borrowing(self, borrower: impl Borrower<M>, recall: Recall) -> Self {
        Self { borrowing: Some(Borrowing::new(&self.model, borrower, recall)), ..self }
    }

    /// Calls `observer` on the worker's thread for each batch, once it has been applied.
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
