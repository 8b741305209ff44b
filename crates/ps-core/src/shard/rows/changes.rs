//! Tracks which rows have changed since the last checkpoint, so that the next can hold only those.

use crate::memory::Bits;

/// What has happened to one shard's rows of a table since the last checkpoint.
#[derive(Debug, Default)]
pub struct Changes {
    /// The slots of the rows that are new or have changed.
    pub(crate) rows: Bits,
    /// The keys of the checkpoint's rows that have left. They may have come back since.
    pub(crate) removed: Vec<u64>,
    /// The shard's buckets of admission counts that have changed.
    pub(crate) buckets: Bits,
    /// How many rows the shard holds.
    pub(crate) stored: u64,
    /// The slots of the rows that the checkpoint lacks. Leaving these out bounds `removed` by the checkpoint's rows.
    added: Bits,
}

impl Changes {
    pub(super) fn push(&mut self, slot: usize) {
        self.rows.set(slot, true);
        self.added.set(slot, true);
    }

    pub(super) fn swap(&mut self, first: usize, second: usize) {
        self.rows.swap(first, second);
        self.added.swap(first, second);
    }

    pub(super) fn swap_remove(&mut self, slot: usize, last: usize, key: u64) {
        self.swap(slot, last);
        self.removed.extend((!self.added.contains(last)).then_some(key));
        self.rows.set(last, false);
        self.added.set(last, false);
    }
}
