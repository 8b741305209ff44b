//! Makes a client: a member that joins, or a guest or a reader that never does.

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

    /// How long each call may wait for room or for other workers. Default: a minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Compresses every gradient that the client pushes. What a push lacks is added to the next one
    /// of its table, so over time nothing is lost. Buffers travel whole. Default: no compression.
    pub fn compression(self, compression: impl Into<Option<Compression>>) -> Self {
        Self { compression: compression.into(), ..self }
    }

    /// Joins the server as `worker`, and keeps the lease alive from a thread of its own.
    pub fn join(self, worker: impl Into<WorkerId>) -> Result<Client> {
        let id = getrandom::u64().map_err(Error::system("draw a client id"))?;
        let mut client = self.build(Caller::member(worker, ClientId(id)))?;
        let joined = client.send_join()?;
        client.consistency = joined.consistency;
        client.heartbeat =
            Some(Heartbeat::start(client.connection.clone(), client.caller.clone(), joined.lease)?);
        Ok(client)
    }

    /// A client that can only read. It never joins, so nobody waits for it.
    pub fn reader(self) -> Result<Client> {
        let mut client = self.guest("reader")?;
        client.is_reader = true;
        Ok(client)
    }

    /// A client that never joins, and can also create and edit tables: to set a server up for its
    /// workers. Only an async server takes its pushes, and nothing that it sends is sent twice.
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
    /// The same worker with another timeout and compression. Only the original keeps it a member.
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
