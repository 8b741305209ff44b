//! The settings of a worker.

use std::time::Duration;

use ps_core::{Error, Result, WorkerId};

use crate::client::DEFAULT_TIMEOUT;

/// The settings of a [`Worker`](crate::Worker).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct WorkerConfig {
    /// Its name, which no other worker of the server may have.
    pub worker_id: WorkerId,
    /// The examples in one push. Default: 256.
    pub batch_size: usize,
    /// The passes over the samples. Default: 1.
    pub epochs: u64,
    /// Picks the order of the samples, and each batch's randomness. Default: 0.
    pub seed: u64,
    /// The largest norm of a push's gradients; larger ones are scaled down. Default: none.
    pub max_norm: Option<f64>,
    /// How long it waits for the server or for other workers. Default: a minute.
    pub timeout: Duration,
    /// The name of a job that it shares with other workers. Default: none.
    ///
    /// Workers of one job have the same samples and settings, and the server hands each batch to one
    /// of them. If one fails, the job stops for all. Without a job, a worker goes through all of its
    /// own samples, whatever the others do.
    ///
    /// A worker that names the job that has just ended learns of its end, and trains nothing. Give a
    /// further run on the same server another name.
    pub job: Option<String>,
}

impl WorkerConfig {
    /// The default settings under this name.
    pub fn new(worker_id: impl Into<WorkerId>) -> Self {
        Self {
            worker_id: worker_id.into(),
            batch_size: 256,
            epochs: 1,
            seed: 0,
            max_norm: None,
            timeout: DEFAULT_TIMEOUT,
            job: None,
        }
    }

    /// Sets the examples in one push.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Sets the passes over the samples.
    pub fn epochs(self, epochs: u64) -> Self {
        Self { epochs, ..self }
    }

    /// Sets the seed.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Clips each push by its global norm.
    pub fn max_norm(self, max_norm: f64) -> Self {
        Self { max_norm: Some(max_norm), ..self }
    }

    /// Sets how long it waits.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Shares the job of this name with other workers.
    pub fn job(self, name: impl Into<String>) -> Self {
        Self { job: Some(name.into()), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.batch_size == 0 || self.epochs == 0 {
            return Err(Error::invalid("a worker's batch_size and epochs must be at least 1"));
        }
        Ok(())
    }
}

impl Default for WorkerConfig {
    fn default() -> Self {
        Self::new("worker")
    }
}
