//! The shards' work when a whole table is dropped, frozen, restored or converted.
//!
//! A table that replaces another keeps its id. So each shard has the same part of both tables, and no values pass
//! between shards.

use std::sync::Arc;

use bytemuck::{bytes_of, cast_slice_mut};

use super::{Backend, BackendError};
use crate::base::DType;
use crate::table::{Columns, RecordBatch, ShardSet, Table, TableCopy};

#[derive(Debug)]
pub(crate) enum Replacement {
    /// Frees a live or a frozen table.
    Remove(Arc<Table>),
    /// Gives a frozen table the current values of a live table.
    Freeze { live: Arc<Table>, frozen: Arc<Table> },
    /// Restores a live table from a frozen table. At `version`, each row is as old as it was when it was frozen.
    Thaw { frozen: Arc<Table>, live: Arc<Table>, version: u64 },
    /// Moves a table's values to a table with different optimizer state or expiry. Rows that had no age count as
    /// written at `version`.
    Convert { old: Arc<Table>, new: Arc<Table>, version: u64 },
}

impl Replacement {
    pub(crate) fn shards(&self) -> ShardSet {
        let (Self::Remove(table)
        | Self::Freeze { live: table, .. }
        | Self::Thaw { live: table, .. }
        | Self::Convert { new: table, .. }) = self;
        table.shards()
    }

    pub(crate) fn run(&self, shard: usize, backend: &mut dyn Backend) -> Result<(), BackendError> {
        if !self.shards().contains(shard) {
            return Ok(());
        }
        let inherit_divergence =
            |from: &Table, to: &Table| to.count_diverged(shard, from.diverged_weights(shard));
        match self {
            Self::Remove(table) if table.frozen.is_some() => {
                *table.columns(shard) = Columns::default();
                Ok(())
            }
            Self::Remove(table) => backend.remove(table),
            Self::Freeze { live, frozen } => {
                *frozen.columns(shard) =
                    Columns::collect(|sink| backend.save(live, sink))?.without_kept_copy();
                inherit_divergence(live, frozen);
                Ok(())
            }
            Self::Thaw { frozen, live, version } => {
                let then = frozen.frozen.as_ref().expect("it is frozen").version;
                let columns = frozen.columns(shard).clone();
                backend.create(live, None)?;
                inherit_divergence(frozen, live);
                columns.drain(frozen, |batch| {
                    let written: Vec<_> =
                        batch.written.iter().map(|written| written + (version - then)).collect();
                    backend.load(live, RecordBatch { written: &written, ..batch })
                })
            }
            Self::Convert { old, new, version } => {
                let columns = Columns::collect(|sink| backend.save(old, sink))?;
                backend.remove(old)?;
                backend.create(new, None)?;
                inherit_divergence(old, new);
                columns.drain(old, |batch| {
                    if batch.copy == TableCopy::Kept {
                        return backend.load(new, batch);
                    }
                    let ages = vec![*version; batch.keys.len()];
                    let bytes = batch.keys.len() * new.record_bytes(TableCopy::Live);
                    // A buffer of `u64` keeps the records aligned for any dtype.
                    let mut words = vec![0_u64; bytes.div_ceil(8)];
                    let records = &mut cast_slice_mut(&mut words)[..bytes];
                    convert(old, new, batch, records);
                    let written = if batch.written.is_empty() { &ages } else { batch.written };
                    backend.load(new, RecordBatch { written, records, ..batch })
                })
            }
        }
    }
}

/// A replacement is dropped after every shard has run it and counted its rows, so the inherited row count can go.
impl Drop for Replacement {
    fn drop(&mut self) {
        if let Self::Thaw { live: table, .. } | Self::Convert { new: table, .. } = self {
            table.inherit_rows(0);
        }
    }
}

/// Writes the records of `batch` as `new` lays them out, with the optimizer state that carries over.
fn convert(old: &Table, new: &Table, batch: RecordBatch<'_>, out: &mut [u8]) {
    let [before, after] =
        [old, new].map(|table| table.optimizer().expect("a buffer has no options"));
    let (sources, size) = (after.moments_from(before), new.dtype().size());
    let (narrow, wide) = (new.initial_state_value::<f32>(), new.initial_state_value::<f64>());
    let fresh = if new.dtype() == DType::F32 { bytes_of(&narrow) } else { bytes_of(&wide) };
    let records = batch.records.chunks(old.record_bytes(TableCopy::Live));
    for ((&key, record), out) in
        batch.keys.iter().zip(records).zip(out.chunks_mut(new.record_bytes(TableCopy::Live)))
    {
        let len = new.weights_in(key);
        let ((weights, state), (new_weights, new_state)) =
            (record.split_at(len * size), out.split_at_mut(len * size));
        new_weights.copy_from_slice(weights);
        let moment_bytes = (after.state_len(len) / sources.len().max(1)).max(1) * size;
        for (source, moment) in sources.iter().zip(new_state.chunks_mut(moment_bytes)) {
            match source {
                Some(source) => {
                    moment.copy_from_slice(&state[source * moment_bytes..][..moment_bytes])
                }
                None => moment.chunks_mut(size).for_each(|value| value.copy_from_slice(fresh)),
            }
        }
    }
}
