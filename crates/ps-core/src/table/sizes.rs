//! Says what a table counts against the memory limit.
//!
//! With a disk tier, the values of rows are left out, since the shards keep those within whatever memory remains.

use super::placement::BUCKET_BITS;
use super::{Table, TableCopy};
use crate::memory::{MOST_SPARE_BYTES, SPARE_SHARE};

/// A row's entry in the hash table, at the lowest load of a growing table, and its bits of marks.
const ENTRY_BYTES: u64 = 20;
const KEY_BYTES: u64 = 8;
/// A row's age or its score for eviction, and its share of the queue of the rows that leave next.
const RANK_BYTES: u64 = 16;
/// A shard with up to this many rows of a table queues them all.
pub(crate) const FEW_ROWS: usize = 1024;
/// A table's description.
pub(crate) const TABLE_BYTES: u64 = 2048;
/// What each shard allocates for a table before storing any value.
const STORE_BYTES: u64 = 4096;

impl Table {
    /// The most bytes that a request takes while it stores `rows` new rows, before any leave or move to disk.
    pub(crate) fn most_working_bytes(&self, rows: u64) -> u64 {
        with_spare_share(rows * (self.record_bytes(TableCopy::Live) as u64 + self.index_bytes()))
    }

    /// The most bytes by which writing `rows` rows increases the table's memory.
    pub(crate) fn most_new_bytes(&self, rows: u64) -> u64 {
        let room = self.schema.own_max_rows().map_or(rows, |most| most.saturating_sub(self.rows()));
        with_spare_share(rows.min(room) * self.row_bytes())
    }

    /// The bytes that the table takes before any row is stored.
    pub(crate) fn fixed_bytes(&self) -> u64 {
        TABLE_BYTES + self.store_bytes(TableCopy::Live) + self.counts_bytes()
    }

    /// The bytes of the counts of admission.
    pub(crate) fn counts_bytes(&self) -> u64 {
        self.options()
            .admit_after
            .map_or(0, |_| (self.record_bytes(TableCopy::Counts) as u64) << BUCKET_BITS)
    }

    /// The bytes that the table takes with `rows` rows, excluding a kept copy.
    pub(crate) fn live_bytes(&self, rows: u64) -> u64 {
        self.fixed_bytes() + self.rows_bytes(rows)
    }

    /// Like [`live_bytes`](Self::live_bytes) for the present rows, if all of them were in memory.
    pub(crate) fn whole_bytes(&self) -> u64 {
        self.live_bytes(self.rows()) + self.tiered_bytes(self.rows(), TableCopy::Live)
    }

    /// The values of `rows` rows that the other sizes leave out, because the server has a disk tier.
    pub(crate) fn tiered_bytes(&self, rows: u64, copy: TableCopy) -> u64 {
        rows * (self.record_bytes(copy) as u64 - self.value_bytes(copy))
    }

    /// The bytes that a copy of the table's weights takes.
    pub(crate) fn copy_bytes(&self) -> u64 {
        self.store_bytes(TableCopy::Kept) + self.column_bytes(self.rows(), TableCopy::Kept)
    }

    /// The least that a row frees when it leaves.
    pub(crate) fn row_bytes(&self) -> u64 {
        self.value_bytes(TableCopy::Live) + self.index_bytes()
    }

    pub(super) fn rows_bytes(&self, rows: u64) -> u64 {
        let all_queued = rows.min(FEW_ROWS as u64 * self.shard_count as u64);
        self.column_bytes(rows, TableCopy::Live) + (rows + all_queued) * self.rank_bytes()
    }

    /// The values, keys and index entries of `rows` rows, with the spare capacity that each shard may have allocated.
    fn column_bytes(&self, rows: u64, copy: TableCopy) -> u64 {
        let most_spare = MOST_SPARE_BYTES * self.shard_count as u64;
        let with_spare = |bytes: u64| bytes + (bytes / SPARE_SHARE).min(most_spare);
        with_spare(rows * self.value_bytes(copy))
            + with_spare(rows * KEY_BYTES)
            + rows * ENTRY_BYTES
    }

    fn store_bytes(&self, copy: TableCopy) -> u64 {
        (self.tile_count() * self.record_bytes(copy)) as u64
            + STORE_BYTES * self.shards().iter().count() as u64
    }

    fn value_bytes(&self, copy: TableCopy) -> u64 {
        if self.memory.has_disk_tier() { 0 } else { self.record_bytes(copy) as u64 }
    }

    fn index_bytes(&self) -> u64 {
        KEY_BYTES + ENTRY_BYTES + self.rank_bytes()
    }

    fn rank_bytes(&self) -> u64 {
        [self.options().expire_after, self.options().max_rows].iter().flatten().count() as u64
            * RANK_BYTES
    }
}

fn with_spare_share(bytes: u64) -> u64 {
    bytes + bytes.div_ceil(SPARE_SHARE)
}
