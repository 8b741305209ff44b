//! Configures and starts the service: binds its gRPC and HTTP ports, and chooses how clients are authenticated.

use std::cmp::Ordering;
use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ps_core::{Connection, Error, Limits, Result};
use tokio::runtime::{self, Runtime};
use tonic::service::Routes;
use tonic::transport::Server;

use crate::admin::page;
use crate::codec::keep_freed_buffers;
use crate::grpc::{self, Capacity, MAX_REFUSED, listener, tls};
use crate::session::admission::sites::RevokedSites;
use crate::session::admission::{
    AuthPolicy, MAX_RINGS, RingPolicy, SUBMITTING_THREADS, ServiceLimits, ServiceState, Tokens,
    fd_limit, local_user, run_watchdog,
};
use crate::transport::{Identity, Token, TokenFile};

const STREAMS_PER_CONNECTION: u32 = 8;
/// Setting this environment variable to 1 forces a token file, even where the operating system can identify the user
/// behind a connection.
const TOKEN_FILE_VARIABLE: &str = "PARAMSERVE_LOCAL_TOKEN";
/// When file descriptors are scarce, the HTTP port gets the available number divided by this.
const HTTP_SHARE: usize = 16;
/// Likewise for the links with shared memory.
const RING_SHARE: usize = 16;

/// A gRPC service in front of a [`Connection`], running on its own threads. Dropping the service closes its ports.
pub struct Service {
    address: SocketAddr,
    name: String,
    http_address: Option<SocketAddr>,
    runtime: Option<Runtime>,
    state: Arc<ServiceState>,
    token_file: Option<TokenFile>,
    /// Keeps the server alive, since `ServiceState` holds only a weak reference.
    _connection: Arc<dyn Connection>,
}

/// The settings of a [`Service`].
#[derive(Clone)]
#[must_use]
pub struct ServiceBuilder {
    connection: Arc<dyn Connection>,
    tokens: Tokens,
    identity: Option<Identity>,
    tls_client_ca: Option<Vec<u8>>,
    revoked_sites: Option<PathBuf>,
    is_insecure: bool,
    http: Option<String>,
    limits: ServiceLimits,
    trusts_proxies: bool,
}

impl Service {
    /// Returns a builder for a service in front of `connection`. Finish with [`listen`](ServiceBuilder::listen).
    pub fn builder(connection: impl Connection + 'static) -> ServiceBuilder {
        ServiceBuilder {
            connection: Arc::new(connection),
            tokens: Tokens::default(),
            identity: None,
            tls_client_ca: None,
            revoked_sites: None,
            is_insecure: false,
            http: None,
            limits: ServiceLimits::default(),
            trusts_proxies: false,
        }
    }

    /// The address of the gRPC port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The host as it was given to [`listen`](ServiceBuilder::listen), with the gRPC port. A replica advertises this.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The address of the HTTP port with the metrics and the status page, if one was configured.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// The file that holds the service's token. The service generates one when it was given no token and the operating
    /// system cannot identify the user behind a connection. A [`Remote`](crate::Remote) run by the same user reads the
    /// file automatically.
    pub fn token_file(&self) -> Option<&Path> {
        self.token_file.as_ref().map(TokenFile::path)
    }
}

/// Waits up to a second for finished answers to be sent, then closes the ports.
impl Drop for Service {
    fn drop(&mut self) {
        self.state.drain_answers(Duration::from_secs(1));
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(Duration::from_secs(1));
        }
    }
}

impl ServiceBuilder {
    /// Admits only clients that present this token or the read-only token. By default the service admits only processes
    /// of its own user and of root.
    pub fn token(mut self, token: Token) -> Self {
        self.tokens.full = Some(token);
        self
    }

    /// Sets a second token, which allows only pulls, scans, statistics and read replicas. A read replica may have this
    /// token alone.
    pub fn read_token(mut self, token: Token) -> Self {
        self.tokens.read_only = Some(token);
        self
    }

    /// Serves TLS on every port, with this certificate and key.
    pub fn tls(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Admits only clients whose certificate is signed by this certificate authority, given in PEM. Requires TLS.
    pub fn tls_client_ca(self, pem: impl AsRef<[u8]>) -> Self {
        Self { tls_client_ca: Some(pem.as_ref().into()), ..self }
    }

    /// Refuses the [sites](Token::for_site) that this file names, one on each line. The service reads it again each second.
    pub fn revoked_sites(self, path: impl Into<PathBuf>) -> Self {
        Self { revoked_sites: Some(path.into()), ..self }
    }

    /// Allows listening beyond loopback without a token and TLS. An insecure service with no token admits anyone.
    pub fn insecure(self, is_insecure: bool) -> Self {
        Self { is_insecure, ..self }
    }

    /// Also serves Prometheus metrics and a read-only status page at `HOST:PORT`, with the same authentication and TLS
    /// as the gRPC port.
    pub fn http(self, address: impl Into<String>) -> Self {
        Self { http: Some(address.into()), ..self }
    }

    /// Sets the limits on the memory, connections and time that clients may take.
    pub fn limits(self, limits: ServiceLimits) -> Self {
        Self { limits, ..self }
    }

    /// Shares memory even with clients that connect through a proxy, so that a test's proxy can disturb such a link.
    /// Part of the advanced layer.
    pub fn share_memory_through_proxies(self) -> Self {
        Self { trusts_proxies: true, ..self }
    }

    /// Starts serving at `HOST:PORT`. Port 0 picks a free port.
    pub fn listen(self, address: impl AsRef<str>) -> Result<Service> {
        self.check()?;
        let revoked = RevokedSites::open(self.revoked_sites.clone())?;
        keep_freed_buffers();
        let knows_its_clients = self.tokens.has_any() || self.tls_client_ca.is_some();
        let may_be_public = self.is_insecure || (knows_its_clients && self.identity.is_some());
        let bind = |address: &str| listener::bind(address, may_be_public);
        let grpc = bind(address.as_ref())?;
        let http = self.http.as_deref().map(bind).transpose()?;

        let (host, _) = address.as_ref().rsplit_once(':').unwrap_or_default();
        let address = grpc.local_addr().map_err(cannot_start)?;
        let http_address =
            http.as_ref().map(TcpListener::local_addr).transpose().map_err(cannot_start)?;
        let acceptor = |identity| tls::acceptor(identity, self.tls_client_ca.as_deref());
        let tls = self.identity.as_ref().map(acceptor).transpose()?;
        let (policy, token_file) = self.policy(address)?;
        let runtime = runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_name("ps-service")
            .max_blocking_threads(SUBMITTING_THREADS.iter().sum::<usize>() + 1) // One packs downloads.
            .build()
            .map_err(cannot_start)?;
        let ([grpc_capacity, http_capacity], descriptors) = self.capacities()?;
        let rings = RingPolicy { descriptors, trusts_proxies: self.trusts_proxies };
        let state =
            Arc::new(ServiceState::new(&self.connection, policy, revoked, self.limits, rings));
        let serve = |listener, capacity, routes: Routes, is_http: bool| {
            let (window, _inside) = (state.uploads.window_bytes(), runtime.enter());
            let incoming = listener::incoming(listener, capacity, tls.clone(), state.clone())
                .map_err(cannot_start)?;
            let mut server = Server::builder()
                .initial_stream_window_size(window)
                // Twice the stream's window, so that an unread stream cannot block heartbeats on another.
                .initial_connection_window_size(2 * window)
                .max_frame_size(state.uploads.frame_bytes())
                .max_concurrent_streams(STREAMS_PER_CONNECTION)
                .accept_http1(is_http);
            runtime.spawn(server.add_routes(routes).serve_with_incoming(incoming));
            Ok::<_, Error>(())
        };
        serve(grpc, grpc_capacity, grpc::routes(&state, &runtime).map_err(cannot_start)?, false)?;
        http.map_or(Ok(()), |listener| {
            serve(listener, http_capacity, page::routes(state.clone()).into(), true)
        })?;
        runtime.spawn(run_watchdog(state.clone()));
        Ok(Service {
            address,
            name: format!("{host}:{}", address.port()),
            http_address,
            runtime: Some(runtime),
            state,
            token_file,
            _connection: self.connection,
        })
    }

    /// Chooses how clients are authenticated, and creates a token file if no other method is available.
    fn policy(&self, address: SocketAddr) -> Result<(AuthPolicy, Option<TokenFile>)> {
        if self.tokens.has_any() {
            return Ok((AuthPolicy::Tokens(self.tokens.clone()), None));
        }
        // The TLS handshake has already verified any client certificate before the first request arrives.
        if self.is_insecure || self.tls_client_ca.is_some() {
            return Ok((AuthPolicy::Anyone, None));
        }
        if std::env::var_os(TOKEN_FILE_VARIABLE).is_none_or(|value| value != "1")
            && local_user::is_supported()
        {
            return Ok((AuthPolicy::OwnUser, None));
        }
        let (file, token) = TokenFile::create(address)?;
        Ok((AuthPolicy::Tokens(Tokens { full: Some(token), read_only: None }), Some(file)))
    }

    /// Divides the available file descriptors between the gRPC port and the HTTP port, in that order. Also returns
    /// how many descriptors are left for shared memory.
    fn capacities(&self) -> Result<([Capacity; 2], usize)> {
        let (wanted, ports) = (self.limits.connections, 1 + usize::from(self.http.is_some()));
        let available = fd_limit::available(ports * (wanted + MAX_REFUSED) + MAX_RINGS)
            .saturating_sub(ports * MAX_REFUSED);
        // When descriptors are scarce, the first clients still get shared memory.
        let for_rings =
            available.saturating_sub(ports * wanted).max(available / RING_SHARE).min(MAX_RINGS);
        let available = available - for_rings;
        let for_http = if ports == 1 {
            0
        } else {
            available.saturating_sub(wanted).max(available.div_ceil(HTTP_SHARE))
        };
        if available <= for_http {
            return Err(cannot_start("the process may open too few files; raise `ulimit -n`"));
        }
        let capacities = [available - for_http, for_http].map(|available| {
            let (connections, advice) = match available.cmp(&wanted) {
                Ordering::Less => (available, "it has file descriptors for; raise its `ulimit -n`"),
                Ordering::Equal | Ordering::Greater => (wanted, "its limit allows; raise that"),
            };
            let refusal =
                format!("the server has {connections} connections, which is all that {advice}");
            Capacity { connections, refusal: refusal.into() }
        });
        Ok((capacities, for_rings))
    }

    fn check(&self) -> Result<()> {
        let ServiceLimits { request_bytes, upload_bytes, connections, patience } = self.limits;
        let is_replica = self.connection.vitals().is_some_and(|vitals| vitals.standing().follows);
        let problem = match &self.tokens {
            Tokens { full: None, read_only: Some(_) } if !is_replica => {
                "a read-only token needs a full one too, or anyone could write"
            }
            Tokens { full: Some(full), read_only: Some(other) }
                if full.matches(other.reveal().as_bytes()) =>
            {
                "the read-only token must differ from the full one"
            }
            Tokens { full: None, .. }
                if self.revoked_sites.is_some() && self.tls_client_ca.is_none() =>
            {
                "sites can be revoked only on a server with a token or client certificates"
            }
            _ if self.tls_client_ca.is_some() && self.identity.is_none() => {
                "client certificates need TLS"
            }
            _ if !(1..=Limits::MAX_COUNT).contains(&connections) || patience.is_zero() => {
                "a service needs 1 to 1048576 connections, and some patience"
            }
            _ if request_bytes > upload_bytes || upload_bytes > 1 << 40 => {
                "the limit on uploads must be from that on a request to 1 TiB"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(problem))
    }
}

fn cannot_start(error: impl fmt::Display) -> Error {
    Error::system("start the service")(error)
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").field("address", &self.address).finish_non_exhaustive()
    }
}

impl fmt::Debug for ServiceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceBuilder").field("limits", &self.limits).finish_non_exhaustive()
    }
}
