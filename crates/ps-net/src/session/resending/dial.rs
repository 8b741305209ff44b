//! Opens a link to the server: one TCP connection, with a stream for calls and one for heartbeats.

use std::future::poll_fn;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use ps_core::limits::{MAX_STANDBYS, MAX_TIMEOUT, at_most};
use ps_core::{Error, Result};
use tokio::net::TcpStream;
use tokio::sync::{Notify, mpsc};
use tonic::codegen::Service;
use tonic::codegen::http::{HeaderValue, Request};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status};

use super::RemoteBuilder;
use super::outgoing::Outgoing;
use crate::codec::call::is_urgent;
use crate::codec::proto::{Hello, ServerFrame};
use crate::codec::{
    CONTENT_TYPE, FRAME_BYTES, Frames, LEADER, PATH, PULSES, WINDOW_BYTES, framing, with_causes,
};
use crate::local::{Incoming, OFFER, Offer, Route};
use crate::transport::{Socket, Token, Traffic, token_file, unusable_tls};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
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
    pub(super) address: String,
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
    /// One server, or a primary and its standbys.
    targets: Mutex<Vec<Target>>,
    pub(super) is_redirected: Notify,
    request_bytes: AtomicU64,
    term: AtomicU64,
}

#[derive(Clone, Debug)]
pub(super) struct Target {
    pub(super) address: String,
    endpoint: Endpoint,
}

impl Target {
    /// The servers of `addresses`, which `|` separates.
    fn all(settings: &RemoteBuilder, addresses: &str) -> Result<Vec<Self>> {
        at_most("addresses of one server", addresses.split('|').count(), MAX_STANDBYS + 1)?;
        let target = |address: &str| {
            Self::new(RemoteBuilder { address: address.trim().into(), ..settings.clone() })
        };
        addresses.split('|').map(target).collect()
    }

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
            endpoint = endpoint
                .tls_config(identity.iter().fold(tls, |tls, own| tls.identity(own.into())))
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
        let targets = Target::all(&settings, &settings.address)?.into();
        Ok(Self {
            settings,
            targets,
            is_redirected: Notify::new(),
            request_bytes: u64::MAX.into(),
            term: 0.into(),
        })
    }

    /// The server's address, or the addresses of all that may lead.
    pub(super) fn address(&self) -> String {
        self.targets.lock().iter().map(|target| &*target.address).collect::<Vec<_>>().join("|")
    }

    pub(super) fn targets(&self) -> Vec<Target> {
        self.targets.lock().clone()
    }

    /// Whether there are several servers, of which one leads.
    pub(super) fn has_choice(&self) -> bool {
        self.targets.lock().len() > 1
    }

    pub(super) fn redirect(&self, address: &str) -> Result<()> {
        if address != self.address() {
            *self.targets.lock() = Target::all(&self.settings, address)?;
            self.is_redirected.notify_waiters();
        }
        Ok(())
    }

    /// The server's limit on the size of a request, as announced on the latest link.
    pub(super) fn request_bytes(&self) -> u64 {
        self.request_bytes.load(Relaxed)
    }

    /// The latest term that any of the servers has shown.
    pub(super) fn term(&self) -> u64 {
        self.term.load(Relaxed)
    }

    pub(super) fn observe_term(&self, term: u64) {
        self.term.fetch_max(term, Relaxed);
    }

    /// Makes one attempt to open a link, within [`CONNECT_TIMEOUT`].
    pub(super) async fn dial(&self) -> Result<Link> {
        let targets = self.targets();
        let [target] = &targets[..] else { return self.find_leader(&targets).await };
        let opening = async {
            let wire = self.open_wire(target).await?;
            let (calls, heartbeats) =
                tokio::try_join!(wire.open_calls(self), wire.open(Purpose::Heartbeats(None)))?;
            Ok(self.link(wire, calls, heartbeats))
        };
        self.attempt(target, opening).await
    }

    /// Connects to `target`, waits until that leads in at least the `wanted` term, and opens a link. Tells `is_waiting` why the
    /// server will not do yet.
    pub(super) async fn dial_leader(
        &self,
        target: &Target,
        wanted: impl Fn() -> u64,
        is_waiting: impl Fn(String),
    ) -> Result<Link> {
        let (wire, mut term) = (self.attempt(target, self.open_wire(target)).await?, None);
        let heartbeats = loop {
            let stream = self.attempt(target, wire.open(Purpose::Heartbeats(term))).await?;
            self.observe_term(stream.hello.term);
            let least = *term.insert(wanted());
            match stream.hello {
                Hello { follows: true, .. } => is_waiting("is not the primary".into()),
                Hello { term, .. } if term < least => {
                    is_waiting(format!("is in term {term}, and term {least} has begun"))
                }
                _ => break stream,
            }
        };
        let calls = self.attempt(target, wire.open_calls(self)).await?;
        Ok(self.link(wire, calls, heartbeats))
    }

    /// Runs one step of opening a link to `target`, within [`CONNECT_TIMEOUT`].
    async fn attempt<T>(
        &self,
        target: &Target,
        step: impl Future<Output = Result<T, Status>>,
    ) -> Result<T> {
        let address = target.address.clone();
        let cause = match tokio::time::timeout(CONNECT_TIMEOUT, step).await {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(status)) if status.code() == Code::Unauthenticated => {
                return Err(Error::Denied { address, cause: status.message().into() });
            }
            Ok(Err(status)) => self.with_hint(cause(&status)),
            Err(_) => "it did not answer within 5 s".into(),
        };
        Err(Error::Unreachable { address, cause })
    }

    async fn open_wire(&self, Target { address, endpoint }: &Target) -> Result<Wire, Status> {
        let stream = TcpStream::connect(address)
            .await
            .map_err(|error| Status::unavailable(error.to_string()))?;
        let local = stream.peer_addr().ok().filter(|peer| peer.ip().to_canonical().is_loopback());
        let token = self.settings.token.clone().or_else(|| token_file::read(local?));
        let ends = stream.local_addr().and_then(|own| Ok([own, stream.peer_addr()?])).ok();
        let traffic = CutOnDrop(Some(Arc::default()));
        // Give tonic this one socket only. Its own reconnection could reach a restarted server unnoticed.
        let mut socket = Some(TokioIo::new(Socket::new(stream, traffic.get(), ())));
        let connector = tower::service_fn(move |_| {
            std::future::ready(socket.take().ok_or("the connection was closed"))
        });
        let channel = endpoint
            .connect_with_connector(connector)
            .await
            .map_err(|error| unavailable(&error))?;
        Ok(Wire { address: address.clone(), channel, token, ends, traffic })
    }

    fn link(&self, mut wire: Wire, calls: Stream, heartbeats: Stream) -> Link {
        self.request_bytes.store(calls.hello.max_request_bytes, Relaxed);
        self.observe_term(calls.hello.term);
        let senders = Senders {
            calls: calls.sender,
            heartbeats: heartbeats.sender,
            traffic: wire.traffic.0.take().expect("it is taken once"),
            route: calls.answers.route.clone(),
        };
        Link {
            senders,
            answers: [calls.answers, heartbeats.answers],
            hello: calls.hello,
            address: wire.address,
        }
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
}

/// A connection whose streams are being opened.
struct Wire {
    address: String,
    channel: Channel,
    token: Option<Token>,
    /// The addresses of this end and of the server's.
    ends: Option<[SocketAddr; 2]>,
    traffic: CutOnDrop,
}

/// Closes a connection that never becomes a link.
struct CutOnDrop(Option<Arc<Traffic>>);

impl CutOnDrop {
    fn get(&self) -> Arc<Traffic> {
        self.0.clone().expect("it is not a link yet")
    }
}

impl Drop for CutOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(|traffic| traffic.cut());
    }
}

struct Stream {
    sender: Sender,
    answers: Incoming<ServerFrame>,
    hello: Hello,
}

enum Purpose {
    /// With the offer to share memory, if the server may be on this host.
    Calls(Option<Offer>, Arc<Traffic>),
    /// With the term in which the server should lead before it answers.
    Heartbeats(Option<u64>),
}

impl Wire {
    async fn open_calls(&self, dialler: &Dialler) -> Result<Stream, Status> {
        let offer = self.ends.filter(|_| dialler.settings.may_share_memory).and_then(Offer::new);
        self.open(Purpose::Calls(offer, self.traffic.get())).await
    }

    async fn open(&self, purpose: Purpose) -> Result<Stream, Status> {
        open_stream(self.channel.clone(), self.token.as_ref(), purpose).await
    }
}

/// Opens one `Exchange` stream, and waits for the server's `Hello`.
async fn open_stream(
    mut channel: Channel,
    token: Option<&Token>,
    purpose: Purpose,
) -> Result<Stream, Status> {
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
        Purpose::Heartbeats(None) => request = request.header(PULSES, "1"),
        Purpose::Heartbeats(Some(term)) => {
            request = request.header(PULSES, "1").header(LEADER, *term)
        }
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
        Purpose::Heartbeats(_) => Route::default(),
    });
    Ok(Stream { sender, answers: Incoming { frames: answers, route: route.clone() }, hello })
}

fn unavailable(error: &tonic::transport::Error) -> Status {
    Status::unavailable(with_causes(error))
}

pub(super) fn cause(status: &Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().into(), with_causes)
}
