//! Builds a client: a member, which joins the server, or a guest or a reader, which do not.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ps_core::{Caller, ClientId, Compression, Connection, Consistency, Error, Result, WorkerId};

use super::Client;
use super::error_feedback::ErrorFeedback;
use super::heartbeat::Heartbeat;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);

/// The settings of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    connection: Arc<dyn Connection>,
    timeout: Duration,
    compression: Option<Compression>,
}

impl ClientBuilder {
    pub(super) fn new(connection: Arc<dyn Connection>) -> Self {
        Self { connection, timeout: DEFAULT_TIMEOUT, compression: None }
    }

    /// Sets how long each call may wait for room on the server or for other workers. Default: a minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Compresses every gradient that the client pushes, with error feedback: what compression drops from one push is
    /// added to the table's next push. Buffers are not compressed. In rounds, a [`Worker`](crate::Worker) also reads
    /// large dense tables [rounded](ps_core::Read::rounded). Default: no compression.
    pub fn compression(self, compression: impl Into<Option<Compression>>) -> Self {
        Self { compression: compression.into(), ..self }
    }

    /// Joins the server as `worker`, and renews the worker's lease from a background thread.
    pub fn join(self, worker: impl Into<WorkerId>) -> Result<Client> {
        let id = getrandom::u64().map_err(Error::system("draw a client id"))?;
        let mut client = self.build(Caller::member(worker, ClientId(id)))?;
        let joined = client.send_join()?;
        client.consistency = joined.consistency;
        client.heartbeat =
            Some(Heartbeat::start(client.connection.clone(), client.caller.clone(), joined.lease)?);
        Ok(client)
    }

    /// Makes a client that can only read. A reader never joins, so no worker waits for it.
    pub fn reader(self) -> Result<Client> {
        let mut client = self.guest("reader")?;
        client.is_reader = true;
        Ok(client)
    }

    /// Makes a client that never joins but can create and edit tables, for instance to prepare a server for its
    /// workers. Only an async server accepts a guest's pushes. A guest's pushes and edits are never resent.
    pub fn guest(self, name: impl Into<WorkerId>) -> Result<Client> {
        let mut client = self.build(Caller::guest(name))?;
        client.consistency = client.stats()?.consistency;
        Ok(client)
    }

    fn build(self, caller: Caller) -> Result<Client> {
        let Self { connection, timeout, compression } = self;
        compression.map_or(Ok(()), Compression::check)?;
        Ok(Client {
            connection,
            caller,
            timeout,
            consistency: Consistency::default(),
            session: Arc::default(),
            feedback: compression.map(|compression| Arc::new(ErrorFeedback::new(compression))),
            heartbeat: None,
            is_reader: false,
        })
    }
}

impl Client {
    /// Returns a second client for the same worker, with another timeout and compression. Only the original client
    /// renews the lease and leaves when dropped. Part of the advanced layer.
    pub fn variant(&self, timeout: Duration, compression: Option<Compression>) -> Result<Self> {
        let builder = ClientBuilder { connection: self.connection.clone(), timeout, compression };
        let mut variant = builder.build(self.caller.clone())?;
        (variant.consistency, variant.is_reader) = (self.consistency, self.is_reader);
        variant.session = self.session.clone();
        Ok(variant)
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
