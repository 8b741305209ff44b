//! Describes a table inside the server: its schema, and the shards that hold its values. Renaming or
//! altering a table replaces its description with a new description that has the same id.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;

use super::counts::{Counts, Totals};
use super::frozen::Frozen;
use super::{
    Columns, Placement, RecordBatch, RowFormat, ShardSet, TableCopy, TableOptions, TableSchema,
};
use crate::base::{DType, Error, Float, Layout, TableName, Tensor};
use crate::hardware::LINE_BYTES;
use crate::memory::Memory;
use crate::optimizer::Optimizer;

/// Waking one more shard costs about as much as an optimizer step on this many values.
const MIN_VALUES_PER_SHARD: usize = 1 << 15;

/// A table's id. Tables are numbered from 0 in the order of their creation. The id of a dropped table is used again
/// only when a snapshot of that table is restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId(pub(crate) usize);

impl TableId {
    /// The id as a number.
    pub fn index(self) -> usize {
        self.0
    }
}

/// The description of a table that validators, the sequencer and the shards share.
#[derive(Debug)]
pub struct Table {
    pub(crate) id: TableId,
    pub(crate) name: TableName,
    pub(crate) layout: Layout,
    pub(crate) optimizer: Option<Optimizer>,
    pub(crate) shard_count: usize,
    pub(crate) schema: TableSchema,
    pub(crate) placement: Placement,
    pub(crate) row_format: RowFormat,
    pub(crate) memory: Arc<Memory>,
    pub(crate) name_seed: u64,
    pub(super) counts: Arc<Counts>,
    /// Shared with the tables that this one succeeds.
    pub(super) totals: Arc<Totals>,
    pub(crate) frozen: Option<Frozen>,
}

impl Table {
    pub(crate) fn new(
        id: TableId,
        schema: TableSchema,
        shard_count: usize,
        memory: Arc<Memory>,
    ) -> Self {
        Self {
            id,
            name: schema.name.clone(),
            layout: schema.own_layout(),
            optimizer: schema.optimizer,
            shard_count,
            placement: Placement::new(id, &schema, shard_count),
            row_format: schema.row_format(),
            memory,
            name_seed: schema.name_seed(),
            schema,
            counts: Counts::new(shard_count).into(),
            totals: Arc::default(),
            frozen: None,
        }
    }

    /// An empty table with this table's id, so that a tensor is divided among the shards in the same way.
    pub(crate) fn successor(&self, schema: TableSchema) -> Self {
        Self {
            totals: self.totals.clone(),
            ..Self::new(self.id, schema, self.shard_count, self.memory.clone())
        }
    }

    /// A description of the same values under another name, or with options that do not change the stored records.
    pub(crate) fn relabelled(&self, schema: TableSchema) -> Self {
        Self { counts: self.counts.clone(), ..self.successor(schema) }
    }

    pub(crate) fn into_frozen(
        self,
        snapshot: Option<(u64, Arc<str>)>,
        version: u64,
        is_on_disk: bool,
    ) -> Self {
        Self { frozen: Some(Frozen::new(snapshot, version, is_on_disk, self.shard_count)), ..self }
    }

    /// An empty frozen table that will hold this table's values at `version`.
    pub(crate) fn frozen_copy(
        &self,
        snapshot: Option<(u64, Arc<str>)>,
        version: u64,
        is_on_disk: bool,
    ) -> Self {
        let copy = self.successor(self.schema.clone()).into_frozen(snapshot, version, is_on_disk);
        copy.inherit_rows(self.rows());
        copy
    }

    /// If the table is part of a snapshot, the snapshot's number and name. No backend holds such a table.
    pub fn snapshot(&self) -> Option<(u64, &str)> {
        self.frozen.as_ref()?.snapshot.as_ref().map(|(number, name)| (*number, &**name))
    }

    /// Adds `shard`'s records of `batch` to a frozen table.
    pub(crate) fn load_frozen(&self, shard: usize, batch: RecordBatch<'_>) {
        self.columns(shard).load(self, shard, batch);
        if self.is_rows() && batch.copy == TableCopy::Live {
            self.counts.inherited_rows.fetch_add(batch.of(self, shard).count() as u64, Relaxed);
        }
    }

    pub(crate) fn columns(&self, shard: usize) -> MutexGuard<'_, Columns> {
        self.frozen.as_ref().expect("a frozen table").shards[shard].lock()
    }

    /// The table's id.
    pub fn id(&self) -> TableId {
        self.id
    }

    /// The table's options.
    pub fn options(&self) -> TableOptions {
        self.schema.options
    }

    /// The table's name.
    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// The layout of the part of the table that this server holds.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The table's optimizer, or `None` for a buffer.
    pub fn optimizer(&self) -> Option<&Optimizer> {
        self.optimizer.as_ref()
    }

    /// The number of values of optimizer state in one [record](Self::record_len).
    pub fn state_len(&self) -> usize {
        self.optimizer.map_or(0, |optimizer| optimizer.state_len(self.record_len()))
    }

    /// The number of values in one record's weights, plus its optimizer state if `with_state`.
    pub(crate) fn row_len(&self, with_state: bool) -> usize {
        self.record_len() + if with_state { self.state_len() } else { 0 }
    }

    /// The initial value of every element of the optimizer state.
    pub fn initial_state_value<T: Float>(&self) -> T {
        self.optimizer.map_or_else(T::default, |optimizer| optimizer.initial_state_value())
    }

    /// The dtype of the table's values.
    pub fn dtype(&self) -> DType {
        match self.layout {
            Layout::Dense { dtype, .. } | Layout::Buffer { dtype, .. } => dtype,
            Layout::Rows { .. } => DType::F32,
        }
    }

    /// The number of weights in a record, which is the unit of optimizer state: a row, or a tile of a dense table.
    pub fn record_len(&self) -> usize {
        self.row_format.width
    }

    /// The number of weights in the record of `key`. For a tensor, `key` numbers the server's own tiles, and the last
    /// tile may be short.
    pub(crate) fn weights_in(&self, key: u64) -> usize {
        if self.is_rows() {
            self.record_len()
        } else {
            self.record_len().min(self.layout.dense_len() - key as usize * self.record_len())
        }
    }

    /// The values of a dense table that `shard` holds. Ranges follow each other in shard order.
    pub fn range(&self, shard: usize) -> Range<usize> {
        let (len, tile) = (self.layout.dense_len(), self.record_len());
        let parts = (len / MIN_VALUES_PER_SHARD).clamp(1, self.shard_count);
        // Rotate by table id, so that small tables spread over the shards.
        let first = self.id.0 % (self.shard_count - parts + 1);
        let start = |shard: usize| {
            let parts_before = shard.saturating_sub(first).min(parts);
            (len.div_ceil(tile) * parts_before / parts * tile).min(len)
        };
        start(shard)..start(shard + 1)
    }

    /// The numbers of the tiles that make up `shard`'s [range](Self::range).
    pub fn tiles(&self, shard: usize) -> Range<u64> {
        let Range { start, end } = self.range(shard);
        start.div_ceil(self.record_len()) as u64..end.div_ceil(self.record_len()) as u64
    }

    /// How many tiles a tensor has on all shards together.
    pub fn tile_count(&self) -> usize {
        self.layout.dense_len().div_ceil(self.record_len())
    }

    /// The numbers of the tiles that this server holds, counted over the whole tensor of a group.
    pub fn own_tiles(&self) -> Range<u64> {
        let Range { start, end } = self.schema.range(self.schema.place);
        start.div_ceil(self.record_len()) as u64..end.div_ceil(self.record_len()) as u64
    }

    /// The bytes of one record of `copy`, including optimizer state if `copy` is the live copy.
    pub fn record_bytes(&self, copy: TableCopy) -> usize {
        let size = self.dtype().size();
        let weights =
            if self.is_rows() { self.row_format.weight_bytes() } else { self.record_len() * size };
        match copy {
            TableCopy::Live => weights + self.state_len() * size,
            TableCopy::Kept => weights,
            TableCopy::Counts => LINE_BYTES,
        }
    }

    /// The bytes of `shard`'s [range](Self::range) of a tensor that is shaped like the table.
    pub fn part<'a>(&self, whole: &'a Tensor, shard: usize) -> &'a [u8] {
        let (range, size) = (self.range(shard), self.dtype().size());
        &whole.as_bytes()[range.start * size..range.end * size]
    }

    /// Writes the initial value of row `key`, which the row has until it is stored.
    pub fn first_row(&self, key: u64, row: &mut [f32]) {
        self.schema.init.fill(self.name_seed, key, row);
        self.row_format.round(row);
    }

    /// Whether this is a row table, rather than a dense table or a buffer.
    pub fn is_rows(&self) -> bool {
        matches!(self.layout, Layout::Rows { .. })
    }

    /// The shards that hold any part of the table.
    pub fn shards(&self) -> ShardSet {
        let holds_a_part = |&shard: &usize| {
            if self.is_rows() {
                self.placement.has_rows_on(shard)
            } else {
                !self.range(shard).is_empty()
            }
        };
        (0..self.shard_count).filter(holds_a_part).collect()
    }

    pub(crate) fn wrong_kind(&self, attempt: &'static str) -> Error {
        Error::WrongKind {
            table: self.name.clone(),
            layout: self.layout.clone(),
            attempt: attempt.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::optimizer::Sgd;
    use crate::table::spec::TableSpec;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn ranges_cover_a_dense_table_exactly_once(len in 0..600_000_usize, shards in 1..20_usize, id in 0..50_usize) {
            let spec = TableSpec::dense("w", Tensor::zeros(DType::F32, &[len]), Sgd::default());
            let table = Table::new(TableId(id), spec.schema, shards, Memory::new(0));
            let mut end = 0;
            for range in (0..shards).map(|shard| table.range(shard)) {
                prop_assert_eq!(range.start, end);
                prop_assert!(range.is_empty() || range.start % table.record_len() == 0);
                end = range.end;
            }
            prop_assert_eq!(end, len);
        }
    }
}
