//! Accepts the connections that there is room for, and a few more to tell them that there is none.

use std::io::{self, IoSlice};
use std::net::ToSocketAddrs;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{Stream, stream};
use ps_core::{Error, Result};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::Connected;

use crate::session::admission::{Peer, ServiceState};
use crate::transport::Socket;

/// The connections of each port that are being told that there is no room. Further ones wait in the backlog.
pub(crate) const MOST_REFUSED: usize = 16;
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
    let [places, spare_places] =
        [capacity.connections, MOST_REFUSED].map(|count| Arc::new(Semaphore::new(count)));
    loop {
        let spare_place = spare_places.clone().acquire_owned().await.expect("it is never closed");
        let (stream, address, server) = match listener
            .accept()
            .await
            .and_then(|(stream, address)| Ok((stream.local_addr()?, stream, address)))
        {
            Ok((server, stream, address)) => (stream, address, server),
            Err(error) => {
                // Most likely another part of the process has taken the last file descriptors.
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let place = places.clone().try_acquire_owned().ok();
        let refusal = place.is_none().then(|| capacity.refusal.clone());
        if let Some(refusal) = &refusal {
            tracing::warn!("turned {address} away: {refusal}");
        }
        let (peer, place) =
            (Arc::new(Peer::new(address, server, refusal)), place.unwrap_or(spare_place));
        service.watch.add(&peer);
        let _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
        let (socket, tls, sender) =
            (Socket::new(stream, peer.traffic.clone()), tls.clone(), sender.clone());
        tokio::spawn(async move {
            let stream: Pin<Box<dyn Duplex>> = match tls {
                None => Box::pin(socket),
                Some(tls) => Box::pin(tls.accept(socket).await.ok()?),
            };
            sender.send(Accepted { stream, peer, _place: place }).await.ok()
        });
    }
}

trait Duplex: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

/// A connection that is ready for HTTP.
pub(crate) struct Accepted {
    stream: Pin<Box<dyn Duplex>>,
    peer: Arc<Peer>,
    _place: OwnedSemaphorePermit,
}

impl Connected for Accepted {
    type ConnectInfo = Arc<Peer>;

    fn connect_info(&self) -> Arc<Peer> {
        self.peer.clone()
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_read(context, out)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_shutdown(context)
    }
}
