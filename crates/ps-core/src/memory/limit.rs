//! Counts the bytes that tables and requests take, so that a limit refuses a call before the system kills us.
//!
//! Tables may take the whole limit. Requests may take what the tables leave, and some headroom beyond the
//! limit, so that a full server can still be read and have rows deleted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::base::{Error, Result};

const LEAST_HEADROOM_BYTES: u64 = 32 << 20;

/// The memory limit of one server.
#[derive(Debug)]
pub struct Memory {
    limit: AtomicU64,
    /// Shards add only what a reservation covers.
    tables: AtomicU64,
    /// What admitted changes may add to the tables. Their requests count it too, for as long as they last.
    growth: AtomicU64,
    requests: AtomicU64,
    /// How many requests are waiting for room.
    waiting: AtomicU64,
}

#[derive(Clone, Copy, Debug)]
enum Account {
    Tables,
    Growth,
    Requests,
    Waiting,
}

impl Memory {
    /// Larger requests leave a quarter of the headroom to the others.
    pub const SMALL_REQUEST_BYTES: u64 = 1 << 20;

    /// With nothing counted yet.
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self {
            limit: limit.into(),
            tables: 0.into(),
            growth: 0.into(),
            requests: 0.into(),
            waiting: 0.into(),
        })
    }

    /// Changes the limit. What is counted already stays, even beyond it. Returns the earlier limit.
    pub fn set_limit(&self, limit: u64) -> u64 {
        self.limit.swap(limit, SeqCst)
    }

    /// What requests may take beyond the limit.
    pub fn headroom(&self) -> u64 {
        LEAST_HEADROOM_BYTES.max(self.limit.load(SeqCst) / 8)
    }

    /// What tables and requests may take together.
    pub fn total(&self) -> u64 {
        self.limit.load(SeqCst).saturating_add(self.headroom())
    }

    /// What all requests together may take beside today's tables.
    pub fn request_room(&self) -> u64 {
        self.limit.load(SeqCst).saturating_sub(self.table_bytes()).saturating_add(self.headroom())
    }

    /// Fails if a request of `bytes` would not fit even if no other were in progress.
    pub fn check_request(&self, bytes: u64) -> Result<()> {
        if bytes <= self.room_for(bytes) { Ok(()) } else { Err(self.refusal(bytes)) }
    }

    /// Counts `bytes` for a request, if there is room now.
    pub fn reserve_request(self: &Arc<Self>, bytes: u64) -> Result<Reservation> {
        let room = self.room_for(bytes);
        let add = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= room || bytes == 0);
        self.requests.try_update(SeqCst, SeqCst, add).map_err(|_| self.refusal(bytes))?;
        Ok(Reservation(Some((self.clone(), Account::Requests, bytes))))
    }

    /// Counts `bytes` that a request has already, whether or not there is room.
    pub fn count_request(self: &Arc<Self>, bytes: u64) -> Reservation {
        self.add(Account::Requests, bytes)
    }

    /// Says, for as long as the result lives, that a request is waiting for room.
    pub fn start_waiting(self: &Arc<Self>) -> Reservation {
        self.add(Account::Waiting, 1)
    }

    /// Whether any request is waiting for room, so that stalled transfers should give theirs up.
    pub fn is_wanted(&self) -> bool {
        self.waiting.load(SeqCst) > 0
    }

    /// Whether tables, what has been reserved for them, and requests are together beyond the total.
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.table_bytes() + self.growth.load(SeqCst) + self.requests.load(SeqCst) > self.total()
    }

    pub(crate) fn table_bytes(&self) -> u64 {
        self.tables.load(SeqCst)
    }

    /// Only the sequencer reserves for tables, so nothing can slip in between the check and the count.
    pub(crate) fn reserve_tables(self: &Arc<Self>, bytes: u64) -> Result<Reservation> {
        let (used, limit) =
            (self.growth.load(SeqCst) + self.table_bytes(), self.limit.load(SeqCst));
        if bytes > limit.saturating_sub(used) {
            return Err(Error::OutOfMemory { needed: bytes, used, limit });
        }
        Ok(if bytes == 0 { Reservation(None) } else { self.add(Account::Growth, bytes) })
    }

    /// The same for copies of tables, which no request has counted.
    pub(crate) fn reserve_copies(self: &Arc<Self>, bytes: u64) -> Result<Reservation> {
        let _beside_the_requests = self.reserve_request(bytes)?;
        self.reserve_tables(bytes)
    }

    /// Counts `bytes` as the tables' for as long as the result lives, whether or not there is room.
    pub(crate) fn count_copies(self: &Arc<Self>, bytes: u64) -> Reservation {
        self.add(Account::Tables, bytes)
    }

    pub(crate) fn count_tables(&self, added: u64, removed: u64) {
        self.tables.fetch_add(added.wrapping_sub(removed), SeqCst);
    }

    fn room_for(&self, bytes: u64) -> u64 {
        self.request_room()
            - if bytes > Self::SMALL_REQUEST_BYTES { self.headroom() / 4 } else { 0 }
    }

    fn refusal(&self, needed: u64) -> Error {
        let used = self.table_bytes() + self.requests.load(SeqCst);
        Error::OutOfMemory { needed, used, limit: self.limit.load(SeqCst) }
    }

    fn add(self: &Arc<Self>, account: Account, amount: u64) -> Reservation {
        self.counter(account).fetch_add(amount, SeqCst);
        Reservation(Some((self.clone(), account, amount)))
    }

    fn counter(&self, account: Account) -> &AtomicU64 {
        match account {
            Account::Tables => &self.tables,
            Account::Growth => &self.growth,
            Account::Requests => &self.requests,
            Account::Waiting => &self.waiting,
        }
    }
}

/// Room in a [`Memory`], which is given back when this is dropped.
#[derive(Debug, Default)]
#[must_use]
pub struct Reservation(Option<(Arc<Memory>, Account, u64)>);

impl Reservation {
    /// Counts the room as the tables', for good.
    pub(crate) fn commit(self) {
        if let Some((memory, _, bytes)) = &self.0 {
            memory.count_tables(*bytes, 0);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some((memory, account, amount)) = &self.0 {
            memory.counter(*account).fetch_sub(*amount, SeqCst);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn requests_share_what_the_tables_leave_and_small_ones_outlast_large_ones() {
        let memory = Memory::new(800 * MIB);
        memory.reserve_tables(700 * MIB).unwrap().commit();
        assert!(
            memory.check_request(175 * MIB).is_ok() && memory.check_request(176 * MIB).is_err()
        );

        let large = memory.reserve_request(175 * MIB).unwrap();
        assert!(memory.reserve_request(2 * MIB).is_err() && memory.reserve_request(MIB).is_ok());
        drop(large);
        assert!(memory.reserve_request(175 * MIB).is_ok());
    }
}
