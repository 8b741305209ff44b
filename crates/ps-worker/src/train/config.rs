//! Defines and checks the settings of a worker.

use std::time::Duration;

use ps_core::{Compression, Consistency, Error, Result, WorkerId};

use crate::client::DEFAULT_TIMEOUT;

/// The settings of a [`Worker`](crate::Worker).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct WorkerConfig {
    /// The worker's name, which must be unique on the server.
    pub worker_id: WorkerId,
    /// The number of examples in a batch. Default: 256.
    pub batch_size: usize,
    /// The number of passes over the samples: in total, or in each round if the server runs rounds. Default: 1.
    pub epochs: u64,
    /// Seeds the order of the samples, and each batch's random draws. Default: 0.
    pub seed: u64,
    /// The maximum global norm of a batch's gradients, above which they are clipped. Default: no clipping.
    pub max_norm: Option<f64>,
    /// How long each call may wait for the server or for other workers. Default: a minute.
    pub timeout: Duration,
    /// The name of a job to share with other workers. Default: none.
    ///
    /// The workers of a job must have the same samples and settings, and the server hands each batch to one of them. If
    /// one worker fails, the job stops for all. Without a job, a worker trains on all of its own samples, independently
    /// of other workers.
    ///
    /// A worker that names the job that has just ended finishes without training, so give each new run on the same
    /// server a new name. After the server restarts from storage, the same name resumes the job, and may ask for more
    /// epochs.
    pub job: Option<String>,
    /// How to compress the gradients of each push. Default: no compression.
    pub compression: Option<Compression>,
    /// If the server runs rounds, the number of batches to train on in each round, instead of `epochs`.
    pub local_steps: Option<u64>,
    /// If the server runs rounds, the `μ` of FedProx (Li et al. 2020), which adds
    /// `μ / 2 * ‖weights - global‖²` to the loss. Default: none.
    pub proximal: Option<f64>,
}

impl WorkerConfig {
    /// The default settings for a worker named `worker_id`.
    pub fn new(worker_id: impl Into<WorkerId>) -> Self {
        Self {
            worker_id: worker_id.into(),
            batch_size: 256,
            epochs: 1,
            seed: 0,
            max_norm: None,
            timeout: DEFAULT_TIMEOUT,
            job: None,
            compression: None,
            local_steps: None,
            proximal: None,
        }
    }

    /// Sets the number of examples in a batch.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Sets the number of passes over the samples.
    pub fn epochs(self, epochs: u64) -> Self {
        Self { epochs, ..self }
    }

    /// Sets the seed of the shuffle and of each batch's random draws.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Clips each batch's gradients by their global norm.
    pub fn max_norm(self, max_norm: f64) -> Self {
        Self { max_norm: Some(max_norm), ..self }
    }

    /// Sets how long each call may wait for the server or for other workers.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Shares the job of this name with other workers.
    pub fn job(self, name: impl Into<String>) -> Self {
        Self { job: Some(name.into()), ..self }
    }

    /// Compresses the gradients of each push.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// Sets the number of batches to train on in each round.
    pub fn local_steps(self, steps: u64) -> Self {
        Self { local_steps: Some(steps), ..self }
    }

    /// Adds the proximal term of FedProx to the loss, with the coefficient `mu`.
    pub fn proximal(self, mu: f64) -> Self {
        Self { proximal: Some(mu), ..self }
    }

    /// Refuses settings that are out of range, or that a server in this `mode` would leave unused.
    pub(crate) fn check(&self, mode: Consistency) -> Result<()> {
        let is_positive =
            |value: Option<f64>| value.is_none_or(|value| value > 0.0 && value.is_finite());
        let in_rounds = matches!(mode, Consistency::Rounds(_));
        let problem = if self.batch_size == 0 || self.epochs == 0 || self.local_steps == Some(0) {
            "a worker's batch_size, epochs and local_steps must be at least 1".into()
        } else if !is_positive(self.max_norm) || !is_positive(self.proximal) {
            "a worker's max_norm and proximal must be finite and above 0".into()
        } else if in_rounds && self.job.is_some() {
            "this server runs rounds, in which each worker has its own samples, so it takes no job"
                .into()
        } else if self.local_steps.is_some() && self.epochs != 1 {
            "local_steps and epochs both say how long a round is, so give one; the server's max_rounds ends training".into()
        } else if matches!(mode, Consistency::Rounds(rounds) if rounds.deadline >= Some(self.timeout))
        {
            "a worker's timeout must be longer than the deadline of a round, which it may have to wait for".into()
        } else if !in_rounds && (self.local_steps.is_some() || self.proximal.is_some()) {
            format!(
                "local_steps and proximal need a server that runs rounds, and this one is {mode}"
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}

impl Default for WorkerConfig {
    fn default() -> Self {
        Self::new("worker")
    }
}
