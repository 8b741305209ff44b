//! Accepts connections up to a port's limit, and a few more so that their clients can be told why they are refused.

use std::io;
use std::net::ToSocketAddrs;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use ps_core::{Error, Result};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::transport::server::Connected;

use crate::session::admission::{Peer, ServiceState};
use crate::transport::Socket;

/// How many connections over the limit a port keeps open to tell them so. Further connections wait in the backlog.
pub(crate) const MAX_REFUSED: usize = 16;
const BACKLOG: i32 = 4096;
/// TCP keepalive closes a connection whose host is gone. Unlike an HTTP/2 ping, it does not time out on a slow link.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(20)).with_interval(Duration::from_secs(2));

/// A port's limit on connections, and the message for clients beyond the limit.
#[derive(Clone, Debug)]
pub(crate) struct Capacity {
    pub(crate) connections: usize,
    pub(crate) refusal: Arc<str>,
}

/// Binds `address`, which must resolve only to loopback unless the service `may_be_public`.
pub(crate) fn bind(address: &str, may_be_public: bool) -> Result<std::net::TcpListener> {
    let failed = |error| Error::invalid(format!("cannot listen on {address}: {error}"));
    let candidates: Vec<_> = address.to_socket_addrs().map_err(failed)?.collect();
    if !may_be_public
        && !candidates.iter().all(|candidate| candidate.ip().to_canonical().is_loopback())
    {
        return Err(Error::invalid(format!(
            "other hosts can reach {address}, so it needs both a token and TLS, or to be declared insecure"
        )));
    }
    let listener = std::net::TcpListener::bind(&candidates[..]).map_err(failed)?;
    SockRef::from(&listener)
        .listen(BACKLOG)
        .and_then(|()| listener.set_nonblocking(true))
        .map_err(failed)?;
    Ok(listener)
}

/// Starts accepting on `listener`, and yields each connection after its TLS handshake. Must be called inside the tokio
/// runtime.
pub(crate) fn incoming(
    listener: std::net::TcpListener,
    capacity: Capacity,
    tls: Option<TlsAcceptor>,
    service: Arc<ServiceState>,
) -> io::Result<impl Stream<Item = io::Result<Accepted>>> {
    let (sender, mut accepted) = mpsc::channel(1);
    tokio::spawn(accept(TcpListener::from_std(listener)?, capacity, tls, service, sender));
    Ok(stream::poll_fn(move |context| accepted.poll_recv(context).map(|next| next.map(Ok))))
}

async fn accept(
    listener: TcpListener,
    capacity: Capacity,
    tls: Option<TlsAcceptor>,
    service: Arc<ServiceState>,
    sender: mpsc::Sender<Accepted>,
) {
    let [permits, refusal_permits] =
        [capacity.connections, MAX_REFUSED].map(|count| Arc::new(Semaphore::new(count)));
    loop {
        // Taken before accepting, so that a connection over the limit never exceeds the reserved descriptors.
        let refusal_permit =
            refusal_permits.clone().acquire_owned().await.expect("it is never closed");
        let with_local =
            |(stream, address): (TcpStream, _)| Ok((stream.local_addr()?, stream, address));
        let (server, stream, address) = match listener.accept().await.and_then(with_local) {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most likely another part of the process has taken the last file descriptors.
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let permit = permits.clone().try_acquire_owned().ok();
        let refusal = permit.is_none().then(|| capacity.refusal.clone());
        if let Some(refusal) = &refusal {
            tracing::warn!("turned {address} away: {refusal}");
        }
        let (peer, permit) =
            (Arc::new(Peer::new(address, server, refusal)), permit.unwrap_or(refusal_permit));
        service.watchdog.add(&peer);
        let _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
        let socket = Socket::new(stream, peer.traffic.clone(), (peer, permit));
        let (tls, sender) = (tls.clone(), sender.clone());
        // Each handshake has its own task, so that a slow client cannot delay others.
        tokio::spawn(async move {
            let stream: Accepted = match tls {
                None => Box::pin(socket),
                Some(tls) => {
                    let stream = tls.accept(socket).await.ok()?;
                    let sites = super::tls::sites(stream.get_ref().1.peer_certificates())?;
                    stream.peer().certified_sites.set(sites).ok()?;
                    Box::pin(stream)
                }
            };
            sender.send(stream).await.ok()
        });
    }
}

/// A connection that is ready for HTTP, with or without TLS.
pub(crate) type Accepted = Pin<Box<dyn PeerStream>>;

/// An accepted socket, which holds one of its port's connection permits until it closes.
type PeerSocket = Socket<(Arc<Peer>, OwnedSemaphorePermit)>;

/// A byte stream that knows its [`Peer`], which tonic then attaches to each request.
pub(crate) trait PeerStream: AsyncRead + AsyncWrite + Send {
    fn peer(&self) -> Arc<Peer>;
}

impl PeerStream for PeerSocket {
    fn peer(&self) -> Arc<Peer> {
        self.attachment.0.clone()
    }
}

impl PeerStream for TlsStream<PeerSocket> {
    fn peer(&self) -> Arc<Peer> {
        self.get_ref().0.peer()
    }
}

impl Connected for Accepted {
    type ConnectInfo = Arc<Peer>;

    fn connect_info(&self) -> Arc<Peer> {
        self.peer()
    }
}
