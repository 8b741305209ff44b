//! The service: its settings, and the ports that it listens on.

mod access;
mod exchange;
mod listener;
mod metrics;
mod page;
mod pool;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ps_core::{Connection, Error, Limits, Result};
use tokio::runtime::{self, Runtime};
use tonic::service::Routes;
use tonic::transport::{Certificate, Server, ServerTlsConfig};

use self::access::Tokens;
use self::exchange::{Door, Front};
use crate::wire::{DESCRIPTORS, FRAME_BYTES, WINDOW_BYTES, with_causes};
use crate::{Identity, Token};

/// A client that answers no ping for this long is cut off.
const KEEPALIVE: Duration = Duration::from_secs(20);
const STREAMS_PER_CONNECTION: u32 = 8;

/// What a [`Service`] lets its clients take. Each is checked before memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServiceLimits {
    /// The bytes of one call's arrays. Default: 8 GiB.
    pub request_bytes: u64,
    /// The bytes that all unfinished uploads have announced. Others wait. Default: 16 GiB.
    pub upload_bytes: u64,
    /// The connections of each port. A member makes two. Default: 4,096.
    pub connections: usize,
    /// How long an upload may pause, and a new connection may go without a valid call. Default: 10 s.
    pub patience: Duration,
}

impl ServiceLimits {
    /// Sets [`request_bytes`](field@Self::request_bytes).
    #[must_use]
    pub fn request_bytes(self, request_bytes: u64) -> Self {
        Self { request_bytes, ..self }
    }

    /// Sets [`upload_bytes`](field@Self::upload_bytes).
    #[must_use]
    pub fn upload_bytes(self, upload_bytes: u64) -> Self {
        Self { upload_bytes, ..self }
    }

    /// Sets [`connections`](field@Self::connections).
    #[must_use]
    pub fn connections(self, connections: usize) -> Self {
        Self { connections, ..self }
    }

    /// Sets [`patience`](field@Self::patience).
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }
}

impl Default for ServiceLimits {
    fn default() -> Self {
        let request_bytes = Limits::default().request_bytes;
        Self {
            request_bytes,
            upload_bytes: 2 * request_bytes,
            connections: 4096,
            patience: Duration::from_secs(10),
        }
    }
}

/// A gRPC service in front of a [`Connection`], on threads of its own. Dropping it closes its ports.
#[derive(Debug)]
pub struct Service {
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    runtime: Option<Runtime>,
    front: Arc<Front>,
}

/// The settings of a [`Service`].
#[derive(Clone)]
#[must_use]
pub struct ServiceBuilder {
    connection: Arc<dyn Connection>,
    tokens: Tokens,
    identity: Option<Identity>,
    tls_client_ca: Option<Certificate>,
    is_insecure: bool,
    http: Option<String>,
    limits: ServiceLimits,
}

impl Service {
    /// The settings of a service for `connection`, to change and then [`listen`](ServiceBuilder::listen).
    pub fn builder(connection: impl Connection + 'static) -> ServiceBuilder {
        ServiceBuilder {
            connection: Arc::new(connection),
            tokens: Tokens::default(),
            identity: None,
            tls_client_ca: None,
            is_insecure: false,
            http: None,
            limits: ServiceLimits::default(),
        }
    }

    /// Where it serves gRPC.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where it serves its metrics and its page, if it does.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }
}

/// Answers that are ready get a moment to leave.
impl Drop for Service {
    fn drop(&mut self) {
        self.front.linger(Duration::from_secs(1));
        self.runtime
            .take()
            .into_iter()
            .for_each(|runtime| runtime.shutdown_timeout(Duration::from_secs(1)));
    }
}

impl ServiceBuilder {
    /// Lets in only clients that have this token, or the read-only one.
    pub fn token(mut self, token: Token) -> Self {
        self.tokens.full = Some(token);
        self
    }

    /// A second token, with which a reader can pull, scan and see statistics.
    pub fn read_token(mut self, token: Token) -> Self {
        self.tokens.read_only = Some(token);
        self
    }

    /// Speaks TLS on every port.
    pub fn tls(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Lets in only clients with a certificate from this authority, which is in PEM. It needs TLS.
    pub fn tls_client_ca(self, pem: impl AsRef<[u8]>) -> Self {
        Self { tls_client_ca: Some(Certificate::from_pem(pem)), ..self }
    }

    /// Allows addresses beyond loopback without a token and TLS.
    pub fn insecure(self, is_insecure: bool) -> Self {
        Self { is_insecure, ..self }
    }

    /// Also serves Prometheus metrics and a read-only page at `HOST:PORT`, under the same rules.
    pub fn http(self, address: impl Into<String>) -> Self {
        Self { http: Some(address.into()), ..self }
    }

    /// What its clients may take.
    pub fn limits(self, limits: ServiceLimits) -> Self {
        Self { limits, ..self }
    }

    /// Starts serving at `HOST:PORT`. Port 0 picks a free one.
    pub fn listen(self, address: impl AsRef<str>) -> Result<Service> {
        self.check()?;
        crate::wire::keep_freed_buffers();
        let may_be_public =
            self.is_insecure || (self.tokens.full.is_some() && self.identity.is_some());
        let grpc = listener::bind(address.as_ref(), may_be_public)?;
        let http = self
            .http
            .as_deref()
            .map(|address| listener::bind(address, may_be_public))
            .transpose()?;

        // A call that waits for room in the server blocks a thread.
        let threads = self.limits.connections * STREAMS_PER_CONNECTION as usize;
        let runtime = runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_name("ps-service")
            .max_blocking_threads(threads)
            .build()
            .map_err(cannot_start)?;
        let front = Arc::new(Front::new(self.connection.clone(), self.tokens.clone(), self.limits));
        let serve = |listener: std::net::TcpListener, routes: Routes, is_http: bool| {
            let (address, _inside) =
                (listener.local_addr().map_err(cannot_start)?, runtime.enter());
            let incoming = listener::incoming(listener, self.limits).map_err(cannot_start)?;
            runtime.spawn(
                self.server()?
                    .accept_http1(is_http)
                    .add_routes(routes)
                    .serve_with_incoming(incoming),
            );
            Ok::<_, Error>(address)
        };
        let address = serve(grpc, grpc_routes(&front, &runtime)?, false)?;
        let http_address = http
            .map(|listener| serve(listener, page::routes(front.clone()).into(), true))
            .transpose()?;
        Ok(Service { address, http_address, runtime: Some(runtime), front })
    }

    fn check(&self) -> Result<()> {
        let ServiceLimits { request_bytes, upload_bytes, connections, patience } = self.limits;
        let problem = match &self.tokens {
            Tokens { full: None, read_only: Some(_) } => {
                "a read-only token needs a full one too, or anyone could write"
            }
            Tokens { full: Some(full), read_only: Some(other) }
                if full.is(other.reveal().as_bytes()) =>
            {
                "the read-only token must differ from the full one"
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

    fn server(&self) -> Result<Server> {
        let server = Server::builder()
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            .http2_keepalive_interval(Some(KEEPALIVE / 2))
            .http2_keepalive_timeout(Some(KEEPALIVE));
        let Some(Identity(identity)) = self.identity.clone() else { return Ok(server) };
        let tls = self
            .tls_client_ca
            .clone()
            .into_iter()
            .fold(ServerTlsConfig::new().identity(identity), ServerTlsConfig::client_ca_root);
        server.tls_config(tls).map_err(|error| {
            Error::invalid(format!(
                "the TLS certificates or the key cannot be used: {}",
                with_causes(&error)
            ))
        })
    }
}

/// Health and reflection need no token: they tell nothing of the model.
fn grpc_routes(front: &Arc<Front>, runtime: &Runtime) -> Result<Routes> {
    let (reporter, health) = tonic_health::server::health_reporter();
    runtime.spawn(async move { reporter.set_serving::<Door>().await });
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
    };
    Ok(Routes::new(Door(front.clone()))
        .add_service(health)
        .add_service(reflection().build_v1().map_err(cannot_start)?)
        .add_service(reflection().build_v1alpha().map_err(cannot_start)?))
}

fn cannot_start(error: impl fmt::Display) -> Error {
    Error::system("start the service")(error)
}

impl fmt::Debug for ServiceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceBuilder").field("limits", &self.limits).finish_non_exhaustive()
    }
}
