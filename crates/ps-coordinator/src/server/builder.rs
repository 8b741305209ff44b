//! Collects a server's settings, and starts the server.

use std::sync::{Arc, OnceLock};

use ps_core::advanced::{Arbiter, Backend, BackendError, Config, SequencerSettings};
use ps_core::{Connection, Consistency, DelayCompensation, Epoch, Error, Limits, Result};

use super::ParameterServer;
use crate::engine::{Device, Launcher};
use crate::replication::{Node, Peers, Upstream};
use crate::storage::Storage;

/// The settings of a [`ParameterServer`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ServerBuilder {
    pub(crate) consistency: Option<Consistency>,
    pub(super) settings: SequencerSettings,
    limits: Limits,
    pub(super) shards: Option<usize>,
    device: Device,
    pub(super) storage: Option<Storage>,
    peers: Option<Peers>,
    is_standby: bool,
}

impl ServerBuilder {
    /// How many threads share each table. The number never changes a result. Default: one for each core, up to 8, or
    /// one for a GPU.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards: Some(shards), ..self }
    }

    /// The consistency mode, which decides when workers wait for each other. Default: async.
    pub fn consistency(mut self, consistency: impl Into<Consistency>) -> Self {
        self.consistency = Some(consistency.into());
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

    /// Makes the server a read replica of the server at `address`, which `connect` opens a connection to. The replica copies
    /// that server while it runs, stays current, and refuses writes. It takes the consistency mode from that server.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use std::time::Duration;
    ///
    /// use ps_coordinator::ParameterServer;
    ///
    /// let primary = Arc::new(ParameterServer::new([vec![1.0_f32]])?);
    /// // Across a network, `connect` is `Remote::connect`, or a closure that adds a token and TLS.
    /// let replica = ParameterServer::builder().follow("primary", move |_| Ok(primary.clone())).start()?;
    /// replica.wait_until_current(Duration::from_secs(60))?;
    /// assert_eq!(replica.stats()?.tables.len(), 1);
    /// # Ok::<(), ps_coordinator::Error>(())
    /// ```
    pub fn follow<C: Connection + 'static>(
        self,
        address: impl Into<String>,
        connect: impl Fn(String) -> Result<C> + Send + Sync + 'static,
    ) -> Self {
        self.replica_of(Upstream::Address(address.into()), connect)
    }

    /// Makes a server that [follows](Self::follow) a standby: once it has caught up, the primary acknowledges nothing that
    /// the standby does not have durably. Default: no.
    pub fn standby(self, is_standby: bool) -> Self {
        Self { is_standby, ..self }
    }

    /// Has `arbiter`, such as `ps_net::Etcd`, decide whether this server is the primary or a standby, and when a standby takes
    /// over. `connect` is as for [`follow`](Self::follow). Call [`advertise`](ParameterServer::advertise) once the server
    /// listens.
    pub fn failover<C: Connection + 'static>(
        self,
        arbiter: impl Arbiter + 'static,
        connect: impl Fn(String) -> Result<C> + Send + Sync + 'static,
    ) -> Self {
        self.replica_of(Upstream::Arbiter(Arc::new(arbiter)), connect).standby(true)
    }

    fn replica_of<C: Connection + 'static>(
        self,
        upstream: Upstream,
        connect: impl Fn(String) -> Result<C> + Send + Sync + 'static,
    ) -> Self {
        let connect = Arc::new(move |address| Ok(Arc::new(connect(address)?) as _));
        Self { peers: Some(Peers { upstream, connect }), ..self }
    }

    /// Recovers the state in the storage folder, if there is one, and starts the server's threads. A replica goes on to
    /// [catch up](ParameterServer::wait_until_current) in the background.
    pub fn start(self) -> Result<ParameterServer> {
        self.launch(Launcher::backends)
    }

    /// Starts the server with the [`Backend`] that `backend` makes for each shard number. Part of the advanced layer.
    pub fn start_on(
        self,
        backend: impl FnMut(usize) -> Result<Box<dyn Backend>, BackendError>,
    ) -> Result<ParameterServer> {
        if self.peers.is_some() {
            return Err(Error::invalid(
                "a replica makes new backends for each copy; give it a device",
            ));
        }
        self.launch(|launcher| launcher.backends_from(backend))
    }

    fn launch(
        self,
        backends: impl FnOnce(&Launcher) -> Result<Vec<Box<dyn Backend>>>,
    ) -> Result<ParameterServer> {
        let shards = self.shards.unwrap_or_else(|| self.device.default_shards());
        let mut config = Config::new(Epoch::default(), shards);
        (config.consistency, config.settings, config.limits) =
            (self.consistency.unwrap_or_default(), self.settings, self.limits);
        config.check()?;
        let lacks_journal = self.storage.as_ref().is_some_and(|storage| !storage.settings.journal);
        if self.is_standby && self.peers.is_none() {
            return Err(Error::invalid("a standby needs a server to follow"));
        } else if self.is_standby && lacks_journal {
            return Err(Error::invalid("a standby with a folder needs its journal"));
        }
        let launcher =
            Launcher::new(&config, self.consistency.is_some(), self.device, self.storage)?;
        let backends = backends(&launcher)?;
        let (node, recovery) = Node::start(launcher, backends, self.peers, self.is_standby)?;
        let mut server = ParameterServer {
            node,
            threads: Vec::new(),
            failure: OnceLock::new(),
            recovery,
            parameters: None,
        };
        server.node.spawn_threads(&mut server.threads)?;
        Ok(server)
    }
}
