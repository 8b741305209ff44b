//! A hash table from keys to slots, whose look-ups can be prefetched.
//!
//! Among millions of rows each look-up misses the cache, and `hashbrown` does not expose the address that it will
//! probe. Here the key alone gives the cache line. See `cargo bench --bench rows`.
//!
//! Entries lie in the order of their hashes. So a resize can move them a few at a time, from front to back, and the hash
//! alone still says in which of the two tables a key is.

use std::mem;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use crate::base::seed;
use crate::hardware::prefetch::{self, Cache};
use crate::memory::Aligned;

/// The percentages of the homes that are taken: after a resize, and when one is due.
const FRESH_LOAD: usize = 62;
const MOST_LOAD: usize = 78;
const LEAST_LOAD: usize = 45;
const LEAST_HOMES: usize = 8;
/// Probes do not wrap around, but run on into this many further entries. If those fill, as many are added.
const OVERFLOW: usize = 64;
/// A stripe of a scan has about this many keys.
const STRIPE_KEYS: usize = 4;
/// During a resize, each insertion or removal moves this many homes, so the old table's load rises by only 3%.
const MOVED_A_CHANGE: usize = 32;
const RELEASED_BYTES: usize = 2 << 20;

#[derive(Debug)]
pub(super) struct SlotMap {
    table: Probed,
    /// During a resize, the earlier table, and how many of its homes have been moved.
    old: Option<(Probed, usize)>,
    len: usize,
    salt: u64,
}

/// A table with linear probing. Its last entry stays vacant, so every probe ends.
#[derive(Debug)]
struct Probed {
    room: Aligned,
    homes: usize,
}

/// An entry of all zeros is vacant.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed(4))]
struct Entry {
    key: u64,
    slot_plus_one: u32,
}

impl Entry {
    fn slot(self) -> Option<usize> {
        (self.slot_plus_one as usize).checked_sub(1)
    }
}

impl SlotMap {
    pub(super) fn new(seed: u64) -> Self {
        // Keys were routed to this shard by a hash, so this map needs an independent hash.
        Self {
            table: Probed::new(LEAST_HOMES),
            old: None,
            len: 0,
            salt: seed::derive_named(seed, "slots"),
        }
    }

    #[inline(always)]
    pub(super) fn get(&self, key: u64) -> Option<usize> {
        let hash = self.hash(key);
        let table = self.table_of(hash);
        table.entries()[table.place(hash, key)].slot()
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, key: u64) {
        let hash = self.hash(key);
        let table = self.table_of(hash);
        let home = table.entries().as_ptr().wrapping_add(table.home(hash));
        // Most searches end within five entries, which may reach into the next line.
        for entry in [home, home.wrapping_add(5)] {
            prefetch::start(entry, 1, Cache::Second);
        }
    }

    pub(super) fn insert(&mut self, key: u64, slot: usize) {
        let slot_plus_one =
            u32::try_from(slot + 1).expect("a shard holds fewer than 2^32 rows of a table");
        let hash = self.hash(key);
        if self.table_of_mut(hash).put(hash, Entry { key, slot_plus_one }) {
            self.len += 1;
            self.resize_a_little();
        }
    }

    /// Requires that `key` is present.
    pub(super) fn remove(&mut self, key: u64) {
        let (hash, salt) = (self.hash(key), self.salt);
        let table = self.table_of_mut(hash);
        let mut gap = table.place(hash, key);
        assert!(table.entries()[gap].slot().is_some());
        // Later entries move back into the gap, unless that would put them before their home.
        let mut place = gap + 1;
        while let entry = table.entries()[place]
            && entry.slot().is_some()
        {
            if table.home(seed::scramble(entry.key ^ salt)) <= gap {
                (table.entries_mut()[gap], gap) = (entry, place);
            }
            place += 1;
        }
        table.entries_mut()[gap] = Entry::zeroed();
        self.len -= 1;
        self.resize_a_little();
    }

    /// How many leading bits of a hash should number the stripes of a scan that starts now.
    pub(super) fn stripe_bits(&self) -> u32 {
        (self.len / STRIPE_KEYS).max(2).ilog2()
    }

    /// The first `limit` positions of a scan from `start` on whose slots are `wanted`, each with its slot.
    ///
    /// A key's position is its hash with the leading `bits` reversed, so no two keys share one. A scan thus visits short
    /// stripes of the table, far from each other. In the plain order of the hashes, a caller that deletes or copies the rows
    /// that it has scanned would leave keys that all crowd into one end of a table.
    pub(super) fn in_order(
        &self,
        start: u64,
        bits: u32,
        limit: usize,
        wanted: impl Fn(usize) -> bool,
    ) -> Vec<(u64, usize)> {
        let rest = u64::MAX >> bits;
        let reversed = |number: u64| number.reverse_bits() << (u64::BITS - bits) | number & rest;
        let tables = self.old.iter().map(|(old, moved)| (old, *moved)).chain([(&self.table, 0)]);
        let mut found = Vec::new();
        for stripe in start >> (u64::BITS - bits)..1 << bits {
            let hashes = stripe.reverse_bits()..=stripe.reverse_bits() | rest;
            for (table, moved) in tables.clone() {
                let (first, last) = (table.home(*hashes.start()), table.home(*hashes.end()));
                for (place, entry) in table.entries().iter().enumerate().skip(first.max(moved)) {
                    let hash = self.hash(entry.key);
                    match entry.slot() {
                        Some(slot) if hashes.contains(&hash) && wanted(slot) => found
                            .extend(Some((reversed(hash), slot)).filter(|(at, _)| *at >= start)),
                        None if place >= last => break,
                        _ => {}
                    }
                }
            }
            if found.len() >= limit {
                break;
            }
        }
        found.sort_unstable();
        found.truncate(limit);
        found
    }

    #[inline(always)]
    fn hash(&self, key: u64) -> u64 {
        seed::scramble(key ^ self.salt)
    }

    #[inline(always)]
    fn table_of(&self, hash: u64) -> &Probed {
        match &self.old {
            Some((old, moved)) if old.home(hash) >= *moved => old,
            _ => &self.table,
        }
    }

    fn table_of_mut(&mut self, hash: u64) -> &mut Probed {
        match &mut self.old {
            Some((old, moved)) if old.home(hash) >= *moved => old,
            _ => &mut self.table,
        }
    }

    /// Starts a resize if one is due, and moves some entries if one is under way.
    fn resize_a_little(&mut self) {
        let (percents, homes) = (100 * self.len, self.table.homes);
        let is_due =
            percents > MOST_LOAD * homes || (percents < LEAST_LOAD * homes && homes > LEAST_HOMES);
        if is_due && self.old.is_none() {
            let fresh = Probed::new(LEAST_HOMES.max(percents.div_ceil(FRESH_LOAD)));
            self.old = Some((mem::replace(&mut self.table, fresh), 0));
        }
        let Some((old, moved)) = &mut self.old else { return };
        let first = *moved;
        // A move ends after a vacant entry, so that every entry before it has its home there too. The overflow goes with
        // the last homes.
        for (place, &entry) in old.entries().iter().enumerate().skip(first) {
            *moved = place + 1;
            if entry.slot().is_some() {
                self.table.put(seed::scramble(entry.key ^ self.salt), entry);
            } else if place >= first + MOVED_A_CHANGE || place >= old.homes {
                break;
            }
        }
        let [before, now] = [first, *moved]
            .map(|place| place * size_of::<Entry>() / RELEASED_BYTES * RELEASED_BYTES);
        if *moved >= old.homes {
            self.old = None;
        } else if before < now {
            old.room.release(before..now);
        }
    }
}

impl Probed {
    fn new(homes: usize) -> Self {
        Self { room: Aligned::zeros((homes + OVERFLOW.min(homes + 2)) * size_of::<Entry>()), homes }
    }

    /// Returns whether the key is new.
    #[inline]
    fn put(&mut self, hash: u64, entry: Entry) -> bool {
        let place = self.place(hash, entry.key);
        if place + 1 == self.entries().len() {
            let mut room = Aligned::zeros((place + 1 + OVERFLOW) * size_of::<Entry>());
            room[..self.room.len()].copy_from_slice(&self.room);
            self.room = room;
        }
        mem::replace(&mut self.entries_mut()[place], entry).slot().is_none()
    }

    /// The index of the entry that holds `key`, or of the vacant entry where it would go.
    #[inline(always)]
    fn place(&self, hash: u64, key: u64) -> usize {
        let (entries, mut place) = (self.entries(), self.home(hash));
        while entries[place].slot().is_some() && { entries[place].key } != key {
            place += 1;
        }
        place
    }

    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        ((u128::from(hash) * self.homes as u128) >> 64) as usize
    }

    #[inline(always)]
    fn entries(&self) -> &[Entry] {
        cast_slice(&self.room)
    }

    #[inline(always)]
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
            let keys: Vec<u64> = (0..30 * seed).chain([u64::MAX]).collect();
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
                assert!(ours.table.homes <= LEAST_HOMES.max(3 * reference.len()));
                let (start, limit) = (draw(2) as u64, draw(3) % 400);
                let position = |hash: u64| {
                    u64::from(((hash >> 56) as u8).reverse_bits()) << 56 | hash << 8 >> 8
                };
                let mut later: Vec<_> = reference
                    .iter()
                    .map(|(&key, &slot)| (position(ours.hash(key)), slot))
                    .collect();
                later.retain(|&(hash, _)| hash >= start);
                later.sort_unstable();
                assert_eq!(
                    ours.in_order(start, 8, limit, |_| true),
                    later[..limit.min(later.len())]
                );
            }
        }
    }

    #[test]
    fn keys_that_all_hash_to_the_end_still_fit() {
        let mut map = SlotMap::new(0);
        let keys: Vec<_> = (0..).filter(|&key| map.hash(key) >> 56 == 255).take(500).collect();
        keys.iter().enumerate().for_each(|(slot, &key)| map.insert(key, slot));
        assert!(keys.iter().enumerate().all(|(slot, &key)| map.get(key) == Some(slot)));
    }

    #[test]
    fn deleting_in_the_order_of_a_scan_keeps_probes_short() {
        let mut map = SlotMap::new(0);
        (0..50_000).for_each(|key| map.insert(key, key as usize));
        for (_, slot) in map.in_order(0, map.stripe_bits(), 45_000, |_| true) {
            map.remove(slot as u64);
        }
        let runs = map.table.entries().split(|entry| entry.slot().is_none());
        assert!(runs.map(<[_]>::len).max() < Some(200));
    }
}
