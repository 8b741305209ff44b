//! Saves all of a server's tables at one moment for a checkpoint, and loads them again.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Backend, BackendError};
use crate::format::StateSnapshot;
use crate::table::{RecordBatch, Sink, Table};

/// A request for everything that a server holds at one moment in its history.
pub struct SnapshotRequest {
    /// One sink for each shard.
    pub sinks: Vec<Box<dyn Sink + Send>>,
    /// Called once every shard has written all its records to its sink, and never if a shard fails.
    pub done: Box<dyn FnOnce(StateSnapshot) + Send>,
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
    /// The live tables, and then those of each named snapshot, in the same order as in `state`.
    pub(crate) tables: Vec<Arc<Table>>,
    /// Each shard takes one sink out of the request.
    pub(crate) request: Mutex<SnapshotRequest>,
}

impl PendingSnapshot {
    pub(super) fn run(&self, shard: usize, backend: &mut dyn Backend) -> Result<(), BackendError> {
        let mut sink = self.request.lock().sinks.pop().expect("a sink for each shard");
        sink.expect(self.tables.len());
        for table in self.tables.iter().filter(|table| table.shards().contains(shard)) {
            match table.frozen {
                Some(_) => table.columns(shard).save(table, &mut *sink),
                None => backend.save(table, &mut *sink)?,
            }
        }
        let StateSnapshot { tables, snapshots, .. } = &mut *self.state.lock();
        let frozen = snapshots.iter_mut().flat_map(|snapshot| &mut snapshot.tables);
        for (stored, table) in tables.iter_mut().chain(frozen).zip(&self.tables) {
            stored.diverged += table.diverged_weights(shard);
        }
        Ok(())
    }

    pub(super) fn finish(self) {
        (self.request.into_inner().done)(self.state.into_inner());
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
