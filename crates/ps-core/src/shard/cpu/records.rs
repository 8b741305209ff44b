//! Records of `f32` under keys: an index, and the slabs that it points into.

use crate::hardware::prefetch;
use crate::memory::Slabs;
use crate::shard::rows::RowIndex;

/// How many records ahead of the current one are prefetched.
pub(super) const AHEAD: usize = 4;

#[derive(Debug)]
pub(super) struct Records {
    pub(super) index: RowIndex,
    pub(super) values: Slabs,
}

impl Records {
    pub(super) fn new(record_bytes: usize, index: RowIndex) -> Self {
        Self { index, values: Slabs::new(record_bytes) }
    }

    /// The slot of `key`, whose record `version` is about to set. A new record has unspecified values.
    pub(super) fn write(&mut self, key: u64, version: u64) -> usize {
        let (slot, is_new) = self.index.write(key, version);
        if is_new {
            self.values.push::<u8>();
        }
        slot
    }

    /// Replaces `slots` by those of `keys`, so that their records can be prefetched.
    pub(super) fn find_all(
        &self,
        keys: impl Iterator<Item = u64> + Clone,
        slots: &mut Vec<Option<usize>>,
    ) {
        slots.clear();
        slots.extend(self.index.find_all(keys));
    }

    /// Prefetches the first `len` values of the record that comes a little after `slots[current]`.
    #[inline]
    pub(super) fn prefetch(&self, slots: &[Option<usize>], current: usize, len: usize) {
        if let Some(&Some(slot)) = slots.get(current + 2 * AHEAD) {
            self.values.prefetch_place(slot);
        }
        if let Some(&Some(slot)) = slots.get(current + AHEAD) {
            prefetch::start(self.values.get::<f32>(slot).as_ptr(), len);
        }
    }

    /// Removes a record, and moves the last one into its slot, so that memory stays dense.
    pub(super) fn swap_remove(&mut self, slot: usize) {
        self.index.swap_remove(slot);
        self.values.swap_remove(slot);
    }
}
