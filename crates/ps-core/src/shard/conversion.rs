//! Rewrites a table whose records or whose placement an `alter` has changed.
//!
//! Every shard first hands its records over. Once all have, each takes what is now its own.

use std::iter::zip;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use bytemuck::{bytes_of, cast_slice_mut};

use super::{Backend, BackendError, Stamp, TableEdit};
use crate::base::{DType, seed};
use crate::table::{Columns, Eviction, RecordBatch, ShardSet, Table, TableCopy};
use crate::validate::EditOp;

/// When an `alter` gives many rows one age, about this many of them expire in each version, so that no push takes long.
const ROWS_AN_AGE: u64 = 1 << 16;

#[derive(Debug)]
pub(crate) struct Conversion {
    old: Arc<Table>,
    new: Arc<Table>,
    stamp: Stamp,
    /// A frozen table with the old records, each on the shard that will hold it.
    handed: Table,
    rows: AtomicU64,
    /// How many shards have yet to hand their records over.
    missing: AtomicU64,
}

impl Conversion {
    pub(crate) fn new(old: Arc<Table>, new: Arc<Table>, stamp: Stamp, waits_on_disk: bool) -> Self {
        let mut handed = old.frozen_copy(None, stamp.version, waits_on_disk);
        handed.placement = new.placement;
        Self {
            missing: (old.shards().iter().count() as u64).into(),
            old,
            new,
            stamp,
            handed,
            rows: 0.into(),
        }
    }

    pub(super) fn shards(&self) -> ShardSet {
        [self.old.shards(), self.new.shards()].into_iter().collect()
    }

    pub(super) fn hand_over(
        &self,
        shard: usize,
        backend: &mut dyn Backend,
    ) -> Result<(), BackendError> {
        let Self { old, new, .. } = self;
        if !old.shards().contains(shard) {
            return Ok(());
        }
        let copies = [TableCopy::Live, TableCopy::Kept, TableCopy::Counts];
        let columns = Columns::collect(old, &copies, |sink| backend.save(old, sink))?;
        backend.remove(old)?;
        self.rows.fetch_add(columns.len() as u64, SeqCst);
        if old.placement == new.placement {
            *self.handed.columns(shard) = columns;
        } else {
            columns.drain(old, |batch| {
                if batch.copy != TableCopy::Counts || new.options().admit_after.is_some() {
                    new.shards().iter().for_each(|target| self.handed.load_frozen(target, batch));
                }
                Ok::<_, BackendError>(())
            })?;
        }
        self.missing.fetch_sub(1, SeqCst);
        Ok(())
    }

    pub(super) fn is_handed_over(&self) -> bool {
        self.missing.load(SeqCst) == 0
    }

    pub(super) fn run(&self, shard: usize, backend: &mut dyn Backend) -> Result<(), BackendError> {
        assert!(
            self.is_handed_over(),
            "every shard hands its records over before any takes its own"
        );
        let Self { old, new, stamp, .. } = self;
        if !new.shards().contains(shard) {
            return Ok(());
        }
        backend.create(new, None)?;
        new.count_diverged(shard, old.diverged_weights(shard));
        let evict = TableEdit {
            table: new.clone(),
            stamp: *stamp,
            operation: EditOp::Expire { through: 0 },
        };
        let columns = mem::take(&mut *self.handed.columns(shard));
        columns.drain(old, |batch| {
            self.load(batch, backend)?;
            // Evicting as it goes leaves the same rows as evicting at the end, and takes no more memory than they do.
            if new.options().max_rows.is_some() { backend.edit(&evict) } else { Ok(()) }
        })
    }

    fn load(&self, batch: RecordBatch<'_>, backend: &mut dyn Backend) -> Result<(), BackendError> {
        if batch.copy == TableCopy::Counts {
            return backend.load(&self.new, batch);
        }
        let bytes = batch.keys.len() * self.new.record_bytes(batch.copy);
        // A buffer of `u64` keeps the records aligned for any dtype.
        let mut words = vec![0_u64; bytes.div_ceil(8)];
        let records = &mut cast_slice_mut(&mut words)[..bytes];
        convert(&self.old, &self.new, batch, records);
        // Only LFU's scores lie ahead of the clock.
        let is_lfu = self.new.options().evict == Some(Eviction::Lfu);
        let score = |entry| match batch.scores.get(entry) {
            Some(&score) if is_lfu || score < self.stamp.clock => score,
            _ => self.stamp.clock,
        };
        let scores = &(0..batch.keys.len()).map(score).collect::<Vec<_>>();
        backend
            .load(&self.new, RecordBatch { written: &self.ages(batch), scores, records, ..batch })
    }

    /// The version at which each row counts as written. A row that had no age counts as just written, and one that is
    /// overdue as due at the next version. Either may get a few versions more.
    fn ages(&self, batch: RecordBatch<'_>) -> Vec<u64> {
        let Some(lifetime) = self.new.options().expire_after else { return Vec::new() };
        let (version, spread) =
            (self.stamp.version, self.rows.load(SeqCst).div_ceil(ROWS_AN_AGE).max(1));
        let next_due = (version + 1).saturating_sub(lifetime);
        let age = |(entry, &key): (usize, &u64)| match batch.written.get(entry) {
            Some(&written) if written >= next_due => written,
            overdue => overdue.map_or(version, |_| next_due) + seed::derive(version, key) % spread,
        };
        batch.keys.iter().enumerate().map(age).collect()
    }
}

/// A conversion is dropped after every shard has run it and counted its rows, so the inherited row count can go.
impl Drop for Conversion {
    fn drop(&mut self) {
        self.new.inherit_rows(0);
    }
}

/// Writes the records of `batch` as `new` lays them out, with the optimizer state that carries over.
fn convert(old: &Table, new: &Table, batch: RecordBatch<'_>, out: &mut [u8]) {
    let [before, after] =
        [old, new].map(|table| table.optimizer().expect("a buffer has no options"));
    let (sources, size) = (after.moments_from(before), new.dtype().size());
    let (narrow, wide) = (new.initial_state_value::<f32>(), new.initial_state_value::<f64>());
    let fresh = if new.dtype() == DType::F32 { bytes_of(&narrow) } else { bytes_of(&wide) };
    let records = zip(
        batch.records.chunks(old.record_bytes(batch.copy)),
        out.chunks_mut(new.record_bytes(batch.copy)),
    );
    let mut row = vec![0.0; new.record_len()];
    for (&key, (record, out)) in zip(batch.keys, records) {
        let len = new.weights_in(key);
        let weight_bytes = |table: &Table| {
            if table.is_rows() { table.row_format.weight_bytes() } else { len * size }
        };
        let ((weights, state), (new_weights, new_state)) =
            (record.split_at(weight_bytes(old)), out.split_at_mut(weight_bytes(new)));
        if old.row_format == new.row_format {
            new_weights.copy_from_slice(weights);
        } else {
            old.row_format.read(weights, &mut row);
            new.row_format.write(&row, new_weights);
        }
        let moment_bytes = (after.state_len(len) / sources.len().max(1)).max(1) * size;
        let moments = if batch.copy == TableCopy::Live { &sources[..] } else { &[] };
        for (source, moment) in zip(moments, new_state.chunks_mut(moment_bytes)) {
            match source {
                Some(source) => {
                    moment.copy_from_slice(&state[source * moment_bytes..][..moment_bytes])
                }
                None => moment.chunks_mut(size).for_each(|value| value.copy_from_slice(fresh)),
            }
        }
    }
}
