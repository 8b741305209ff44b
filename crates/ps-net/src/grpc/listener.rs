//! Accepts the connections that there is room for, and a few more to tell them that there is none.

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

/// The connections of each port that are being told that there is no room. Further ones wait in the backlog.
pub(crate) const MAX_REFUSED: usize = 16;
const BACKLOG: i32 = 4096;
/// The system ends a connection whose host is gone, and unlike a ping cannot mistake a slow link for that.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(20)).with_interval(Duration::from_secs(2));

/// How many connections a port takes, and what further ones are told.
#[derive(Clone, Debug)]
pub(crate) struct Capacity {
    pub(crate) connections: usize,
    pub(crate) refusal: Arc<str>,
}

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

/// Call it within the runtime.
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
        tokio::spawn(async move {
            let stream: Accepted = match tls {
                None => Box::pin(socket),
                Some(tls) => Box::pin(tls.accept(socket).await.ok()?),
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
