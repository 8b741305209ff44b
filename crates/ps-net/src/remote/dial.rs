//! Opens a stream to the server, and notices if that has been restarted.

use std::future::poll_fn;
use std::net::ToSocketAddrs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use ps_core::{Error, Result};
use tokio::sync::mpsc;
use tonic::codegen::Service;
use tonic::codegen::http::{HeaderValue, Request};
use tonic::transport::{ClientTlsConfig, Endpoint};
use tonic::{Code, Status};

use super::RemoteBuilder;
use crate::wire::framing::{self, CONTENT_TYPE, Frames, PATH};
use crate::wire::payload::Packer;
use crate::wire::proto::{self, ClientFrame, Hello, ServerFrame};
use crate::wire::{FRAME_BYTES, WINDOW_BYTES, with_causes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A link on which a ping has no answer for this long is broken.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// The statistics of a server with many tables and workers.
const MAX_ANSWER_HEAD_BYTES: usize = 256 << 20;

/// It holds only calls that have room in their [`Calls`](super::calls::Calls).
pub(super) type Sender = mpsc::UnboundedSender<(proto::Call, Packer)>;

pub(super) struct Link {
    pub(super) sender: Sender,
    pub(super) answers: Frames<ServerFrame>,
}

#[derive(Debug)]
pub(super) struct Dialler {
    settings: RemoteBuilder,
    target: Mutex<Target>,
    authorization: Option<HeaderValue>,
    hello: Mutex<Option<Hello>>,
    restarts: AtomicU64,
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
            let tls = identity.into_iter().fold(tls, |tls, identity| tls.identity(identity.0));
            endpoint = endpoint.tls_config(tls).map_err(|error| {
                Error::invalid(format!(
                    "the TLS certificates or the key cannot be used: {}",
                    with_causes(&error)
                ))
            })?;
        } else if identity.is_some() || server_name.is_some() {
            return Err(Error::invalid("a client certificate or a server's name needs TLS"));
        } else if token.is_some() && !is_insecure && !is_local() {
            return Err(Error::invalid(format!(
                "the token would travel to {address} unencrypted; use TLS, or declare the connection insecure"
            )));
        }
        let endpoint = endpoint
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .http2_keep_alive_interval(KEEPALIVE / 2)
            .keep_alive_timeout(KEEPALIVE);
        Ok(Self { address, endpoint })
    }
}

impl Dialler {
    pub(super) fn new(settings: RemoteBuilder) -> Result<Self> {
        let authorization = settings.token.as_ref().map(|token| {
            let mut value: HeaderValue =
                format!("Bearer {}", token.reveal()).parse().expect("a token is printable");
            value.set_sensitive(true);
            value
        });
        let target = Target::new(settings.clone())?.into();
        Ok(Self { settings, target, authorization, hello: Mutex::default(), restarts: 0.into() })
    }

    pub(super) fn address(&self) -> String {
        self.target.lock().address.clone()
    }

    pub(super) fn redirect(&self, address: String) -> Result<()> {
        *self.target.lock() = Target::new(RemoteBuilder { address, ..self.settings.clone() })?;
        Ok(())
    }

    pub(super) fn restarts(&self) -> u64 {
        self.restarts.load(Relaxed)
    }

    /// The server's limit, as of the latest link.
    pub(super) fn request_bytes(&self) -> u64 {
        self.hello.lock().map_or(u64::MAX, |hello| hello.max_request_bytes)
    }

    pub(super) async fn dial(&self) -> Result<Link> {
        let (link, hello) = match tokio::time::timeout(CONNECT_TIMEOUT, self.open()).await {
            Ok(Ok(opened)) => opened,
            Ok(Err(status)) if status.code() == Code::Unauthenticated => {
                return Err(Error::Denied {
                    address: self.address(),
                    cause: status.message().into(),
                });
            }
            Ok(Err(status)) => return Err(self.unreachable(self.with_hint(cause(&status)))),
            Err(_) => return Err(self.unreachable("it did not answer within 5 s".into())),
        };
        if self.hello.lock().replace(hello).is_some_and(|earlier| earlier.epoch != hello.epoch) {
            self.restarts.fetch_add(1, Relaxed);
            tracing::warn!(
                "the server at {} has been restarted; unless it has a journal, it has lost what came after its last checkpoint",
                self.address()
            );
        }
        Ok(link)
    }

    async fn open(&self) -> Result<(Link, Hello), Status> {
        let unavailable = |error: tonic::transport::Error| Status::unavailable(with_causes(&error));
        let endpoint = self.target.lock().endpoint.clone();
        let mut channel = endpoint.connect().await.map_err(unavailable)?;
        let (sender, mut calls): (Sender, _) = mpsc::unbounded_channel();
        let pieces =
            stream::poll_fn(move |context| calls.poll_recv(context)).flat_map(|(head, payload)| {
                stream::iter(framing::pieces(
                    ClientFrame { call: Some(head), ..ClientFrame::default() },
                    payload,
                ))
            });
        let mut request =
            Request::post(PATH).header("content-type", CONTENT_TYPE).header("te", "trailers");
        if let Some(value) = &self.authorization {
            request = request.header("authorization", value);
        }
        let request = request.body(framing::request_body(pieces)).expect("its headers are valid");
        poll_fn(|context| channel.poll_ready(context)).await.map_err(unavailable)?;
        let (head, body) = channel.call(request).await.map_err(unavailable)?.into_parts();
        framing::check_status(&head.headers)?;
        let mut answers = Frames::<ServerFrame>::new(body, MAX_ANSWER_HEAD_BYTES);
        let hello = if head.status.is_success() {
            answers.next().await?.and_then(|frame| frame.hello)
        } else {
            None
        };
        Ok((
            Link { sender, answers },
            hello.ok_or_else(|| Status::unavailable("it is not a paramserve server"))?,
        ))
    }

    /// A mismatch in TLS shows only as bytes that make no sense, or as a closed connection.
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

pub(super) fn cause(status: &Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().into(), with_causes)
}
