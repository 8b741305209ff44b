//! Chooses a server's settings, and starts it.

use std::time::Duration;

use ps_core::advanced::{Backend, BackendError, Config, Sequencer};
use ps_core::{Consistency, DelayCompensation, Epoch, Error, Limits, Result, Tensor};

use super::capacity::default_memory_limit;
use super::{Device, ParameterServer};
use crate::pipeline::{backend_error, cannot_start};
use crate::storage::{Storage, recover};

/// The settings of a [`ParameterServer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerBuilder {
    /// Its epoch, shards and abilities are filled in at the start.
    config: Config,
    shards: Option<usize>,
    device: Device,
    storage: Option<Storage>,
}

impl Default for ServerBuilder {
    fn default() -> Self {
        Self {
            config: Config::new(Epoch(0), 1),
            shards: None,
            device: Device::default(),
            storage: None,
        }
    }
}

impl ServerBuilder {
    /// How many threads share each table. It never changes a result. Default: one a core, up to 8,
    /// or one for a GPU.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards: Some(shards), ..self }
    }

    /// How workers are kept in step. Default: async.
    pub fn consistency(mut self, consistency: impl Into<Consistency>) -> Self {
        self.config.consistency = consistency.into();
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

    /// Where the weights are kept and stepped. Default: the CPU.
    pub fn device(self, device: impl Into<Device>) -> Self {
        Self { device: device.into(), ..self }
    }

    /// The folder to recover from, and to write the journal and checkpoints to. Default: none, so a crash loses all.
    pub fn storage(self, storage: Storage) -> Self {
        Self { storage: Some(storage), ..self }
    }

    /// Recovers whatever its storage holds, and starts the server's threads.
    pub fn start(self) -> Result<ParameterServer> {
        let (device, seed) = (self.device.clone(), random()?);
        self.start_on(|shard| device.backend(shard, seed))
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
    #[doc(hidden)]
    pub fn start_on(
        self,
        backend: impl FnMut(usize) -> Result<Box<dyn Backend>, BackendError>,
    ) -> Result<ParameterServer> {
        let mut config = self.config;
        config.epoch = Epoch(random()?);
        config.shards = self.shards.unwrap_or_else(|| self.device.default_shards());
        config.check()?;
        let mut backends: Vec<_> =
            (0..config.shards).map(backend).collect::<Result<_, _>>().map_err(backend_error)?;
        config.capabilities = backends[0].capabilities();
        // The memory limit must also cover what the backends need.
        config.check()?;
        let default_limit = default_memory_limit();
        config.is_journaled = self.storage.as_ref().is_some_and(|storage| storage.has_journal);
        let (sequencer, storage) = match self.storage {
            Some(storage) => recover(storage, &config, &mut backends)
                .map(|(sequencer, storage)| (sequencer, Some(storage)))?,
            None => (Sequencer::new(config)?, None),
        };
        // Only now, so that whatever was stored still opens, even if it is beyond the default.
        if config.limits.memory_bytes == u64::MAX {
            sequencer.memory().set_limit(default_limit);
        }
        ParameterServer::spawn(sequencer, backends, storage, &config)
    }
}

pub(crate) fn random() -> Result<u64> {
    getrandom::u64().map_err(cannot_start)
}
