//! Wraps a TCP stream so that other tasks can watch its progress and close it.
//!
//! On a slow link, HTTP/2's pings and frames queue behind megabytes in the kernel's buffers. Only the count of bytes
//! moved shows that the other side is alive.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// The byte counters of one [`Socket`], and the switch that closes the socket.
#[derive(Debug, Default)]
pub(crate) struct Traffic {
    read: AtomicU64,
    written: AtomicU64,
    is_cut: AtomicBool,
    /// Wakes the task that uses the socket when the socket is cut.
    waker: AtomicWaker,
}

impl Traffic {
    pub(crate) fn bytes_read(&self) -> u64 {
        self.read.load(SeqCst)
    }

    pub(crate) fn bytes_written(&self) -> u64 {
        self.written.load(SeqCst)
    }

    pub(crate) fn count_read(&self, bytes: usize) {
        self.read.fetch_add(bytes as u64, SeqCst);
    }

    pub(crate) fn count_written(&self, bytes: usize) {
        self.written.fetch_add(bytes as u64, SeqCst);
    }

    /// Makes the socket's next read or write fail, and discards its unsent bytes.
    pub(crate) fn cut(&self) {
        self.is_cut.store(true, SeqCst);
        self.waker.wake();
    }
}

#[derive(Debug)]
pub(crate) struct Socket<T> {
    stream: TcpStream,
    traffic: Arc<Traffic>,
    /// Whatever the socket's owner needs to keep for as long as the connection is open.
    pub(crate) attachment: T,
}

impl<T> Socket<T> {
    pub(crate) fn new(stream: TcpStream, traffic: Arc<Traffic>, attachment: T) -> Self {
        let _ = stream.set_nodelay(true);
        Self { stream, traffic, attachment }
    }

    fn stream(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        self.traffic.waker.register(context.waker());
        if self.traffic.is_cut.load(SeqCst) {
            let _ = SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(Pin::new(&mut self.stream))
    }

    fn count_written(&self, bytes: usize) -> usize {
        self.traffic.count_written(bytes);
        bytes
    }
}

impl<T: Unpin> AsyncRead for Socket<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = out.filled().len();
        ready!(self.stream(context)?.poll_read(context, out))?;
        self.traffic.count_read(out.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl<T: Unpin> AsyncWrite for Socket<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream(context)?.poll_write(context, bytes).map_ok(|bytes| self.count_written(bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream(context)?
            .poll_write_vectored(context, slices)
            .map_ok(|bytes| self.count_written(bytes))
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
