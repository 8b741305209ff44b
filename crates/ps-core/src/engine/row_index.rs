//! Gives each key a slot: a dense number under which its record is stored.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::recency::Recency;
use super::slabs::Slabs;
use super::{Column, Edition, Sink, Table};

/// The keys of one shard's records of a table, and their ages if they expire. Slots count from 0
/// without gaps, so that a backend can keep whatever belongs to them in an array.
//
// The hash table holds only slots, and finds their keys in `keys`. That costs 14 to 20 bytes a row,
// where a map from key to slot would cost up to 47.
#[derive(Debug)]
pub struct RowIndex {
    slots: HashTable<u32>,
    keys: Slabs,
    recency: Option<Recency>,
    hasher: FixedState,
}

impl RowIndex {
    /// An index whose rows live for [`expiry`](Table::expiry) versions. `seed` varies the hashing.
    pub fn new(expiry: Option<u64>, seed: u64) -> Self {
        Self {
            slots: HashTable::new(),
            keys: Slabs::of_words(),
            recency: expiry.map(Recency::new),
            hasher: FixedState::with_seed(seed),
        }
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The key in `slot`.
    #[inline]
    pub fn key(&self, slot: usize) -> u64 {
        self.keys.word(slot)
    }

    /// The slot of `key`.
    #[inline]
    pub fn find(&self, key: u64) -> Option<usize> {
        self.slots
            .find(self.hasher.hash_one(key), |&slot| self.key(slot as usize) == key)
            .map(|&slot| slot as usize)
    }

    /// The slot of a key that `version` writes, and whether it is new. A new key takes the next slot.
    pub fn write(&mut self, key: u64, version: u64) -> (usize, bool) {
        let Self { slots, keys, hasher, .. } = self;
        let key_of = |slot: &u32| keys.word(*slot as usize);
        let entry = slots.entry(
            hasher.hash_one(key),
            |slot| key_of(slot) == key,
            |slot| hasher.hash_one(key_of(slot)),
        );
        let (slot, is_new) = match entry {
            Entry::Occupied(slot) => (*slot.get() as usize, false),
            Entry::Vacant(place) => {
                place.insert(
                    u32::try_from(keys.len())
                        .expect("a shard holds fewer than 2^32 rows of a table"),
                );
                keys.push()[0] = key;
                (keys.len() - 1, true)
            }
        };
        self.touch(slot, version);
        (slot, is_new)
    }

    /// Removes the key in `slot`, and gives its slot to the last key.
    pub fn swap_remove(&mut self, slot: usize) {
        let Self { slots, keys, hasher, recency } = self;
        let last = keys.len() - 1;
        let entry =
            slots.find_entry(hasher.hash_one(keys.word(slot)), |&other| other as usize == slot);
        entry.expect("every slot is indexed").remove();
        if let Some(moved) =
            slots.find_mut(hasher.hash_one(keys.word(last)), |&other| other as usize == last)
        {
            *moved = slot as u32;
        }
        keys.swap_remove(slot);
        if slots.len() < slots.capacity() / 4 {
            slots.shrink_to_fit(|&slot| hasher.hash_one(keys.word(slot as usize)));
        }
        if let Some(recency) = recency {
            recency.swap_remove(slot);
        }
    }

    /// A slot whose lifetime is over at `version`.
    pub fn expired(&mut self, version: u64) -> Option<usize> {
        self.recency.as_mut()?.expired(version)
    }

    /// Gives `sink` every column but the records.
    pub fn save(&mut self, table: &Table, edition: Edition, sink: &mut dyn Sink) {
        let written = self.recency.as_mut().map(|recency| (Column::Written, &mut recency.versions));
        for (column, slabs) in [(Column::Keys, &mut self.keys)].into_iter().chain(written) {
            for block in slabs.lend(sink.budget()) {
                sink.put(table, edition, column, block);
            }
        }
    }

    #[inline]
    pub(super) fn touch(&mut self, slot: usize, version: u64) {
        if let Some(recency) = &mut self.recency {
            recency.touch(slot, version);
        }
    }

    /// Only for an index whose rows do not expire.
    pub(super) fn clear(&mut self) {
        self.slots.clear();
        self.keys.clear();
    }
}
