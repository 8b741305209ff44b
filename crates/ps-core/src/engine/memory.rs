//! Counts the bytes that tables take, so that a limit refuses a request before the system kills us.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Memory {
    limit: u64,
    /// Stored, and reserved for work in progress. Shards add only what a reservation covers.
    used: AtomicU64,
}

impl Memory {
    pub(crate) fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicU64::new(0) })
    }

    pub(crate) fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Only the sequencer reserves, so nothing can slip in between the check and the count.
    pub(crate) fn reserve(self: &Arc<Self>, bytes: u64) -> Result<Reservation> {
        if bytes == 0 {
            return Ok(Reservation::default());
        }
        let (used, limit) = (self.used(), self.limit);
        if bytes > limit.saturating_sub(used) {
            return Err(Error::OutOfMemory { needed: bytes, used, limit });
        }
        self.count(bytes, 0);
        Ok(Reservation { memory: Some(self.clone()), bytes })
    }

    pub(crate) fn count(&self, added: u64, removed: u64) {
        self.used.fetch_add(added.wrapping_sub(removed), Relaxed);
    }
}

/// Room that is given back when this is dropped.
#[derive(Debug, Default)]
#[must_use]
pub(crate) struct Reservation {
    memory: Option<Arc<Memory>>,
    bytes: u64,
}

impl Reservation {
    /// Keeps the room for good.
    pub(crate) fn commit(mut self) {
        self.memory = None;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(memory) = mem::take(&mut self.memory) {
            memory.count(0, self.bytes);
        }
    }
}
