//! Gives each key a slot, which is a dense number under which its record is stored, and keeps all else that is known of
//! a row under the same slot.

use std::mem;

use super::admission::Admission;
use super::directory::Directory;
use super::eviction::Quotas;
use super::expiry::Expiry;
use super::{Changes, RowStorage, Stamp};
use crate::base::seed;
use crate::memory::{Bits, Block};
use crate::table::{Column, Record, RecordBatch, RowCounts, Sink, Table, TableCopy};
use crate::validate::ValidatedScan;

/// The keys of one shard's rows of a table, with the state of the table's policies. Slots count from 0 without gaps, so
/// that a backend can keep each row's data in an array.
#[derive(Debug)]
pub struct RowIndex {
    pub(super) rows: Directory,
    pub(super) admission: Option<Admission>,
    pub(super) expiry: Option<Expiry>,
    pub(super) quotas: Option<Quotas>,
    /// The rows in which a step has left some weights unchanged to keep them finite.
    diverged: Bits,
    /// `None` until the first checkpoint, which holds all rows.
    changes: Option<Changes>,
    /// What the table knows of this shard's rows.
    reported: RowCounts,
    copy: TableCopy,
    shard: usize,
    seed: u64,
}

impl RowIndex {
    /// An empty index for `shard`'s rows of one copy of `table`. `seed` varies the hashing.
    pub fn new(table: &Table, copy: TableCopy, shard: usize, seed: u64) -> Self {
        let live = Some(table).filter(|_| copy == TableCopy::Live);
        Self {
            rows: Directory::new(seed::derive(seed, table.id.index() as u64)),
            admission: live.and_then(|table| Admission::new(table, shard)),
            expiry: live.and_then(|table| table.options().expire_after).map(|_| Expiry::new()),
            quotas: live.and_then(|table| Quotas::new(table, shard)),
            diverged: Bits::default(),
            changes: None,
            reported: RowCounts::default(),
            copy,
            shard,
            seed,
        }
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Marks or unmarks the row in `slot` as diverged.
    pub fn set_diverged(&mut self, slot: usize, has_diverged: bool) {
        if self.diverged.contains(slot) != has_diverged {
            self.diverged.set(slot, has_diverged);
            self.changes.iter_mut().for_each(|changes| changes.rows.set(slot, true));
        }
    }

    /// The key in `slot`.
    #[inline]
    pub fn key(&self, slot: usize) -> u64 {
        self.rows.key(slot)
    }

    /// The slot of `key`.
    #[inline(always)]
    pub fn find(&self, key: u64) -> Option<usize> {
        self.rows.slots.get(key)
    }

    /// The slot of each of `keys`. Look-ups are prefetched, so that their cache misses overlap.
    pub fn find_all(
        &self,
        keys: impl Iterator<Item = u64> + Clone,
    ) -> impl Iterator<Item = Option<usize>> {
        const AHEAD: usize = 32;
        let mut coming = keys.clone();
        coming.by_ref().take(AHEAD).for_each(|key| self.rows.slots.prefetch(key));
        keys.map(move |key| {
            coming.next().inspect(|&key| self.rows.slots.prefetch(key));
            self.find(key)
        })
    }

    /// Prefetches what a push of `key`, which may have a `slot`, changes besides its record.
    #[inline(always)]
    pub(crate) fn prefetch_write(&self, key: u64, slot: Option<usize>) {
        let Some(slot) = slot else {
            self.admission.iter().for_each(|admission| admission.prefetch(key));
            return self.rows.slots.prefetch(key);
        };
        self.expiry.iter().for_each(|expiry| expiry.ranking.scores.prefetch_word(slot));
        self.quotas.iter().for_each(|quotas| quotas.ranking.scores.prefetch_word(slot));
    }

    /// Tells the table how this shard's rows have changed since the last report.
    pub fn report(&mut self, table: &Table) {
        if self.copy == TableCopy::Live {
            // The sequencer reads the memory first and the ages then, so it never counts on rows that have left.
            self.expiry.iter_mut().for_each(|expiry| expiry.report(table));
            let changed = self.changes.as_ref().map_or(0, |changes| changes.rows.len());
            let now =
                RowCounts { stored: self.len() as u64, diverged: self.diverged.len(), changed };
            table.count_rows(now, mem::replace(&mut self.reported, now));
        }
    }

    /// Tells the table that this shard's rows are gone.
    pub fn retire(self, table: &Table) {
        table.count_rows(RowCounts::default(), self.reported);
    }

    /// What has changed since the last call. The first call, also after a table is cleared, only starts the tracking.
    pub fn take_changes(&mut self, table: &Table) -> Changes {
        let buckets = self.admission.as_mut().map(|admission| mem::take(&mut admission.changed));
        let mut changes = self.changes.replace(Changes::default()).unwrap_or_default();
        (changes.buckets, changes.stored) = (buckets.unwrap_or_default(), self.len() as u64);
        self.report(table);
        changes
    }

    /// Fills one page of `scan`. `read` returns the weights of the rows in the slots that it is given.
    pub fn list<E>(
        &self,
        scan: &ValidatedScan,
        read: impl FnOnce(&[usize]) -> Result<Vec<f32>, E>,
    ) -> Result<(), E> {
        let is_wanted = |slot| !scan.only_diverged || self.diverged.contains(slot);
        let (limit, mut found) = (scan.limit, Vec::new());
        let (start, bits) = scan.start().unwrap_or((0, self.rows.slots.stripe_bits()));
        if !scan.only_diverged || self.diverged.len() > 0 {
            found = self.rows.slots.in_order(start, bits, limit + 1, is_wanted);
        }
        let next = found.get(limit).map(|&(position, _)| (position, bits));
        let mut slots: Vec<_> = found.into_iter().take(limit).map(|(_, slot)| slot).collect();
        slots.sort_unstable();
        read(&slots).map(|values| {
            scan.fill(next, slots.iter().map(|&slot| self.key(slot)).collect(), values)
        })
    }

    /// Gives `sink` every column but the records, after the counts of admission.
    pub fn save(&mut self, table: &Table, sink: &mut dyn Sink) {
        self.admission.iter_mut().for_each(|admission| admission.save(table, sink));
        let written =
            self.expiry.as_mut().map(|expiry| (Column::Written, &mut expiry.ranking.scores));
        let scores =
            self.quotas.as_mut().map(|quotas| (Column::Scores, &mut quotas.ranking.scores));
        for (column, slabs) in
            [(Column::Keys, &mut self.rows.keys)].into_iter().chain(written).chain(scores)
        {
            for block in slabs.lend(sink.budget()) {
                sink.put(table, self.copy, column, block);
            }
        }
        if self.diverged.len() > 0 {
            let fill =
                |out: &mut [u8]| self.diverged.within(0..out.len()).for_each(|slot| out[slot] = 1);
            sink.put(
                table,
                self.copy,
                Column::Diverged,
                Block::filled(sink.budget(), self.len(), fill),
            );
        }
    }

    /// Takes in this shard's part of `batch`. `store` must set the whole record of the slot that it is given.
    pub fn load<'a, S: RowStorage<'a>>(
        &mut self,
        table: &'a Table,
        batch: RecordBatch<'a>,
        storage: &mut S,
        mut store: impl FnMut(&mut S, usize, &'a [u8]),
    ) {
        let records = batch.of(table, self.shard);
        if batch.copy == TableCopy::Counts {
            if let Some(admission) = &mut self.admission {
                records.for_each(|record| admission.load(record));
            }
            return;
        }
        for &key in batch.removed {
            self.find(key).into_iter().for_each(|slot| self.remove(slot, storage));
        }
        for Record { key, written, score, has_diverged, bytes } in records {
            let slot = if let Some(slot) = self.find(key) {
                self.expiry.iter_mut().for_each(|expiry| expiry.replace(slot, written, key));
                self.quotas.iter_mut().for_each(|quotas| quotas.ranking.replace(slot, score, key));
                slot
            } else {
                self.push(table, key, Stamp { version: written, clock: score }, storage)
            };
            self.set_diverged(slot, has_diverged);
            store(storage, slot, bytes);
        }
        self.maintain(table, batch.keys.len());
    }

    /// Ends a change of so many rows: queues the rows that leave next, and reports to the table.
    pub(super) fn maintain(&mut self, table: &Table, changed: usize) {
        self.expiry
            .iter_mut()
            .for_each(|expiry| expiry.ranking.maintain(changed, true, &self.rows));
        self.quotas.iter_mut().for_each(|quotas| quotas.maintain(changed, &self.rows));
        self.report(table);
    }

    /// Gives a new key the next slot of `storage`.
    pub(super) fn push<'a>(
        &mut self,
        table: &Table,
        key: u64,
        stamp: Stamp,
        storage: &mut impl RowStorage<'a>,
    ) -> usize {
        let slot = self.rows.push(key);
        self.expiry.iter_mut().for_each(|expiry| expiry.push(stamp.version, key));
        self.quotas.iter_mut().for_each(|quotas| quotas.push(stamp.clock, key));
        self.changes.iter_mut().for_each(|changes| changes.push(slot));
        storage.push(table);
        slot
    }

    /// Records a write of the row in `slot`.
    #[inline(always)]
    pub(super) fn touch(&mut self, slot: usize, stamp: Stamp) {
        self.expiry.iter_mut().for_each(|expiry| expiry.touch(slot, stamp.version));
        self.quotas.iter_mut().for_each(|quotas| quotas.touch(slot, stamp.clock));
        self.changes.iter_mut().for_each(|changes| changes.rows.set(slot, true));
    }

    /// Has two rows trade their slots. The caller moves their records.
    pub(crate) fn swap(&mut self, first: usize, second: usize) {
        self.rows.swap(first, second);
        self.diverged.swap(first, second);
        self.expiry.iter_mut().for_each(|expiry| expiry.ranking.swap(first, second, &self.rows));
        self.quotas.iter_mut().for_each(|quotas| quotas.ranking.swap(first, second, &self.rows));
        self.changes.iter_mut().for_each(|changes| changes.swap(first, second));
    }

    /// Removes the row in `slot`, and gives its slot to the last row.
    pub(super) fn remove<'a>(&mut self, slot: usize, storage: &mut impl RowStorage<'a>) {
        let (key, last) = (self.key(slot), self.len() - 1);
        self.rows.swap_remove(slot);
        self.diverged.swap(slot, last);
        self.diverged.set(last, false);
        self.expiry.iter_mut().for_each(|expiry| expiry.swap_remove(slot));
        self.quotas.iter_mut().for_each(|quotas| quotas.swap_remove(slot, key));
        self.changes.iter_mut().for_each(|changes| changes.swap_remove(slot, last, key));
        storage.swap_remove(slot);
    }

    /// Forgets every row and every count of admission.
    pub(super) fn clear(&mut self, table: &Table) {
        let mut old = mem::replace(self, Self::new(table, self.copy, self.shard, self.seed));
        self.reported = old.reported;
        if let Some(expiry) = &mut old.expiry {
            (0..old.rows.len()).rev().for_each(|slot| expiry.swap_remove(slot));
            expiry.report(table);
        }
    }
}
