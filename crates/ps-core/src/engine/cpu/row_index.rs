//! Gives each key a slot: a dense number under which its row is stored.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

/// The hash table holds only slots, and finds their keys in `keys`. That costs 14 to 20 bytes a
/// row, where a map from key to slot would cost up to 47.
#[derive(Clone, Debug)]
pub(super) struct RowIndex {
    slots: HashTable<u32>,
    keys: Vec<u64>,
    hasher: FixedState,
}

impl RowIndex {
    pub(super) fn new(hasher: FixedState) -> Self {
        Self { slots: HashTable::new(), keys: Vec::new(), hasher }
    }

    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    /// The key of each slot.
    pub(super) fn keys(&self) -> &[u64] {
        &self.keys
    }

    pub(super) fn get(&self, key: u64) -> Option<usize> {
        self.slots
            .find(self.hasher.hash_one(key), |&slot| self.keys[slot as usize] == key)
            .map(|&slot| slot as usize)
    }

    /// The key's slot, and whether it is new. A new key takes the next slot.
    pub(super) fn get_or_insert(&mut self, key: u64) -> (usize, bool) {
        let Self { slots, keys, hasher } = self;
        let key_of = |slot: &u32| keys[*slot as usize];
        match slots.entry(
            hasher.hash_one(key),
            |slot| key_of(slot) == key,
            |slot| hasher.hash_one(key_of(slot)),
        ) {
            Entry::Occupied(slot) => (*slot.get() as usize, false),
            Entry::Vacant(place) => {
                place.insert(
                    u32::try_from(keys.len())
                        .expect("a shard holds fewer than 2^32 rows of a table"),
                );
                keys.push(key);
                (keys.len() - 1, true)
            }
        }
    }

    /// Removes the key in `slot`, and gives its slot to the last key.
    pub(super) fn swap_remove(&mut self, slot: usize) {
        let Self { slots, keys, hasher } = self;
        let last = keys.len() - 1;
        let entry = slots.find_entry(hasher.hash_one(keys[slot]), |&other| other as usize == slot);
        entry.expect("every slot is indexed").remove();
        if let Some(moved) =
            slots.find_mut(hasher.hash_one(keys[last]), |&other| other as usize == last)
        {
            *moved = slot as u32;
        }
        keys.swap_remove(slot);
        if keys.len() < keys.capacity() / 4 {
            keys.shrink_to_fit();
            slots.shrink_to_fit(|&slot| hasher.hash_one(keys[slot as usize]));
        }
    }

    pub(super) fn clear(&mut self) {
        self.slots.clear();
        self.keys.clear();
    }
}
