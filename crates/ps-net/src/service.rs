//! The service: its settings, and the ports that it listens on.

use std::cmp::Ordering;
use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ps_core::{Connection, Error, Limits, Result};
use tokio::runtime::{self, Runtime};
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::ServingStatus;

use crate::admin::page;
use crate::codec::{DESCRIPTORS, FRAME_BYTES, framing, keep_freed_buffers};
use crate::grpc::{Capacity, GrpcService, MAX_REFUSED, listener, tls};
use crate::session::admission::{
    AuthPolicy, SUBMITTING_THREADS, ServiceLimits, ServiceState, TICK, Tokens, fd_limit,
    local_user, run_watchdog,
};
use crate::transport::{Identity, Token, TokenFile};

const STREAMS_PER_CONNECTION: u32 = 8;
/// Set to 1, it has a service use a token file even where the system can tell who a peer is.
const TOKEN_FILE_VARIABLE: &str = "PARAMSERVE_LOCAL_TOKEN";
/// Where descriptors are short, the HTTP port gets one in so many.
const HTTP_SHARE: usize = 16;

/// A gRPC service in front of a [`Connection`], on threads of its own. Dropping it closes its ports.
pub struct Service {
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    runtime: Option<Runtime>,
    state: Arc<ServiceState>,
    token_file: Option<TokenFile>,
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

    /// The file with its token, if it has drawn one because the system cannot tell which user has connected.
    /// A [`Remote`](crate::Remote) of the same user reads that by itself.
    pub fn token_file(&self) -> Option<&Path> {
        self.token_file.as_ref().map(TokenFile::path)
    }
}

/// Answers that are ready get a moment to leave.
impl Drop for Service {
    fn drop(&mut self) {
        self.state.drain_answers(Duration::from_secs(1));
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(Duration::from_secs(1));
        }
    }
}

impl ServiceBuilder {
    /// Lets in only clients that have this token, or the read-only one. Default: only those of this process's
    /// user, and of root.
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
        Self { tls_client_ca: Some(pem.as_ref().into()), ..self }
    }

    /// Allows addresses beyond loopback without a token and TLS. Without a token, it then lets in anyone.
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
        keep_freed_buffers();
        let knows_its_clients = self.tokens.full.is_some() || self.tls_client_ca.is_some();
        let may_be_public = self.is_insecure || (knows_its_clients && self.identity.is_some());
        let grpc = listener::bind(address.as_ref(), may_be_public)?;
        let http = self
            .http
            .as_deref()
            .map(|address| listener::bind(address, may_be_public))
            .transpose()?;

        let address = grpc.local_addr().map_err(cannot_start)?;
        let http_address =
            http.as_ref().map(TcpListener::local_addr).transpose().map_err(cannot_start)?;
        let tls = self
            .identity
            .as_ref()
            .map(|identity| tls::acceptor(identity, self.tls_client_ca.as_deref()))
            .transpose()?;
        let (policy, token_file) = self.policy(address)?;
        let runtime = runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_name("ps-service")
            .max_blocking_threads(SUBMITTING_THREADS.iter().sum())
            .build()
            .map_err(cannot_start)?;
        let [grpc_capacity, http_capacity] = self.capacities()?;
        let state = Arc::new(ServiceState::new(&self.connection, policy, self.limits));
        let serve = |listener, capacity, routes: Routes, is_http: bool| {
            let (window, _inside) = (state.uploads.window_bytes(), runtime.enter());
            let incoming = listener::incoming(listener, capacity, tls.clone(), state.clone())
                .map_err(cannot_start)?;
            let mut server = Server::builder()
                .initial_stream_window_size(window)
                // A stream that is not being read must leave room for heartbeats on another.
                .initial_connection_window_size(2 * window)
                .max_frame_size(FRAME_BYTES)
                .max_concurrent_streams(STREAMS_PER_CONNECTION)
                .accept_http1(is_http);
            runtime.spawn(server.add_routes(routes).serve_with_incoming(incoming));
            Ok::<_, Error>(())
        };
        serve(grpc, grpc_capacity, grpc_routes(&state, &runtime)?, false)?;
        http.map_or(Ok(()), |listener| {
            serve(listener, http_capacity, page::routes(state.clone()).into(), true)
        })?;
        runtime.spawn(run_watchdog(state.clone()));
        Ok(Service {
            address,
            http_address,
            runtime: Some(runtime),
            state,
            token_file,
            _connection: self.connection,
        })
    }

    fn policy(&self, address: SocketAddr) -> Result<(AuthPolicy, Option<TokenFile>)> {
        if self.tokens.full.is_some() {
            return Ok((AuthPolicy::Tokens(self.tokens.clone()), None));
        }
        // A client's certificate has been checked before its first request.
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

    /// Those of the gRPC port and of the HTTP port.
    fn capacities(&self) -> Result<[Capacity; 2]> {
        let (wanted, ports) = (self.limits.connections, 1 + usize::from(self.http.is_some()));
        let available =
            fd_limit::available(ports * (wanted + MAX_REFUSED)).saturating_sub(ports * MAX_REFUSED);
        let for_http = if ports == 1 {
            0
        } else {
            available.saturating_sub(wanted).max(available.div_ceil(HTTP_SHARE))
        };
        if available <= for_http {
            return Err(cannot_start("the process may open too few files; raise `ulimit -n`"));
        }
        Ok([available - for_http, for_http].map(|available| {
            let (connections, advice) = match available.cmp(&wanted) {
                Ordering::Less => (available, "it has file descriptors for; raise its `ulimit -n`"),
                Ordering::Equal | Ordering::Greater => (wanted, "its limit allows; raise that"),
            };
            Capacity {
                connections,
                refusal: format!(
                    "the server has {connections} connections, which is all that {advice}"
                )
                .into(),
            }
        }))
    }

    fn check(&self) -> Result<()> {
        let ServiceLimits { request_bytes, upload_bytes, connections, patience } = self.limits;
        let problem = match &self.tokens {
            Tokens { full: None, read_only: Some(_) } => {
                "a read-only token needs a full one too, or anyone could write"
            }
            Tokens { full: Some(full), read_only: Some(other) }
                if full.matches(other.reveal().as_bytes()) =>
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
}

/// Health and reflection need no token: they tell nothing of the model.
fn grpc_routes(state: &Arc<ServiceState>, runtime: &Runtime) -> Result<Routes> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let watched = state.clone();
    runtime.spawn(async move {
        reporter.set_serving::<GrpcService>().await;
        while !watched.has_stopped() {
            tokio::time::sleep(TICK).await;
        }
        // The empty name stands for the whole server.
        for service in ["", framing::SERVICE] {
            reporter.set_service_status(service, ServingStatus::NotServing).await;
        }
    });
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
    };
    Ok(Routes::new(GrpcService(state.clone()))
        .add_service(health)
        .add_service(reflection().build_v1().map_err(cannot_start)?)
        .add_service(reflection().build_v1alpha().map_err(cannot_start)?))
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
