//! Collects a server's settings, and starts the server.

use ps_core::advanced::{Backend, BackendError, Config, Sequencer, SequencerSettings};
use ps_core::{Consistency, DelayCompensation, Epoch, Limits, Result};

use super::{Device, ParameterServer};
use crate::flow::{backend_error, default_memory_limit, random, random_key};
use crate::storage::{Storage, recover};

/// The settings of a [`ParameterServer`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ServerBuilder {
    pub(crate) consistency: Consistency,
    pub(super) settings: SequencerSettings,
    limits: Limits,
    pub(super) shards: Option<usize>,
    device: Device,
    pub(super) storage: Option<Storage>,
}

impl ServerBuilder {
    /// How many threads share each table. The number never changes a result. Default: one for each core, up to 8, or
    /// one for a GPU.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards: Some(shards), ..self }
    }

    /// The consistency mode, which decides when workers wait for each other. Default: async.
    pub fn consistency(mut self, consistency: impl Into<Consistency>) -> Self {
        self.consistency = consistency.into();
        self
    }

    ps_core::sequencer_setters!(settings);

    /// The bounds on queues, inputs and memory.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// The device that stores the weights and runs the optimizers. Default: the CPU.
    pub fn device(self, device: impl Into<Device>) -> Self {
        Self { device: device.into(), ..self }
    }

    /// The folder to recover from, to write the journal and checkpoints to, and to keep the rows in that exceed the
    /// memory limit. Default: none, so a crash loses everything.
    pub fn storage(self, storage: Storage) -> Self {
        Self { storage: Some(storage), ..self }
    }

    /// Recovers the state in the storage folder, if there is one, and starts the server's threads.
    pub fn start(self) -> Result<ParameterServer> {
        let (device, seed) = (self.device.clone(), random()?);
        self.start_on(|shard| device.backend(shard, seed))
    }

    /// Starts the server with the [`Backend`] that `backend` makes for each shard number. Part of the advanced layer.
    pub fn start_on(
        self,
        backend: impl FnMut(usize) -> Result<Box<dyn Backend>, BackendError>,
    ) -> Result<ParameterServer> {
        let shards = self.shards.unwrap_or_else(|| self.device.default_shards());
        let mut config = Config::new(Epoch(random()?), shards);
        (config.consistency, config.settings, config.limits) =
            (self.consistency, self.settings, self.limits);
        config.check()?;
        let mut backends: Vec<_> =
            (0..config.shards).map(backend).collect::<Result<_, _>>().map_err(backend_error)?;
        config.capabilities = backends[0].capabilities();
        // Checked again, because the memory limit must also cover what the backends need.
        config.check()?;
        let given = Some(config.limits.memory_bytes).filter(|&bytes| bytes != u64::MAX);
        let limit = given.unwrap_or_else(default_memory_limit);
        config.spill_limit =
            (self.storage.is_some() && config.capabilities.can_spill).then_some(limit);
        (config.has_checkpoints, config.group_key) = (self.storage.is_some(), random_key()?);
        config.is_journaled = self.storage.as_ref().is_some_and(|storage| storage.settings.journal);
        let (sequencer, storage) = match self.storage {
            Some(storage) => recover(storage, &config, &mut backends)
                .map(|(sequencer, storage)| (sequencer, Some(storage)))?,
            None => (Sequencer::new(config)?, None),
        };
        // The default limit applies only after recovery, so that stored state that exceeds it can still be opened.
        sequencer.memory().set_limit(limit);
        ParameterServer::spawn(sequencer, backends, storage, &config)
    }
}
