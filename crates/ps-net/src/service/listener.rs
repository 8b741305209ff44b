//! Accepts connections up to a limit, and closes those that never show a right to be there.

use std::io::{self, IoSlice};
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::http::Extensions;
use futures_util::{Stream, stream};
use ps_core::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Sleep, sleep};
use tonic::transport::server::{Connected, TlsConnectInfo};

use super::ServiceLimits;

pub(super) fn bind(address: &str, may_be_public: bool) -> Result<std::net::TcpListener> {
    let failed = |error| Error::invalid(format!("cannot listen on {address}: {error}"));
    let candidates: Vec<_> = address.to_socket_addrs().map_err(failed)?.collect();
    if !may_be_public
        && !candidates.iter().all(|candidate| candidate.ip().to_canonical().is_loopback())
    {
        return Err(Error::invalid(format!(
            "other hosts can reach {address}, so it needs both a token and TLS, or to be declared insecure"
        )));
    }
    std::net::TcpListener::bind(&candidates[..]).map_err(failed)
}

pub(super) fn incoming(
    listener: std::net::TcpListener,
    limits: ServiceLimits,
) -> io::Result<impl Stream<Item = io::Result<Socket>>> {
    listener.set_nonblocking(true)?;
    let state = (TcpListener::from_std(listener)?, Arc::new(Semaphore::new(limits.connections)));
    Ok(stream::unfold(state, move |(listener, places)| async move {
        loop {
            match (listener.accept().await, places.clone().try_acquire_owned()) {
                (Ok((stream, address)), Ok(place)) => {
                    let _ = stream.set_nodelay(true);
                    let (peer, probation) = (
                        Peer { address, is_trusted: Arc::default() },
                        Box::pin(sleep(limits.patience)),
                    );
                    return Some((
                        Ok(Socket { stream, peer, probation, _place: place }),
                        (listener, places),
                    ));
                }
                (Ok((_, address)), Err(_)) => tracing::warn!(
                    "turned {address} away: there are {} connections",
                    limits.connections
                ),
                (Err(error), _) => {
                    // Most likely the process has no file descriptor left.
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }))
}

#[derive(Clone, Debug)]
pub(super) struct Peer {
    pub(super) address: SocketAddr,
    is_trusted: Arc<AtomicBool>,
}

impl Peer {
    pub(super) fn of(request: &Extensions) -> Option<&Self> {
        request.get().or_else(|| request.get().map(TlsConnectInfo::get_ref))
    }

    pub(super) fn trust(&self) {
        self.is_trusted.store(true, Relaxed);
    }
}

pub(super) struct Socket {
    stream: TcpStream,
    peer: Peer,
    probation: Pin<Box<Sleep>>,
    _place: OwnedSemaphorePermit,
}

impl Socket {
    fn stream(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        if !self.peer.is_trusted.load(Relaxed) && self.probation.as_mut().poll(context).is_ready() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(Pin::new(&mut self.stream))
    }
}

impl Connected for Socket {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream(context)?.poll_read(context, out)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream(context)?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
