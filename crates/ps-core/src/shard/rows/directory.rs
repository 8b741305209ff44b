//! Maps keys to slots and back. Slots count from 0 without gaps.

use super::slot_map::SlotMap;
use crate::memory::Slabs;

#[derive(Debug)]
pub(super) struct Directory {
    pub(super) slots: SlotMap,
    pub(super) keys: Slabs,
}

impl Directory {
    pub(super) fn new(seed: u64) -> Self {
        Self { slots: SlotMap::new(seed), keys: Slabs::of_words() }
    }

    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub(super) fn key(&self, slot: usize) -> u64 {
        self.keys.word(slot)
    }

    /// Gives a new key the next slot.
    pub(super) fn push(&mut self, key: u64) -> usize {
        self.slots.insert(key, self.len());
        self.keys.push()[0] = key;
        self.len() - 1
    }

    pub(super) fn swap(&mut self, first: usize, second: usize) {
        self.keys.swap_words(first, second);
        for slot in [first, second] {
            self.slots.insert(self.key(slot), slot);
        }
    }

    /// Removes the key in `slot`, and gives its slot to the last key.
    pub(super) fn swap_remove(&mut self, slot: usize) {
        self.slots.insert(self.key(self.len() - 1), slot);
        self.slots.remove(self.key(slot));
        self.keys.swap_remove(slot);
    }
}
