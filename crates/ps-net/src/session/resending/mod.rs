//! Connects to a server in another process, and resends unanswered calls when the link breaks.
//!
//! A link is one TCP connection. `dial` opens a link, `leader` chooses among a primary and its standbys, `link` reads from it and replaces it, `calls` and `outgoing` hold
//! the calls that outlive links, `held` the weights that rounded reads build on, and `history` detects a restart that has lost state.
//!
//! A resent push keeps its id, by which the server applies it only once.

mod calls;
mod dial;
mod held;
mod history;
mod leader;
mod link;
mod outgoing;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ps_core::{Call, Connection, Error, Reply, Result};
use tokio::runtime;
use tokio::sync::oneshot;
use tonic::transport::Certificate;

use self::calls::PendingCalls;
use self::dial::Dialler;
use self::link::Shared;
use crate::local;
use crate::transport::{Identity, Token};

/// How long a dropped [`Remote`] still waits for answers, so that a final `Leave` reaches the server.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// A [`Connection`] to a server over gRPC. Any number of clients can share one `Remote`.
///
/// On Linux, large tensors travel through shared memory if the server is on the same host.
///
/// If the link breaks, the `Remote` reconnects and resends the unanswered calls. The server recognizes a resent push by
/// its id, and applies it once. A guest's pushes and edits have no id, and are never resent.
///
/// A call waits for its timeout plus one second. It then fails with [`Error::Unreachable`] if it was never sent, and
/// otherwise with [`Error::Unknown`].
///
/// If the server restarts without a change that it had revealed in an answer, each client's calls fail with
/// [`Error::StateLost`] until that client rejoins.
#[derive(Debug)]
pub struct Remote {
    shared: Arc<Shared>,
    /// The I/O thread, and the sender that stops the thread when dropped.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// The settings of a [`Remote`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RemoteBuilder {
    address: String,
    token: Option<Token>,
    authority: Option<Certificate>,
    server_name: Option<String>,
    identity: Option<Identity>,
    is_insecure: bool,
    may_share_memory: bool,
    wait: Duration,
}

impl Remote {
    /// Connects to `HOST:PORT` without a token or TLS.
    pub fn connect(address: impl Into<String>) -> Result<Self> {
        Self::builder(address).connect()
    }

    /// Returns a builder for a connection to `HOST:PORT`. An IPv6 host goes in brackets. With the addresses of a primary and
    /// its standbys, separated by `|`, the connection goes to whichever leads, and moves when another is promoted.
    pub fn builder(address: impl Into<String>) -> RemoteBuilder {
        RemoteBuilder {
            address: address.into(),
            token: None,
            authority: None,
            server_name: None,
            identity: None,
            is_insecure: false,
            may_share_memory: local::is_allowed(),
            wait: Duration::ZERO,
        }
    }

    /// Whether a link to the server is open now. After a link breaks, the next call reconnects.
    pub fn is_connected(&self) -> bool {
        self.shared.calls.has_link()
    }

    /// Whether a link is open now, and its large tensors travel through shared memory.
    pub fn uses_shared_memory(&self) -> bool {
        self.shared.calls.uses_shared_memory()
    }

    /// Reconnects to `HOST:PORT` from now on, for a server that has restarted at another address. The address may list
    /// several servers, as for [`builder`](Self::builder). An open link stays.
    pub fn redirect(&self, address: impl Into<String>) -> Result<()> {
        self.shared.dialler.redirect(&address.into())
    }

    /// How many restarts of the server this connection has detected. Each is also logged as a warning.
    pub fn server_restarts(&self) -> u64 {
        self.shared.history.lock().restarts
    }
}

impl RemoteBuilder {
    /// Sets another address, so that one builder can be cloned for several servers.
    pub fn address(self, address: impl Into<String>) -> Self {
        Self { address: address.into(), ..self }
    }

    /// Sets the token to authenticate with.
    pub fn token(self, token: Token) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Uses TLS, and trusts only this certificate authority or self-signed certificate, given in PEM.
    pub fn tls_ca(self, authority: impl AsRef<[u8]>) -> Self {
        Self { authority: Some(Certificate::from_pem(authority)), ..self }
    }

    /// Sets the name that the server's certificate must have. Requires TLS. Default: the host of the address.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    /// Sets the client certificate to authenticate with. Requires TLS.
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Allows sending the token beyond loopback without TLS.
    pub fn insecure(self, is_insecure: bool) -> Self {
        Self { is_insecure, ..self }
    }

    /// Allows shared memory with a server on this host. Default: true, unless the environment has
    /// `PARAMSERVE_SHARED_MEMORY=0`.
    pub fn shared_memory(self, may_share_memory: bool) -> Self {
        Self { may_share_memory, ..self }
    }

    /// Sets how long to keep retrying a server that is not up yet. Default: one attempt of at most 5 s.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Connects, and fails if the server cannot be reached, is not trusted, or refuses the token.
    pub fn connect(self) -> Result<Remote> {
        crate::codec::keep_freed_buffers();
        let (wait, dialler) = (self.wait, Arc::new(Dialler::new(self)?));
        let calls = PendingCalls::new(dialler.clone());
        let shared = Arc::new(Shared { calls, history: Mutex::default(), dialler });
        let (ready, connected) = std::sync::mpsc::sync_channel(1);
        let (close, closed) = oneshot::channel();
        let on_thread = shared.clone();
        let work = async move {
            let Shared { calls, dialler, .. } = &*on_thread;
            let first = match link::connect(dialler, Instant::now(), wait).await {
                Ok(first) => first,
                Err(error) => return drop(ready.send(Err(error))),
            };
            tokio::select! {
                biased;
                () = link::run(&on_thread, first, move || drop(ready.send(Ok(())))) => {}
                () = async { drop((closed.await, tokio::time::timeout(CLOSE_TIMEOUT, calls.drained()).await)) } => {}
            }
            calls.give_up_all("the connection was closed");
        };
        let failed = Error::system("start a thread for the connection");
        let runtime =
            runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let run = move || {
            runtime.block_on(work);
            // Do not wait for a DNS lookup, which may hang.
            runtime.shutdown_background();
        };
        let thread = ps_thread::spawn("remote", run)?;
        connected.recv().map_err(|_| Error::unknown("the connection's thread has failed"))??;
        Ok(Remote { shared, thread: Some((close, thread)) })
    }
}

impl Connection for Remote {
    fn submit(&self, call: Call, reply: Reply) {
        self.shared.calls.submit(call, reply);
    }

    fn release_memory(&self) {
        self.shared.calls.release_memory();
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let Some((close, thread)) = self.thread.take() else { return };
        drop(close);
        // A reply callback on the I/O thread may drop the last reference, and a thread cannot join itself.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}
