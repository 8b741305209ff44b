//! A hash table from keys to slots, whose look-ups can be prefetched.
//!
//! Among millions of rows each look-up misses the cache, and `hashbrown` does not expose the address that it will
//! probe. Here the key alone gives the cache line. See `cargo bench --bench rows`.

use std::mem;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use crate::base::seed;
use crate::hardware::prefetch::{self, Cache};
use crate::memory::Aligned;

/// Linear probing, in a table that is from half to three quarters full while it grows.
#[derive(Debug)]
pub(super) struct SlotMap {
    /// The entries. At least one is vacant, so every probe ends.
    room: Aligned,
    capacity: usize,
    len: usize,
    salt: u64,
}

/// An entry of all zeros is vacant.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed(4))]
struct Entry {
    key: u64,
    slot_plus_one: u32,
}

const LEAST_ENTRIES: usize = 8;

impl Entry {
    fn slot(self) -> Option<usize> {
        (self.slot_plus_one as usize).checked_sub(1)
    }
}

impl SlotMap {
    pub(super) fn new(seed: u64) -> Self {
        // Keys were routed to this shard by a hash, so this map needs an independent hash.
        let salt = seed::derive_named(seed, "slots");
        Self {
            room: Aligned::zeros(LEAST_ENTRIES * size_of::<Entry>()),
            capacity: LEAST_ENTRIES,
            len: 0,
            salt,
        }
    }

    #[inline]
    pub(super) fn get(&self, key: u64) -> Option<usize> {
        self.entries()[self.place(key)].slot()
    }

    #[inline]
    pub(super) fn prefetch(&self, key: u64) {
        let home = self.entries().as_ptr().wrapping_add(self.home(key));
        // Most searches end within three entries, which may reach into the next line.
        for entry in [home, home.wrapping_add(3)] {
            prefetch::start(entry, 1, Cache::Second);
        }
    }

    pub(super) fn insert(&mut self, key: u64, slot: usize) {
        let slot_plus_one =
            u32::try_from(slot + 1).expect("a shard holds fewer than 2^32 rows of a table");
        let place = self.place(key);
        let old = mem::replace(&mut self.entries_mut()[place], Entry { key, slot_plus_one });
        self.len += usize::from(old.slot().is_none());
        if 4 * self.len > 3 * self.capacity {
            self.refit();
        }
    }

    /// Requires that `key` is present.
    pub(super) fn remove(&mut self, key: u64) {
        let mut gap = self.place(key);
        assert!(self.entries()[gap].slot().is_some());
        // Later entries move back into the gap, unless that would put them before their home position.
        let mut place = self.after(gap);
        while self.entries()[place].slot().is_some() {
            let entry = self.entries()[place];
            if self.distance(self.home(entry.key), place) >= self.distance(gap, place) {
                (self.entries_mut()[gap], gap) = (entry, place);
            }
            place = self.after(place);
        }
        self.entries_mut()[gap] = Entry::zeroed();
        self.len -= 1;
        if 3 * self.len < self.capacity && self.capacity > LEAST_ENTRIES {
            self.refit();
        }
    }

    /// The index of the entry that holds `key`, or of the vacant entry where it would go.
    #[inline]
    fn place(&self, key: u64) -> usize {
        let mut place = self.home(key);
        while self.entries()[place].slot().is_some() && { self.entries()[place].key } != key {
            place = self.after(place);
        }
        place
    }

    #[inline]
    fn home(&self, key: u64) -> usize {
        ((u128::from(seed::scramble(key ^ self.salt)) * self.capacity as u128) >> 64) as usize
    }

    #[inline]
    fn after(&self, place: usize) -> usize {
        if place + 1 == self.capacity { 0 } else { place + 1 }
    }

    fn distance(&self, from: usize, to: usize) -> usize {
        if from <= to { to - from } else { to + self.capacity - from }
    }

    /// Resizes the table to be half full. Home positions keep their order, so both tables are traversed sequentially.
    fn refit(&mut self) {
        self.capacity = LEAST_ENTRIES.max(2 * self.len);
        let old = mem::replace(&mut self.room, Aligned::zeros(self.capacity * size_of::<Entry>()));
        for &entry in cast_slice::<_, Entry>(&old).iter().filter(|entry| entry.slot().is_some()) {
            let place = self.place(entry.key);
            self.entries_mut()[place] = entry;
        }
    }

    #[inline(always)]
    fn entries(&self) -> &[Entry] {
        cast_slice(&self.room[..self.capacity * size_of::<Entry>()])
    }

    fn entries_mut(&mut self) -> &mut [Entry] {
        cast_slice_mut(&mut self.room)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn agrees_with_a_hash_map_while_it_grows_and_shrinks() {
        for seed in 0..20 {
            let (mut ours, mut reference) = (SlotMap::new(seed), HashMap::new());
            let keys: Vec<u64> = (0..10 * seed).chain([u64::MAX]).collect();
            for turn in 0..2000 {
                let draw = |what| seed::derive(seed::derive(seed, turn), what) as usize;
                let (key, is_growing) = (keys[draw(0) % keys.len()], turn / 500 % 2 == 0);
                if (draw(1) % 10 > 0) == is_growing {
                    ours.insert(key, turn as usize);
                    reference.insert(key, turn as usize);
                } else if reference.remove(&key).is_some() {
                    ours.remove(key);
                }
                assert!(keys.iter().all(|key| ours.get(*key) == reference.get(key).copied()));
                assert!(ours.capacity <= LEAST_ENTRIES.max(3 * reference.len()));
            }
        }
    }
}
