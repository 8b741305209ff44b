//! Chooses a server's settings, and starts it.

use std::num::NonZero;
use std::thread;

use ps_core::engine::{Backend, BackendError, Config, CpuBackend, Sequencer};
use ps_core::{Consistency, Epoch, Error, Limits, Result, SimdLevel};

use crate::ParameterServer;

/// A few cores saturate the memory bus, and every further shard is one more thread to wake.
const MOST_DEFAULT_SHARDS: usize = 8;

/// The settings of a [`ParameterServer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerBuilder {
    shards: usize,
    consistency: Consistency,
    limits: Limits,
    level: SimdLevel,
}

impl Default for ServerBuilder {
    fn default() -> Self {
        Self {
            shards: thread::available_parallelism()
                .map_or(1, NonZero::get)
                .min(MOST_DEFAULT_SHARDS),
            consistency: Consistency::default(),
            limits: Limits::default(),
            level: SimdLevel::best(),
        }
    }
}

impl ServerBuilder {
    /// How many threads share each table. It never changes a result. Default: one a core, up to 8.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards, ..self }
    }

    /// How workers are kept in step. Default: async.
    pub fn consistency(self, consistency: Consistency) -> Self {
        Self { consistency, ..self }
    }

    /// The bounds on queues and inputs.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// The instructions that the optimizers run on. Default: the widest of this machine.
    pub fn simd(self, level: SimdLevel) -> Self {
        Self { level, ..self }
    }

    /// Starts the server's threads, with the weights in main memory.
    pub fn start(self) -> Result<ParameterServer> {
        let (level, seed) = (self.level, random()?);
        self.start_on(|shard| Ok(Box::new(CpuBackend::new(shard, level, seed))))
    }

    /// Starts the server with the [`Backend`] that `backend` makes for each shard number.
    pub fn start_on(
        self,
        backend: impl FnMut(usize) -> Result<Box<dyn Backend>, BackendError>,
    ) -> Result<ParameterServer> {
        let mut config = Config::new(Epoch(random()?), self.shards);
        (config.consistency, config.limits) = (self.consistency, self.limits);
        let sequencer = Sequencer::new(config)?;
        let backends =
            (0..self.shards).map(backend).collect::<Result<_, _>>().map_err(cannot_start)?;
        ParameterServer::spawn(sequencer, backends, &self.limits).map_err(cannot_start)
    }
}

fn random() -> Result<u64> {
    getrandom::u64().map_err(cannot_start)
}

fn cannot_start(error: impl std::fmt::Display) -> Error {
    Error::Stopped { cause: format!("it could not start: {error}") }
}
