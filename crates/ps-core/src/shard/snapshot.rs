//! Saves all of a server's tables at one moment for a checkpoint, and loads them again. An incremental checkpoint
//! gets only what has changed since the previous one.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Backend, BackendError, Changes, StagedParts};
use crate::format::{Saved, StateSnapshot};
use crate::memory::{Bits, Block, Budget};
use crate::table::{Column, RecordBatch, Sink, Table, TableCopy};

/// A request for everything that a server holds at one moment in its history.
pub struct SnapshotRequest {
    /// What the snapshot is for.
    pub purpose: SnapshotPurpose,
    /// One sink for each shard.
    pub sinks: Vec<Box<dyn Sink + Send>>,
    /// Called once every shard has written all its records to its sink, and never if a shard fails.
    pub done: Box<dyn FnOnce(StateSnapshot, StagedParts) + Send>,
}

/// What a [`SnapshotRequest`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotPurpose {
    /// One of the server's own checkpoints.
    Checkpoint {
        /// The number of the checkpoint.
        number: u64,
        /// Whether the sinks get only what the earlier checkpoints lack. The previous checkpoint must have succeeded, or be
        /// the one that the server has recovered from.
        is_incremental: bool,
    },
    /// A whole copy for a replica, which has no bearing on the server's own checkpoints.
    Copy,
}

impl fmt::Debug for SnapshotRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SnapshotRequest").finish_non_exhaustive()
    }
}

/// A [`SnapshotRequest`] on its way through the shards.
#[derive(Debug)]
pub(crate) struct PendingSnapshot {
    pub(crate) state: Mutex<StateSnapshot>,
    pub(crate) staged: StagedParts,
    /// The live tables, and then those of each named snapshot, in the same order as in `state`.
    pub(crate) tables: Vec<Arc<Table>>,
    /// Each shard takes one sink out of the request.
    pub(crate) request: Mutex<SnapshotRequest>,
}

impl PendingSnapshot {
    pub(super) fn is_checkpoint(&self) -> bool {
        self.request.lock().purpose != SnapshotPurpose::Copy
    }

    pub(super) fn run(&self, shard: usize, backend: &mut dyn Backend) -> Result<(), BackendError> {
        let (purpose, mut sink) = {
            let mut request = self.request.lock();
            (request.purpose, request.sinks.pop().expect("a sink for each shard"))
        };
        sink.expect(self.tables.len());
        let saved: Vec<_> =
            self.state.lock().all_tables_mut().map(|stored| stored.history.saved).collect();
        let mut rows = vec![0; self.tables.len()];
        for ((table, saved), rows) in self.tables.iter().zip(saved).zip(&mut rows) {
            if !table.shards().contains(shard) {
                continue;
            }
            let SnapshotPurpose::Checkpoint { number, .. } = purpose else {
                // Only an estimate of the rows is at hand, since taking the changes would spoil the next checkpoint.
                *rows = table.rows() / table.shards().iter().count() as u64;
                save(table, shard, backend, &mut *sink)?;
                continue;
            };
            let has_changes = table.is_rows() && table.frozen.is_none();
            let changes =
                if has_changes { backend.take_changes(table)? } else { Changes::default() };
            *rows = changes.stored;
            let mut unsaved = Unsaved::new(&mut *sink, number, saved, changes, table);
            if !unsaved.is_nothing() {
                save(table, shard, backend, &mut unsaved)?;
            }
        }
        for ((stored, table), rows) in
            self.state.lock().all_tables_mut().zip(&self.tables).zip(rows)
        {
            stored.diverged += table.diverged_weights(shard);
            stored.rows += rows;
        }
        Ok(())
    }

    pub(super) fn finish(self) {
        let (request, mut state) = (self.request.into_inner(), self.state.into_inner());
        if request.purpose == SnapshotPurpose::Copy {
            state.all_tables_mut().for_each(|table| table.history.saved = Saved::default());
        }
        (request.done)(state, self.staged);
    }
}

fn save(
    table: &Table,
    shard: usize,
    backend: &mut dyn Backend,
    sink: &mut dyn Sink,
) -> Result<(), BackendError> {
    if table.frozen.is_none() {
        return backend.save(table, sink);
    }
    table.columns(shard).save(table, sink);
    Ok(())
}

/// Passes on the records of one table that no earlier checkpoint holds as they are.
struct Unsaved<'a> {
    sink: &'a mut dyn Sink,
    /// The number of the checkpoint that is being written.
    number: u64,
    saved: Saved,
    rows: Arc<Bits>,
    buckets: Arc<Bits>,
    /// The column of the last block, and how many of its entries have been seen.
    seen: Option<((TableCopy, Column), usize)>,
}

impl<'a> Unsaved<'a> {
    /// Passes on the removed keys at once.
    fn new(
        sink: &'a mut dyn Sink,
        number: u64,
        saved: Saved,
        changes: Changes,
        table: &Table,
    ) -> Self {
        let Changes { rows, removed, buckets, .. } = changes;
        for keys in removed.chunks(1 << 16).filter(|_| saved.live != Some(number)) {
            let block = Block::filled(sink.budget(), size_of_val(keys), |out| {
                out.copy_from_slice(bytemuck::cast_slice(keys))
            });
            sink.put(table, TableCopy::Live, Column::Removed, block);
        }
        Self { sink, number, saved, rows: rows.into(), buckets: buckets.into(), seen: None }
    }

    fn is_nothing(&self) -> bool {
        ![self.saved.live, self.saved.kept].contains(&Some(self.number))
            && self.rows.len() + self.buckets.len() == 0
    }
}

impl Sink for Unsaved<'_> {
    fn budget(&self) -> &Arc<dyn Budget> {
        self.sink.budget()
    }

    fn put(&mut self, table: &Table, copy: TableCopy, column: Column, block: Block) {
        let chosen = match copy {
            _ if self.saved.of(copy) == Some(self.number) => {
                return self.sink.put(table, copy, column, block);
            }
            TableCopy::Live => &self.rows,
            TableCopy::Counts => &self.buckets,
            TableCopy::Kept => return,
        };
        let first =
            self.seen.filter(|(last, _)| *last == (copy, column)).map_or(0, |(_, entries)| entries);
        let entry_bytes = table.entry_bytes(copy, column);
        self.seen = Some(((copy, column), first + block.len() / entry_bytes));
        let block = block.select(entry_bytes, first, chosen);
        if block.len() > 0 {
            self.sink.put(table, copy, column, block);
        }
    }
}

impl Table {
    /// Stores `shard`'s records of `batch`: in `backend`, unless the table is part of a named snapshot.
    pub fn load(
        &self,
        shard: usize,
        backend: &mut dyn Backend,
        batch: RecordBatch<'_>,
    ) -> Result<(), BackendError> {
        if self.frozen.is_none() {
            return backend.load(self, batch);
        }
        self.load_frozen(shard, batch);
        Ok(())
    }
}
