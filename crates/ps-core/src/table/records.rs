//! The form in which all of a table's state leaves one backend and enters another.
//!
//! Every table is a list of records under keys. A record is a row, or one tile of a tensor under
//! the tile's number, followed by its optimizer state and padded to [`Table::record_bytes`]. So
//! what one backend saves can be loaded by any other, over any number of shards.

use std::sync::Arc;

use super::{Table, shard_of};
use crate::memory::{Block, Budget};

/// The weights with their optimizer state, or the copy of the weights that a review kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableCopy {
    /// What pushes change.
    Live,
    /// What [`Backend::keep`](crate::shard::Backend::keep) copied. It has no state.
    Kept,
}

/// One of the arrays of a saved table, each with one entry for each record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Column {
    /// Its key, as a `u64`.
    Keys,
    /// Where rows expire, the version that last wrote it, as a `u64`.
    Written,
    /// Where any row has diverged, a byte that is 1 for each that has.
    Diverged,
    /// Its values.
    Records,
}

/// Takes what a backend [saves](crate::shard::Backend::save). The blocks of one column come together.
pub trait Sink {
    /// What bounds the memory of the copies that are made for this sink.
    fn budget(&self) -> &Arc<dyn Budget>;

    /// Says, before any block, how many tables the server has.
    fn expect(&mut self, tables: usize) {
        let _ = tables;
    }

    /// Takes the next block of a column. It holds whole entries.
    fn put(&mut self, table: &Table, copy: TableCopy, column: Column, block: Block);
}

/// Some entries of each column of a table, to [load](crate::shard::Backend::load).
#[derive(Clone, Copy, Debug)]
pub struct RecordBatch<'a> {
    /// Which edition they belong to.
    pub copy: TableCopy,
    /// [`Column::Keys`].
    pub keys: &'a [u64],
    /// [`Column::Written`], or nothing if the rows do not expire.
    pub written: &'a [u64],
    /// [`Column::Diverged`], or nothing if no row has.
    pub diverged: &'a [u8],
    /// [`Column::Records`], aligned for the table's dtype.
    pub records: &'a [u8],
}

/// One entry of a [`RecordBatch`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Record<'a> {
    /// A row's key, or a tile's number among those of the shard.
    pub key: u64,
    /// The version that last wrote it, or 0.
    pub written: u64,
    /// Whether it is a row that has diverged.
    pub has_diverged: bool,
    /// Its weights, state and padding.
    pub bytes: &'a [u8],
}

impl<'a> RecordBatch<'a> {
    /// The records that `shard` holds.
    pub fn of(self, table: &'a Table, shard: usize) -> impl Iterator<Item = Record<'a>> {
        let tiles = table.tiles(shard);
        let records = self.records.chunks_exact(table.record_bytes(self.copy));
        self.keys.iter().zip(records).enumerate().filter_map(move |(entry, (&key, bytes))| {
            let key = if table.is_rows() {
                (shard_of(key, table.shard_count) == shard).then_some(key)
            } else {
                tiles.contains(&key).then(|| key - tiles.start)
            };
            Some(Record {
                key: key?,
                written: self.written.get(entry).copied().unwrap_or(0),
                has_diverged: self.diverged.get(entry) == Some(&1),
                bytes,
            })
        })
    }
}
