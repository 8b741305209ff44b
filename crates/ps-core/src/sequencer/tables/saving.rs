//! Tracks which checkpoint holds each table whole, so that later checkpoints can hold only its changes.

use super::{Entry, Tables};
use crate::format::Saved;
use crate::table::TableCopy;

/// About how many bytes the next checkpoint takes.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct UnsavedBytes {
    /// If it holds everything.
    pub full: u64,
    /// If it holds only what has changed.
    pub incremental: u64,
}

impl Entry {
    /// Which of the table's copies the last checkpoint can stand for. A tensor that has changed is saved whole.
    fn still_saved(&self) -> Saved {
        let (saved, version) = (self.history.saved, self.history.version);
        Saved {
            live: saved.live.filter(|_| self.table.is_rows() || saved.version == version),
            version,
            ..saved
        }
    }
}

impl Tables {
    /// Decides what checkpoint `number` holds whole.
    pub(crate) fn begin_checkpoint(&mut self, number: u64, is_incremental: bool) {
        let frozen = self.snapshots.values_mut().flat_map(|snapshot| &mut snapshot.entries);
        for entry in self.live.values_mut().chain(frozen) {
            let Saved { live, kept, version } = entry.still_saved();
            let [live, kept] =
                [live, kept].map(|earlier| earlier.filter(|_| is_incremental).or(Some(number)));
            entry.history.saved =
                Saved { live, kept: kept.filter(|_| entry.history.kept.is_some()), version };
        }
    }

    pub(crate) fn unsaved_bytes(&self) -> UnsavedBytes {
        let mut bytes = UnsavedBytes::default();
        for entry in
            self.live.values().chain(self.snapshots.values().flat_map(|snapshot| &snapshot.entries))
        {
            let (table, saved) = (&entry.table, entry.still_saved());
            let size =
                |copy, records: u64| records * (table.record_bytes(copy) + size_of::<u64>()) as u64;
            let records = table.rows() + table.tile_count() as u64;
            let live = size(TableCopy::Live, records) + table.counts_bytes();
            let kept = entry.history.kept.map_or(0, |_| size(TableCopy::Kept, records));
            bytes.full += live + kept;
            bytes.incremental +=
                saved.live.map_or(live, |_| size(TableCopy::Live, table.changed_rows()));
            bytes.incremental += saved.kept.map_or(kept, |_| 0);
        }
        bytes
    }
}
