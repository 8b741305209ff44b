//! Defines the records in which a backend saves and loads all of a table's state.
//!
//! Every table is a list of records under keys. A record is a row, or one tile of a tensor under
//! the tile's number, followed by its optimizer state and padded to [`Table::record_bytes`]. So
//! what one backend saves can be loaded by any other, over any number of shards.

use std::sync::Arc;

use super::{BUCKET_BITS, Table};
use crate::memory::{Block, Budget};

/// Selects a copy of a table: one list of records that the table has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableCopy {
    /// The weights and optimizer state that pushes update.
    Live,
    /// The weights that [`Backend::keep`](crate::advanced::Backend::keep) copied, without optimizer state.
    Kept,
    /// How often the keys that are not admitted yet have been pushed, in buckets under their numbers.
    Counts,
}

/// One of the arrays of a saved table, each with one entry for each record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Column {
    /// The record's key, as a `u64`.
    Keys,
    /// The version that last wrote the row, as a `u64`. Present only if rows expire.
    Written,
    /// The row's score, as a `u64`. The rows with the lowest are evicted. Present only if the table has `max_rows`.
    Scores,
    /// A byte that is 1 if the row has diverged. May be absent if no row has diverged.
    Diverged,
    /// The record's weights and optimizer state.
    Records,
    /// In an incremental checkpoint, the keys of the rows that have left since the previous checkpoint. This column has
    /// a length of its own.
    Removed,
}

/// Receives the blocks that a backend [saves](crate::advanced::Backend::save). The blocks of one column arrive
/// consecutively.
pub trait Sink {
    /// The budget that bounds the memory of copies made for this sink.
    fn budget(&self) -> &Arc<dyn Budget>;

    /// Announces how many tables the server has. Called before the first block.
    fn expect(&mut self, tables: usize) {
        let _ = tables;
    }

    /// Receives the next block of a column. A block holds only whole entries.
    fn put(&mut self, table: &Table, copy: TableCopy, column: Column, block: Block);
}

impl Table {
    /// The bytes of one entry of a column.
    pub fn entry_bytes(&self, copy: TableCopy, column: Column) -> usize {
        match column {
            Column::Keys | Column::Written | Column::Scores | Column::Removed => size_of::<u64>(),
            Column::Diverged => 1,
            Column::Records => self.record_bytes(copy),
        }
    }

    /// Whether a copy always has this column.
    pub fn has_column(&self, copy: TableCopy, column: Column) -> bool {
        match column {
            Column::Keys | Column::Records => true,
            Column::Written => copy == TableCopy::Live && self.options().expire_after.is_some(),
            Column::Scores => copy == TableCopy::Live && self.options().max_rows.is_some(),
            Column::Diverged | Column::Removed => false,
        }
    }

    /// Gives `sink` the [keys](Column::Keys) of a tensor, which are the numbers of `shard`'s [tiles](Self::tiles).
    pub fn save_tile_numbers(&self, copy: TableCopy, shard: usize, sink: &mut dyn Sink) {
        let numbers: Vec<u64> = self.tiles(shard).collect();
        let bytes: &[u8] = bytemuck::cast_slice(&numbers);
        let block = Block::filled(sink.budget(), bytes.len(), |out| out.copy_from_slice(bytes));
        sink.put(self, copy, Column::Keys, block);
    }
}

/// A batch of a table's records, column by column, for a backend to [load](crate::advanced::Backend::load).
#[derive(Clone, Copy, Debug)]
pub struct RecordBatch<'a> {
    /// The copy of the table to which the records belong.
    pub copy: TableCopy,
    /// [`Column::Keys`].
    pub keys: &'a [u64],
    /// [`Column::Written`], or empty if the rows do not expire.
    pub written: &'a [u64],
    /// [`Column::Scores`], or empty if the table has no `max_rows`.
    pub scores: &'a [u64],
    /// [`Column::Diverged`], or empty if no row has diverged.
    pub diverged: &'a [u8],
    /// [`Column::Records`], aligned for the table's dtype.
    pub records: &'a [u8],
    /// [`Column::Removed`]. These rows leave before the records are stored.
    pub removed: &'a [u64],
}

/// One entry of a [`RecordBatch`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Record<'a> {
    /// A row's key, or a tile's number counted from the shard's first tile.
    pub key: u64,
    /// The version that last wrote the row, or 0.
    pub written: u64,
    /// The row's score for eviction, or 0.
    pub score: u64,
    /// Whether the record is a row that has diverged.
    pub has_diverged: bool,
    /// The record's weights, optimizer state and padding.
    pub bytes: &'a [u8],
}

impl<'a> RecordBatch<'a> {
    /// A batch with no other columns.
    pub fn new(copy: TableCopy, keys: &'a [u64], records: &'a [u8]) -> Self {
        Self { copy, keys, written: &[], scores: &[], diverged: &[], records, removed: &[] }
    }

    /// The records that `shard` holds.
    pub fn of(self, table: &'a Table, shard: usize) -> impl Iterator<Item = Record<'a>> {
        let tiles = table.tiles(shard);
        let records = self.records.chunks_exact(table.record_bytes(self.copy));
        self.keys.iter().zip(records).enumerate().filter_map(move |(entry, (&key, bytes))| {
            let key = if self.copy == TableCopy::Counts {
                (key >> BUCKET_BITS == 0 && table.placement.shard_of_bucket(key) == shard)
                    .then_some(key)
            } else if table.is_rows() {
                (table.placement.shard_of(key) == shard).then_some(key)
            } else {
                tiles.contains(&key).then(|| key - tiles.start)
            };
            Some(Record {
                key: key?,
                written: self.written.get(entry).copied().unwrap_or(0),
                score: self.scores.get(entry).copied().unwrap_or(0),
                has_diverged: self.diverged.get(entry) == Some(&1),
                bytes,
            })
        })
    }
}
