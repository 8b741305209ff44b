//! Chooses a server's settings, and starts it.

use std::num::NonZero;
use std::thread;
use std::time::Duration;

use ps_core::engine::{Backend, BackendError, Config, CpuBackend, Sequencer};
use ps_core::{Consistency, DelayCompensation, Epoch, Error, Limits, Result, SimdLevel, Tensor};

use crate::ParameterServer;

/// A few cores saturate the memory bus, and every further shard is one more thread to wake.
const MOST_DEFAULT_SHARDS: usize = 8;

/// The settings of a [`ParameterServer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerBuilder {
    /// Its epoch is drawn at the start.
    config: Config,
    level: SimdLevel,
}

impl Default for ServerBuilder {
    fn default() -> Self {
        let shards =
            thread::available_parallelism().map_or(1, NonZero::get).min(MOST_DEFAULT_SHARDS);
        Self { config: Config::new(Epoch(0), shards), level: SimdLevel::best() }
    }
}

impl ServerBuilder {
    /// How many threads share each table. It never changes a result. Default: one a core, up to 8.
    pub fn shards(mut self, shards: usize) -> Self {
        self.config.shards = shards;
        self
    }

    /// How workers are kept in step. Default: async.
    pub fn consistency(mut self, consistency: Consistency) -> Self {
        self.config.consistency = consistency;
        self
    }

    /// Refuses a push whose table has moved on by more than `versions`. Not for sync. Default: no limit.
    pub fn max_staleness(mut self, versions: u64) -> Self {
        self.config.max_staleness = Some(versions);
        self
    }

    /// Lowers the learning rate of stale pushes. Not for sync. Default: not at all.
    pub fn delay_compensation(mut self, compensation: DelayCompensation) -> Self {
        self.config.delay_compensation = compensation;
        self
    }

    /// How long a member may be silent before it is evicted. Default: 10 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.config.lease = lease;
        self
    }

    /// The bounds on queues, inputs and memory.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.config.limits = limits;
        self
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

    /// Like [`ParameterServer::new`], with these settings.
    pub fn start_with(
        self,
        initial_parameters: impl IntoIterator<Item = impl Into<Tensor>>,
    ) -> Result<ParameterServer> {
        if self.config.consistency != Consistency::Async {
            return Err(Error::invalid(
                "the short way in never joins, so it needs an async server; use a Client",
            ));
        }
        let mut server = self.start()?;
        server.create_parameters(initial_parameters.into_iter().map(Into::into))?;
        Ok(server)
    }

    /// Starts the server with the [`Backend`] that `backend` makes for each shard number.
    pub fn start_on(
        self,
        backend: impl FnMut(usize) -> Result<Box<dyn Backend>, BackendError>,
    ) -> Result<ParameterServer> {
        let mut config = self.config;
        config.epoch = Epoch(random()?);
        let sequencer = Sequencer::new(config)?;
        let backends =
            (0..config.shards).map(backend).collect::<Result<_, _>>().map_err(cannot_start)?;
        ParameterServer::spawn(sequencer, backends, &config.limits).map_err(cannot_start)
    }
}

fn random() -> Result<u64> {
    getrandom::u64().map_err(cannot_start)
}

fn cannot_start(error: impl std::fmt::Display) -> Error {
    Error::Stopped { cause: format!("it could not start: {error}") }
}
