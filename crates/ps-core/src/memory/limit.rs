//! Counts the bytes that tables and requests use, so that the server refuses a call before the operating system kills
//! the process for lack of memory.
//!
//! Tables may take the whole limit. Requests may take what the tables leave, and some headroom beyond the
//! limit, so that a full server can still be read and have rows deleted.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::SpillSpace;
use crate::base::{Error, Result};

const LEAST_HEADROOM_BYTES: u64 = 32 << 20;
/// With a disk tier, requests and the service's buffers may take this much beyond the limit, however large that is.
const ALLOWANCE_BYTES: u64 = 64 << 20;

/// The memory limit of one server.
#[derive(Debug)]
pub struct Memory {
    limit: AtomicU64,
    /// The bytes that tables use. Shards add only bytes that a reservation covers.
    tables: AtomicU64,
    /// The most bytes that committed changes may add to the tables. While a change's request is in progress, `requests`
    /// counts these bytes too.
    growth: AtomicU64,
    requests: AtomicU64,
    /// How many requests are waiting for room.
    waiting: AtomicU64,
    /// The largest reservation that requests in progress share.
    shared: Mutex<Weak<Counted>>,
    tier: Option<DiskTier>,
}

/// With a disk tier, the values of rows are a cache that takes whatever memory is left, and `tables` counts the rest.
#[derive(Debug)]
struct DiskTier {
    /// The limit that the cache keeps to, even while recovery lifts the other.
    limit: u64,
    space: OnceLock<Arc<dyn SpillSpace>>,
    cache: AtomicU64,
    /// A bit for each shard whose rows the disk does not take. The cache then counts like any other memory.
    stuck_shards: AtomicU64,
}

#[derive(Clone, Copy, Debug)]
enum Account {
    Tables,
    Growth,
    Requests,
    Waiting,
}

impl Memory {
    /// Requests larger than this must leave a quarter of the headroom free for small requests.
    pub const SMALL_REQUEST_BYTES: u64 = 1 << 20;

    /// A limit of `limit` bytes, with nothing counted yet.
    pub fn new(limit: u64) -> Arc<Self> {
        Self::with_disk_tier(limit, None)
    }

    /// Like [`new`](Self::new). Rows go to disk so that memory stays within `spill_limit`, if that is given.
    pub(crate) fn with_disk_tier(limit: u64, spill_limit: Option<u64>) -> Arc<Self> {
        let tier = |limit| DiskTier {
            limit,
            space: OnceLock::new(),
            cache: 0.into(),
            stuck_shards: 0.into(),
        };
        Arc::new(Self {
            limit: limit.into(),
            tables: 0.into(),
            growth: 0.into(),
            requests: 0.into(),
            waiting: 0.into(),
            shared: Mutex::default(),
            tier: spill_limit.map(tier),
        })
    }

    /// Changes the limit, and returns the previous limit. Bytes that are already counted stay, even beyond the new
    /// limit.
    pub fn set_limit(&self, limit: u64) -> u64 {
        self.limit.swap(limit, SeqCst)
    }

    /// The bytes that requests may use beyond the limit.
    pub fn headroom(&self) -> u64 {
        headroom(self.limit.load(SeqCst))
    }

    /// The bytes that tables and requests may use together.
    pub fn total(&self) -> u64 {
        self.limit.load(SeqCst).saturating_add(self.headroom())
    }

    /// The bytes that all requests together may use, given the current size of the tables.
    pub fn request_room(&self) -> u64 {
        self.limit.load(SeqCst).saturating_sub(self.table_bytes()).saturating_add(self.headroom())
    }

    /// Fails if a request of `bytes` would not fit even if no other request were in progress.
    pub fn check_request(&self, bytes: u64) -> Result<()> {
        if bytes <= self.room_for(bytes) { Ok(()) } else { Err(self.refusal(bytes)) }
    }

    /// Reserves `bytes` for a request, or fails if there is no room now.
    pub fn reserve_request(self: &Arc<Self>, bytes: u64) -> Result<Reservation> {
        let room = self.room_for(bytes);
        let add = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= room || bytes == 0);
        self.requests.try_update(SeqCst, SeqCst, add).map_err(|_| self.refusal(bytes))?;
        Ok(self.reservation(Account::Requests, bytes))
    }

    /// Like [`reserve_request`](Self::reserve_request), with `shared` more bytes that all requests in progress count once.
    pub fn reserve_sharing(self: &Arc<Self>, bytes: u64, shared: u64) -> Result<Reservation> {
        let mut reservation = self.reserve_request(bytes)?;
        if shared > 0 {
            let mut largest = self.shared.lock();
            reservation.shared = match largest.upgrade().filter(|held| held.amount >= shared) {
                Some(held) => Some(held),
                None => self.reserve_request(shared)?.own.map(Arc::new),
            };
            *largest = reservation.shared.as_ref().map(Arc::downgrade).unwrap_or_default();
        }
        Ok(reservation)
    }

    /// Counts `bytes` that a request has already allocated, whether or not there is room.
    pub fn count_request(self: &Arc<Self>, bytes: u64) -> Reservation {
        self.add(Account::Requests, bytes)
    }

    /// Marks a request as waiting for room, until the result is dropped.
    pub fn start_waiting(self: &Arc<Self>) -> Reservation {
        self.add(Account::Waiting, 1)
    }

    /// Whether any request is waiting for room, so that stalled transfers should release their memory.
    pub fn is_wanted(&self) -> bool {
        self.waiting.load(SeqCst) > 0
    }

    /// Fails if the tables exceed the limit, which records from a log can make them do.
    pub fn check_tables(&self) -> Result<()> {
        let (used, limit) = (self.table_bytes(), self.limit.load(SeqCst));
        if used <= limit { Ok(()) } else { Err(Error::OutOfMemory { needed: 0, used, limit }) }
    }

    /// Whether tables, their reserved growth and requests together exceed the [total](Self::total).
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.table_bytes() + self.growth.load(SeqCst) + self.requests.load(SeqCst) > self.total()
    }

    /// Gives a server with a [disk tier](crate::advanced::Config::spill_limit) its disk, before any table is loaded.
    pub fn spill_to(&self, space: Arc<dyn SpillSpace>) {
        if let Some(tier) = &self.tier {
            tier.space.get_or_init(|| space);
        }
    }

    pub(crate) fn has_disk_tier(&self) -> bool {
        self.tier.is_some()
    }

    pub(crate) fn spill_space(&self) -> Option<&Arc<dyn SpillSpace>> {
        self.tier.as_ref()?.space.get()
    }

    /// Whether the disk has refused rows that a shard must move there.
    pub(crate) fn is_stuck(&self) -> bool {
        self.tier.as_ref().is_some_and(|tier| tier.stuck_shards.load(SeqCst) != 0)
    }

    /// The bytes that the cached rows of all shards may take now.
    pub(crate) fn cache_room(&self) -> u64 {
        let limit = self.tier.as_ref().map_or(u64::MAX, |tier| tier.limit);
        // The service's buffers may take half as much as the headroom.
        let set_aside = (headroom(limit) / 2 * 3).saturating_sub(ALLOWANCE_BYTES);
        let large_requests = self.requests.load(SeqCst).saturating_sub(headroom(limit));
        let taken = self.tables.load(SeqCst) + self.growth.load(SeqCst) + large_requests;
        limit.saturating_sub(set_aside).saturating_sub(taken)
    }

    /// Records that `shard`'s cached rows take `now` bytes instead of `before`.
    pub(crate) fn count_cache(&self, shard: usize, now: u64, before: u64, is_stuck: bool) {
        let Some(DiskTier { cache, stuck_shards, .. }) = &self.tier else { return };
        if now != before {
            cache.fetch_add(now.wrapping_sub(before), SeqCst);
        }
        if is_stuck != (stuck_shards.load(SeqCst) >> shard & 1 == 1) {
            stuck_shards.fetch_xor(1 << shard, SeqCst);
        }
    }

    /// How many more bytes of rows fit in memory before any go to disk. Without a disk tier, there is no such point.
    pub fn spare_cache_bytes(&self) -> u64 {
        if self.has_disk_tier() {
            self.cache_room().saturating_sub(self.cache_bytes())
        } else {
            u64::MAX
        }
    }

    /// Whether a copy of `bytes` belongs on disk, since in memory it would push rows out now or soon.
    pub(crate) fn is_better_on_disk(&self, bytes: u64) -> bool {
        bytes.saturating_mul(2) > self.spare_cache_bytes()
    }

    /// Fails unless `bytes` more of rows' values fit the cache or the disk. Recovery lifts this limit too.
    pub(crate) fn check_values(&self, bytes: u64) -> Result<()> {
        let beyond = bytes.saturating_sub(self.spare_cache_bytes());
        let is_limited = beyond > 0 && self.limit.load(SeqCst) < u64::MAX;
        self.spill_space().filter(|_| is_limited).map_or(Ok(()), |space| space.check_room(beyond))
    }

    /// The bytes of the tables that are in memory.
    pub(crate) fn resident_bytes(&self) -> u64 {
        self.tables.load(SeqCst) + self.cache_bytes()
    }

    fn cache_bytes(&self) -> u64 {
        self.tier.as_ref().map_or(0, |tier| tier.cache.load(SeqCst))
    }

    /// The bytes of the tables that cannot move to disk.
    fn table_bytes(&self) -> u64 {
        if self.is_stuck() { self.resident_bytes() } else { self.tables.load(SeqCst) }
    }

    /// Reserves `bytes` for the growth of tables. Only the sequencer calls this, so no other reservation can come
    /// between the check and the addition.
    pub(crate) fn reserve_tables(self: &Arc<Self>, bytes: u64) -> Result<Reservation> {
        let (used, limit) =
            (self.growth.load(SeqCst) + self.table_bytes(), self.limit.load(SeqCst));
        if bytes > limit.saturating_sub(used) {
            return Err(Error::OutOfMemory { needed: bytes, used, limit });
        }
        Ok(if bytes == 0 { Reservation::default() } else { self.add(Account::Growth, bytes) })
    }

    /// Counts growth for which rows that leave at the same time make room.
    pub(crate) fn count_growth(self: &Arc<Self>, bytes: u64) -> Reservation {
        self.add(Account::Growth, bytes)
    }

    /// Like [`reserve_tables`](Self::reserve_tables), for copies of tables. No request has counted a copy, so the copy
    /// must also fit beside the requests in progress.
    pub(crate) fn reserve_copies(self: &Arc<Self>, bytes: u64) -> Result<Reservation> {
        let _beside_the_requests = self.reserve_request(bytes)?;
        self.reserve_tables(bytes)
    }

    /// Counts `bytes` as table memory until the result is dropped, whether or not there is room.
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
        self.reservation(account, amount)
    }

    /// The handle that releases an `amount` that has been counted.
    fn reservation(self: &Arc<Self>, account: Account, amount: u64) -> Reservation {
        Reservation { own: Some(Counted { memory: self.clone(), account, amount }), shared: None }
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

fn headroom(limit: u64) -> u64 {
    LEAST_HEADROOM_BYTES.max(limit / 8)
}

/// Bytes reserved in a [`Memory`], released on drop.
#[derive(Debug, Default)]
#[must_use]
pub struct Reservation {
    own: Option<Counted>,
    shared: Option<Arc<Counted>>,
}

#[derive(Debug)]
struct Counted {
    memory: Arc<Memory>,
    account: Account,
    amount: u64,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.memory.counter(self.account).fetch_sub(self.amount, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn requests_share_what_the_tables_leave_and_small_ones_outlast_large_ones() {
        let memory = Memory::new(800 * MIB);
        memory.count_tables(700 * MIB, 0);
        assert!(
            memory.check_request(175 * MIB).is_ok() && memory.check_request(176 * MIB).is_err()
        );

        let large = memory.reserve_request(175 * MIB).unwrap();
        assert!(memory.reserve_request(2 * MIB).is_err() && memory.reserve_request(MIB).is_ok());
        drop(large);
        assert!(memory.reserve_request(175 * MIB).is_ok());
    }

    #[test]
    fn shared_bytes_count_once_until_the_last_request_ends() {
        let (memory, used) =
            (Memory::new(800 * MIB), |memory: &Memory| memory.requests.load(SeqCst));
        let [first, second] = [(); 2].map(|()| memory.reserve_sharing(1, 500 * MIB).unwrap());
        assert!(memory.reserve_sharing(1, 501 * MIB).is_err());
        drop(first);
        assert_eq!(used(&memory), 1 + 500 * MIB);
        drop(second);
        assert_eq!(used(&memory), 0);
    }
}
