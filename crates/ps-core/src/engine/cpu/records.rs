//! Records of `f32` under keys: an index, and the slabs that it points into.

use foldhash::fast::FixedState;

use super::row_index::RowIndex;
use super::slabs::Slabs;
use crate::prefetch;

/// How many records ahead of the current one are prefetched.
const AHEAD: usize = 4;

#[derive(Debug)]
pub(super) struct Records {
    pub(super) index: RowIndex,
    pub(super) values: Slabs<f32>,
}

impl Records {
    pub(super) fn new(record_len: usize, hasher: FixedState) -> Self {
        Self { index: RowIndex::new(hasher), values: Slabs::new(record_len, usize::MAX) }
    }

    /// The slot of `key`. A new record is first given to `fill`.
    pub(super) fn slot(&mut self, key: u64, fill: impl FnOnce(&mut [f32])) -> usize {
        let (slot, is_new) = self.index.get_or_insert(key);
        if is_new {
            fill(self.values.push());
        }
        slot
    }

    /// Replaces `slots` by those of `keys`. Finding them all before any record is touched lets the
    /// cache misses of the look-ups overlap.
    pub(super) fn find_all(&self, keys: impl Iterator<Item = u64>, slots: &mut Vec<Option<usize>>) {
        slots.clear();
        slots.extend(keys.map(|key| self.index.get(key)));
    }

    /// Prefetches the first `len` values of the record that comes a little after `slots[current]`.
    pub(super) fn prefetch(&self, slots: &[Option<usize>], current: usize, len: usize) {
        if let Some(&Some(slot)) = slots.get(current + AHEAD) {
            prefetch::start(&self.values.get(slot)[..len]);
        }
    }

    /// Removes a record, and moves the last one into its slot, so that memory stays dense.
    pub(super) fn swap_remove(&mut self, slot: usize) {
        self.index.swap_remove(slot);
        self.values.swap_remove(slot);
    }

    /// Forgets the records, and keeps their memory for the next ones.
    pub(super) fn clear(&mut self) {
        self.index.clear();
        self.values.clear();
    }
}
