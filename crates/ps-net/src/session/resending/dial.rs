//! Opens a link to the server: one TCP connection, with a stream for calls and one for heartbeats.

use std::future::poll_fn;
use std::net::ToSocketAddrs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use ps_core::limits::MAX_TIMEOUT;
use ps_core::{Error, Result};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tonic::codegen::Service;
use tonic::codegen::http::{HeaderValue, Request};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status};

use super::RemoteBuilder;
use super::outgoing::Outgoing;
use crate::codec::call::is_urgent;
use crate::codec::proto::{Hello, ServerFrame};
use crate::codec::{
    CONTENT_TYPE, FRAME_BYTES, Frames, PATH, PULSES, WINDOW_BYTES, framing, with_causes,
};
use crate::local::{Incoming, OFFER, Offer, Route};
use crate::transport::{Identity, Socket, Token, Traffic, token_file, unusable_tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// On an idle link, the answers to HTTP/2 pings show that the server is alive.
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// Large enough for the statistics of a server with many tables and workers.
const MAX_ANSWER_HEAD_BYTES: usize = 256 << 20;

/// The queue of one stream. It is unbounded because [`PendingCalls`](super::calls::PendingCalls) limits the calls.
type Sender = mpsc::UnboundedSender<Weak<Outgoing>>;

/// An open connection to the server.
pub(super) struct Link {
    pub(super) senders: Senders,
    /// The frames from the stream for calls, and from the stream for heartbeats.
    pub(super) answers: [Incoming<ServerFrame>; 2],
    pub(super) hello: Hello,
}

/// The sending side of a link. Heartbeats have their own stream, so that they do not queue behind large pushes.
pub(super) struct Senders {
    calls: Sender,
    heartbeats: Sender,
    pub(super) traffic: Arc<Traffic>,
    /// The way that the payloads of calls and their answers take.
    pub(super) route: Route,
}

impl Senders {
    pub(super) fn send(&self, call: &Arc<Outgoing>) {
        let _ = if is_urgent(&call.head) { &self.heartbeats } else { &self.calls }
            .send(Arc::downgrade(call));
    }

    pub(super) fn cut(&self) {
        self.traffic.cut();
        self.route.close();
    }
}

/// Opens links with a connection's settings, to the server's current address.
#[derive(Debug)]
pub(super) struct Dialler {
    settings: RemoteBuilder,
    target: Mutex<Target>,
    request_bytes: AtomicU64,
}

#[derive(Clone, Debug)]
struct Target {
    address: String,
    endpoint: Endpoint,
}

impl Target {
    fn new(settings: RemoteBuilder) -> Result<Self> {
        let RemoteBuilder { address, token, authority, server_name, identity, is_insecure, .. } =
            settings;
        let scheme = if authority.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}")).ok();
        let endpoint = endpoint
            .filter(|endpoint| endpoint.uri().port().is_some() && !address.contains(['/', '@']));
        let mut endpoint = endpoint.ok_or_else(|| {
            Error::invalid(format!("expected a server's HOST:PORT, got {address:?}"))
        })?;
        let is_local = || {
            address
                .to_socket_addrs()
                .is_ok_and(|mut all| all.all(|one| one.ip().to_canonical().is_loopback()))
        };
        if let Some(authority) = authority {
            let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
            let tls = ClientTlsConfig::new()
                .ca_certificate(authority)
                .domain_name(server_name.as_deref().unwrap_or(host));
            let show = |tls: ClientTlsConfig, Identity { certificate, key }| {
                tls.identity(tonic::transport::Identity::from_pem(certificate, key))
            };
            endpoint = endpoint
                .tls_config(identity.into_iter().fold(tls, show))
                .map_err(|error| unusable_tls(&error))?;
        } else if identity.is_some() || server_name.is_some() {
            return Err(Error::invalid("a client certificate or a server's name needs TLS"));
        } else if token.is_some() && !is_insecure && !is_local() {
            return Err(Error::invalid(format!(
                "the token would travel to {address} unencrypted; use TLS, or declare the connection insecure"
            )));
        }
        let endpoint = endpoint
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(2 * WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            // A ping's answer may queue behind a large transfer, so pings never time out. `link` detects silence.
            .keep_alive_timeout(MAX_TIMEOUT);
        Ok(Self { address, endpoint })
    }
}

impl Dialler {
    pub(super) fn new(settings: RemoteBuilder) -> Result<Self> {
        let target = Target::new(settings.clone())?.into();
        Ok(Self { settings, target, request_bytes: u64::MAX.into() })
    }

    pub(super) fn address(&self) -> String {
        self.target.lock().address.clone()
    }

    pub(super) fn redirect(&self, address: String) -> Result<()> {
        *self.target.lock() = Target::new(RemoteBuilder { address, ..self.settings.clone() })?;
        Ok(())
    }

    /// The server's limit on the size of a request, as announced on the latest link.
    pub(super) fn request_bytes(&self) -> u64 {
        self.request_bytes.load(Relaxed)
    }

    /// Makes one attempt to open a link, within [`CONNECT_TIMEOUT`].
    pub(super) async fn dial(&self) -> Result<Link> {
        let traffic = Arc::<Traffic>::default();
        let opened = match tokio::time::timeout(CONNECT_TIMEOUT, self.open(traffic.clone())).await {
            Ok(Ok(link)) => Ok(link),
            Ok(Err(status)) if status.code() == Code::Unauthenticated => {
                Err(Error::Denied { address: self.address(), cause: status.message().into() })
            }
            Ok(Err(status)) => Err(self.unreachable(self.with_hint(cause(&status)))),
            Err(_) => Err(self.unreachable("it did not answer within 5 s".into())),
        };
        opened
            .inspect(|link| self.request_bytes.store(link.hello.max_request_bytes, Relaxed))
            .inspect_err(|_| traffic.cut())
    }

    async fn open(&self, traffic: Arc<Traffic>) -> Result<Link, Status> {
        let Target { address, endpoint } = self.target.lock().clone();
        let stream = TcpStream::connect(address)
            .await
            .map_err(|error| Status::unavailable(error.to_string()))?;
        let local = stream.peer_addr().ok().filter(|peer| peer.ip().to_canonical().is_loopback());
        let token = self.settings.token.clone().or_else(|| token_file::read(local?));
        let addresses = stream.local_addr().and_then(|own| Ok([own, stream.peer_addr()?]));
        let offer = addresses.ok().filter(|_| self.settings.may_share_memory).and_then(Offer::new);
        // Give tonic this one socket only. Its own reconnection could reach a restarted server unnoticed.
        let mut socket = Some(TokioIo::new(Socket::new(stream, traffic.clone(), ())));
        let connector = tower::service_fn(move |_| {
            std::future::ready(socket.take().ok_or("the connection was closed"))
        });
        let channel = endpoint
            .connect_with_connector(connector)
            .await
            .map_err(|error| unavailable(&error))?;
        let ((calls, answers, hello), (heartbeats, pulses, _)) = tokio::try_join!(
            open_stream(channel.clone(), token.as_ref(), Purpose::Calls(offer, traffic.clone())),
            open_stream(channel, token.as_ref(), Purpose::Heartbeats)
        )?;
        let senders = Senders { calls, heartbeats, traffic, route: answers.route.clone() };
        Ok(Link { senders, answers: [answers, pulses], hello })
    }

    /// Adds advice to `cause`, since mismatched TLS settings show only as garbled bytes or a closed connection.
    fn with_hint(&self, cause: String) -> String {
        let hint = match (&self.settings.authority, &self.settings.identity) {
            (None, _) if cause.contains("http2 error") => {
                "if the server speaks TLS, give the certificate to trust"
            }
            (Some(_), _) if cause.contains("corrupt message") => {
                "the server does not seem to speak TLS"
            }
            (Some(_), None) if cause.contains("connection closed") => {
                "the server may want a client certificate"
            }
            _ => return cause,
        };
        format!("{cause}; {hint}")
    }

    fn unreachable(&self, cause: String) -> Error {
        Error::Unreachable { address: self.address(), cause }
    }
}

enum Purpose {
    /// With the offer to share memory, if the server may be on this host.
    Calls(Option<Offer>, Arc<Traffic>),
    Heartbeats,
}

/// Opens one `Exchange` stream, and waits for the server's `Hello`.
async fn open_stream(
    mut channel: Channel,
    token: Option<&Token>,
    purpose: Purpose,
) -> Result<(Sender, Incoming<ServerFrame>, Hello), Status> {
    // The route is known from the `Hello`, before any call is queued.
    let known_route = Arc::<OnceLock<Route>>::default();
    let route = known_route.clone();
    let (sender, mut calls): (Sender, _) = mpsc::unbounded_channel();
    let pieces = stream::poll_fn(move |context| calls.poll_recv(context))
        .flat_map(move |call| Outgoing::pieces(&call, route.get_or_init(Route::default)));
    let mut request =
        Request::post(PATH).header("content-type", CONTENT_TYPE).header("te", "trailers");
    match &purpose {
        Purpose::Calls(Some(offer), _) => request = request.header(OFFER, offer.text()),
        Purpose::Calls(None, _) => {}
        Purpose::Heartbeats => request = request.header(PULSES, "1"),
    }
    if let Some(token) = token {
        let mut value: HeaderValue =
            format!("Bearer {}", token.reveal()).parse().expect("a token is printable");
        value.set_sensitive(true);
        request = request.header("authorization", value);
    }
    let request = request.body(framing::request_body(pieces)).expect("its headers are valid");
    poll_fn(|context| channel.poll_ready(context)).await.map_err(|error| unavailable(&error))?;
    let (head, body) =
        channel.call(request).await.map_err(|error| unavailable(&error))?.into_parts();
    framing::check_status(&head.headers)?;
    let mut answers = Frames::<ServerFrame>::new(body, MAX_ANSWER_HEAD_BYTES);
    let first = if head.status.is_success() { answers.next().await? } else { None };
    let hello = first.and_then(|frame| frame.hello);
    let hello = hello.ok_or_else(|| Status::unavailable("it is not a paramserve server"))?;
    let route = known_route.get_or_init(|| match purpose {
        Purpose::Calls(offer, traffic) => {
            offer.and_then(|offer| offer.accept(&hello.shared_memory_secret, traffic)).into()
        }
        Purpose::Heartbeats => Route::default(),
    });
    Ok((sender, Incoming { frames: answers, route: route.clone() }, hello))
}

fn unavailable(error: &tonic::transport::Error) -> Status {
    Status::unavailable(with_causes(error))
}

pub(super) fn cause(status: &Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().into(), with_causes)
}
