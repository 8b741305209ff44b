//! A table as the server knows it: what never changes about it, and where its values live.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::ShardSet;
use crate::kernel::TILE_LEN;
use crate::table::Contents;
use crate::{DType, Error, Layout, Optimizer, RowInit, TableName, TableSpec, seed};

/// Waking one more shard costs about as much as stepping this many values.
const MIN_VALUES_PER_SHARD: usize = 1 << 15;

/// A table's number: tables are numbered from 0 in the order of their creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId(pub(crate) usize);

/// The description of a table that validators, the sequencer and the shards share.
#[derive(Debug)]
pub struct Table {
    pub(crate) id: TableId,
    pub(crate) name: TableName,
    pub(crate) layout: Layout,
    pub(crate) optimizer: Optimizer,
    pub(crate) shard_count: usize,
    init: RowInit,
    name_seed: u64,
    rows: AtomicU64,
    diverged: AtomicU64,
}

impl Table {
    pub(crate) fn new(id: TableId, spec: &TableSpec, shard_count: usize) -> Self {
        Self {
            id,
            name: spec.name.clone(),
            layout: spec.layout(),
            optimizer: spec.optimizer,
            shard_count,
            init: match spec.contents {
                Contents::Rows { init, .. } => init,
                Contents::Dense(_) => RowInit::Zeros,
            },
            name_seed: seed::derive_named(0, spec.name.as_str()),
            rows: AtomicU64::new(0),
            diverged: AtomicU64::new(0),
        }
    }

    /// Its number.
    pub fn id(&self) -> TableId {
        self.id
    }

    /// Its name.
    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// The form of its values.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The optimizer that it was created with.
    pub fn optimizer(&self) -> &Optimizer {
        &self.optimizer
    }

    /// The type of its values.
    pub fn dtype(&self) -> DType {
        match self.layout {
            Layout::Dense { dtype, .. } => dtype,
            Layout::Rows { .. } => DType::F32,
        }
    }

    /// The values that share one slice of optimizer state: a row, or a tile of a dense table.
    pub fn record_len(&self) -> usize {
        match self.layout {
            Layout::Dense { .. } => self.dense_len().clamp(1, TILE_LEN),
            Layout::Rows { width } => width,
        }
    }

    /// The values of a dense table that `shard` holds. Ranges follow each other in shard order.
    pub fn range(&self, shard: usize) -> Range<usize> {
        let (len, tile) = (self.dense_len(), self.record_len());
        let parts = (len / MIN_VALUES_PER_SHARD).clamp(1, self.shard_count);
        // Small tables take turns over the shards.
        let first = self.id.0 % (self.shard_count - parts + 1);
        let start = |shard: usize| {
            let parts_before = shard.saturating_sub(first).min(parts);
            (len.div_ceil(tile) * parts_before / parts * tile).min(len)
        };
        start(shard)..start(shard + 1)
    }

    /// Writes the value that row `key` has until it is pushed.
    pub fn first_row(&self, key: u64, row: &mut [f32]) {
        self.init.fill(self.name_seed, key, row);
    }

    /// Records that a shard stores `added` more rows, and `removed` fewer.
    pub fn count_rows(&self, added: usize, removed: usize) {
        self.rows.fetch_add((added as u64).wrapping_sub(removed as u64), Relaxed);
    }

    /// Records that a step left `count` weights unchanged to keep them finite.
    pub fn count_diverged(&self, count: u64) {
        if count > 0 {
            self.diverged.fetch_add(count, Relaxed);
        }
    }

    pub(crate) fn rows(&self) -> u64 {
        self.rows.load(Relaxed)
    }

    pub(crate) fn diverged(&self) -> u64 {
        self.diverged.load(Relaxed)
    }

    /// The shards that hold any of it.
    pub(crate) fn shards(&self) -> ShardSet {
        let is_rows = matches!(self.layout, Layout::Rows { .. });
        (0..self.shard_count).filter(|&shard| is_rows || !self.range(shard).is_empty()).collect()
    }

    pub(crate) fn wrong_kind(&self, attempt: &'static str) -> Error {
        Error::WrongKind { table: self.name.clone(), layout: self.layout.clone(), attempt }
    }

    fn dense_len(&self) -> usize {
        match &self.layout {
            Layout::Dense { shape, .. } => shape.iter().product(),
            Layout::Rows { .. } => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Sgd, Tensor};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn ranges_cover_a_dense_table_exactly_once(len in 0..600_000_usize, shards in 1..20_usize, id in 0..50_usize) {
            let spec = TableSpec::dense("w", Tensor::zeros(DType::F32, &[len]), Sgd::default());
            let table = Table::new(TableId(id), &spec, shards);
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
