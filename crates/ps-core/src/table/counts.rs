//! The counts that the shards keep for a table, from which the sequencer judges memory and reports statistics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Table;

/// The counts of a table's present contents.
#[derive(Debug, Default)]
pub(super) struct Counts {
    rows: AtomicU64,
    /// The number of rows taken over from another table, which stands in for `rows` until the shards have counted them.
    pub(super) inherited_rows: AtomicU64,
    diverged_rows: AtomicU64,
    changed_rows: AtomicU64,
    disk_bytes: AtomicU64,
    /// If rows expire, how many were last written at each version.
    ages: Mutex<BTreeMap<u64, u64>>,
    /// For each shard of a tensor, how many weight updates were skipped to keep the weights finite. Shards progress
    /// through the history independently, so each shard changes only its own count.
    diverged_weights: Box<[AtomicU64]>,
}

impl Counts {
    pub(super) fn new(shards: usize) -> Self {
        Self { diverged_weights: (0..shards).map(|_| 0.into()).collect(), ..Self::default() }
    }
}

/// What one shard holds of a row table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RowCounts {
    pub(crate) stored: u64,
    pub(crate) diverged: u64,
    /// The rows that have changed since the last checkpoint.
    pub(crate) changed: u64,
}

/// Something that happens to rows, counted over one run of the server.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Admitted,
    Evicted,
    ExpiredEarly,
    /// A pull or a push has used a stored row.
    Used,
    ReadFromDisk,
}

/// How often each [`Event`] has happened.
pub(super) type Totals = [AtomicU64; Event::ReadFromDisk as usize + 1];

impl Table {
    /// Records that a shard's row counts changed from `before` to `now`, and updates the memory count.
    pub(crate) fn count_rows(&self, now: RowCounts, before: RowCounts) {
        if now != before {
            let change = now.stored.wrapping_sub(before.stored);
            let rows = self.counts.rows.fetch_add(change, Relaxed);
            self.memory
                .count_tables(self.rows_bytes(rows.wrapping_add(change)), self.rows_bytes(rows));
            self.counts
                .diverged_rows
                .fetch_add(now.diverged.wrapping_sub(before.diverged), Relaxed);
            self.counts.changed_rows.fetch_add(now.changed.wrapping_sub(before.changed), Relaxed);
        }
    }

    pub(crate) fn count_disk_bytes(&self, now: u64, before: u64) {
        self.counts.disk_bytes.fetch_add(now.wrapping_sub(before), Relaxed);
    }

    /// Records how the number of rows that were last written at some versions has changed.
    pub(crate) fn count_ages(&self, changes: impl Iterator<Item = (u64, i64)>) {
        let mut ages = self.counts.ages.lock();
        for (version, change) in changes {
            let rows = ages.entry(version).or_default();
            *rows = rows.wrapping_add_signed(change);
            if *rows == 0 {
                ages.remove(&version);
            }
        }
    }

    /// The earliest versions that last wrote any rows, each with its number of rows, until there are at least `rows`.
    pub(crate) fn oldest_rows(&self, mut rows: u64) -> Vec<(u64, u64)> {
        let is_needed = |&(_, count): &(u64, u64)| {
            let fewer = rows.saturating_sub(count);
            std::mem::replace(&mut rows, fewer) > 0
        };
        self.counts
            .ages
            .lock()
            .iter()
            .map(|(&version, &count)| (version, count))
            .take_while(is_needed)
            .collect()
    }

    pub(crate) fn count(&self, event: Event, rows: u64) {
        if rows > 0 {
            self.totals[event as usize].fetch_add(rows, Relaxed);
        }
    }

    pub(crate) fn total(&self, event: Event) -> u64 {
        self.totals[event as usize].load(Relaxed)
    }

    /// Resets `shard`'s count of diverged weights, after the values in its range of a tensor have been replaced.
    pub(crate) fn reset_divergence(&self, shard: usize) {
        self.counts.diverged_weights[shard].store(0, Relaxed);
    }

    /// Records that a step on `shard` left `count` weights of a tensor unchanged to keep them finite.
    pub fn count_diverged(&self, shard: usize, count: u64) {
        if count > 0 {
            self.counts.diverged_weights[shard].fetch_add(count, Relaxed);
        }
    }

    pub(crate) fn diverged_weights(&self, shard: usize) -> u64 {
        self.counts.diverged_weights[shard].load(Relaxed)
    }

    pub(crate) fn rows(&self) -> u64 {
        self.counts.rows.load(Relaxed).max(self.counts.inherited_rows.load(Relaxed))
    }

    pub(crate) fn changed_rows(&self) -> u64 {
        self.counts.changed_rows.load(Relaxed)
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        self.counts.disk_bytes.load(Relaxed)
    }

    /// Makes the table report at least `rows` rows, until this is called with 0.
    pub(crate) fn inherit_rows(&self, rows: u64) {
        self.counts.inherited_rows.store(rows, Relaxed);
    }

    pub(crate) fn diverged(&self) -> u64 {
        if self.is_rows() {
            return self.counts.diverged_rows.load(Relaxed);
        }
        self.counts.diverged_weights.iter().map(|count| count.load(Relaxed)).sum()
    }
}
