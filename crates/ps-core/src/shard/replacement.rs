//! The shards' work when a whole table is dropped, frozen, restored or converted.
//!
//! A table that replaces another keeps its id. So each shard has the same part of a table and of its frozen copy.

use std::sync::Arc;

use super::{Backend, BackendError, Conversion};
use crate::table::{Columns, RecordBatch, ShardSet, Table, TableCopy};

#[derive(Debug)]
pub(crate) enum Replacement {
    /// Frees a live or a frozen table.
    Remove(Arc<Table>),
    /// Gives a frozen table the current values of a live table.
    Freeze { live: Arc<Table>, frozen: Arc<Table> },
    /// Restores a live table from a frozen table. At `version`, each row is as old as it was when it was frozen.
    Thaw { frozen: Arc<Table>, live: Arc<Table>, version: u64 },
    /// Moves a table's values to a table with other options.
    Convert(Box<Conversion>),
}

impl Replacement {
    pub(crate) fn shards(&self) -> ShardSet {
        match self {
            Self::Remove(table)
            | Self::Freeze { live: table, .. }
            | Self::Thaw { live: table, .. } => table.shards(),
            Self::Convert(conversion) => conversion.shards(),
        }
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
                let copies = [TableCopy::Live, TableCopy::Counts];
                *frozen.columns(shard) =
                    Columns::collect(frozen, &copies, |sink| backend.save(live, sink))?;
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
            Self::Convert(conversion) => conversion.run(shard, backend),
        }
    }
}

/// A replacement is dropped after every shard has run it and counted its rows, so the inherited row count can go.
impl Drop for Replacement {
    fn drop(&mut self) {
        if let Self::Thaw { live, .. } = self {
            live.inherit_rows(0);
        }
    }
}
