//! A ring of slots in shared memory for each direction of a link.
//!
//! Each end counts slots by itself, so the memory holds nothing but payload. A receiver grants the sender one slot with
//! each byte that it writes to a Unix socket. A faulty peer can therefore garble only what it sends or receives itself.
//! `cargo bench --bench wire` shows the gain over TCP.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{ptr, slice};

use bytes::Bytes;
use memmap2::{Advice, MmapRaw};
use rustix::net::{SendFlags, send};
use socket2::SockRef;
use tokio::net::UnixStream;
use tokio::sync::OwnedSemaphorePermit;

use super::{RING_BYTES, SLOT_BYTES, SLOTS};
use crate::transport::Traffic;

/// An end of a link. Each writes to its own half of the memory.
#[derive(Clone, Copy, Debug)]
pub(super) enum End {
    Client,
    Server,
}

#[derive(Debug)]
pub(crate) struct Ring {
    memory: MmapRaw,
    socket: UnixStream,
    end: End,
    /// The number of slots sent so far.
    sent: AtomicUsize,
    /// The number of slots received so far.
    received: AtomicUsize,
    /// Counts the ring's bytes too, since a link that moves few bytes is taken to have stalled.
    traffic: Arc<Traffic>,
    _permit: Option<OwnedSemaphorePermit>,
}

/// A received slot, which is granted to the sender again when this is dropped.
struct Received {
    ring: Arc<Ring>,
    offset: usize,
    len: usize,
}

impl Ring {
    /// Maps `file`, which must be sealed against shrinking, and grants the peer all of its slots.
    pub(super) fn new(
        file: &File,
        socket: OwnedFd,
        end: End,
        traffic: Arc<Traffic>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> io::Result<Self> {
        let memory = MmapRaw::map_raw(file)?;
        if memory.len() != RING_BYTES {
            return Err(io::Error::other("the shared memory has another size"));
        }
        // A data loader's processes should not keep the memory alive.
        memory.advise(Advice::DontFork)?;
        let (socket, [sent, received]) =
            (UnixStream::from_std(socket.into())?, [0, 0].map(Into::into));
        let ring = Self { memory, socket, end, sent, received, traffic, _permit: permit };
        ring.grant(SLOTS);
        Ok(ring)
    }

    /// Waits for a slot, has `fill` append bytes to it, and returns their number. Each append returns the room that is
    /// left. Returns `None` if either end has closed the ring.
    pub(super) async fn send(
        &self,
        fill: impl FnOnce(&mut dyn FnMut(&[u8]) -> usize),
    ) -> Option<usize> {
        self.wait_for_grant().await?;
        let (offset, mut len) = (offset(self.end, &self.sent), 0);
        fill(&mut |bytes| {
            assert!(bytes.len() <= SLOT_BYTES - len, "the bytes fit the slot");
            // SAFETY: the target lies within the slot, and so within the mapping, whose file cannot shrink. No
            // reference of this process points into the half that it writes.
            unsafe {
                let target = self.memory.as_mut_ptr().add(offset + len);
                ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len());
            }
            len += bytes.len();
            SLOT_BYTES - len
        });
        self.traffic.count_written(len);
        Some(len)
    }

    /// The first `len` bytes of the peer's next slot, or `None` if a slot has fewer. The peer can change the bytes at
    /// any time, so they must only be copied.
    pub(super) fn receive(self: &Arc<Self>, len: usize) -> Option<Bytes> {
        let peer = match self.end {
            End::Client => End::Server,
            End::Server => End::Client,
        };
        (len <= SLOT_BYTES).then(|| {
            self.traffic.count_read(len);
            Bytes::from_owner(Received {
                ring: self.clone(),
                offset: offset(peer, &self.received),
                len,
            })
        })
    }

    /// Ends the wait for a slot at both ends. Slots that were sent can still be received.
    pub(super) fn close(&self) {
        let _ = SockRef::from(&self.socket).shutdown(Shutdown::Both);
    }

    async fn wait_for_grant(&self) -> Option<()> {
        loop {
            self.socket.readable().await.ok()?;
            match self.socket.try_read(&mut [0]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return (read.ok()? == 1).then_some(()),
            }
        }
    }

    /// A grant fails only if the peer is gone, or has sent far more slots than it was granted.
    fn grant(&self, slots: usize) {
        let _ = send(&self.socket, &[0; SLOTS][..slots], SendFlags::NOSIGNAL);
    }
}

/// Counts a slot of `writer`, and returns where that slot starts.
fn offset(writer: End, count: &AtomicUsize) -> usize {
    (writer as usize * SLOTS + count.fetch_add(1, SeqCst) % SLOTS) * SLOT_BYTES
}

impl AsRef<[u8]> for Received {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `receive` checked that the bytes lie within one slot of the mapping, which `ring` keeps alive. A peer
        // that follows the protocol leaves them alone until they are granted again. One that does not can change only
        // which bytes are copied out, since nothing else reads them.
        unsafe { slice::from_raw_parts(self.ring.memory.as_ptr().add(self.offset), self.len) }
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        self.ring.grant(1);
    }
}
