//! Implements a row's life cycle once for every backend: admission, initialization, edits, expiry and eviction.

use super::RowIndex;
use crate::table::{Event, Table};
use crate::validate::EditOp;

/// Where a backend keeps the values of one shard's rows. Slots are those of the table's [`RowIndex`].
///
/// A backend may defer the writes, and then run them grouped by method, in the order in which the methods are declared
/// here.
pub trait RowStorage<'a> {
    /// Adds the next slot, with unspecified values.
    fn push(&mut self, table: &Table);

    /// Removes `slot`, and gives its number to the last slot.
    fn swap_remove(&mut self, slot: usize);

    /// Removes every slot.
    fn clear(&mut self, table: &Table);

    /// Gives a new row its [initial value](Table::first_row), and fresh optimizer state.
    fn initialize(&mut self, table: &Table, slot: usize, key: u64);

    /// Sets a row's weights, and gives it fresh optimizer state.
    fn reset(&mut self, table: &Table, slot: usize, weights: &'a [f32]);

    /// Sets a row's weights, and keeps its optimizer state.
    fn set_weights(&mut self, slot: usize, weights: &'a [f32]);

    /// Sets a row's optimizer state.
    fn set_state(&mut self, slot: usize, state: &'a [f32]);
}

/// When a change happens, by a table's two measures of time.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Stamp {
    /// The table's version count after the change.
    pub version: u64,
    /// The clock by which rows are evicted, which advances with the number of rows written.
    pub(crate) clock: u64,
}

/// Applies one version's changes to one shard's rows, and keeps their index and their storage consistent.
#[derive(Debug)]
pub struct RowWriter<'w, S> {
    table: &'w Table,
    stamp: Stamp,
    pub(crate) index: &'w mut RowIndex,
    /// The rows' values, on which the backend runs its optimizer step.
    pub storage: &'w mut S,
    written: usize,
    admitted: u64,
}

impl<'w, 'a, S: RowStorage<'a>> RowWriter<'w, S> {
    /// Starts the changes that `table` has at `stamp`.
    pub fn new(
        table: &'w Table,
        stamp: Stamp,
        index: &'w mut RowIndex,
        storage: &'w mut S,
    ) -> Self {
        Self { table, stamp, index, storage, written: 0, admitted: 0 }
    }

    /// The slot of `key`, if its row is stored.
    pub fn find(&self, key: u64) -> Option<usize> {
        self.index.find(key)
    }

    /// Counts a push of `key`, which has the slot `found` if it is stored. Call this once for each key of a step.
    ///
    /// Returns the slot of the row to step, which is initialized if it is new, or `None` if the key is not admitted yet.
    #[inline(always)]
    pub fn push(&mut self, key: u64, found: Option<usize>) -> Option<usize> {
        if found.is_none() {
            if self.index.admission.as_mut().is_some_and(|admission| !admission.admits(key)) {
                return None;
            }
            self.admitted += 1;
        }
        Some(self.store(key, found))
    }

    /// Marks a row as diverged: a step has left some of its weights unchanged to keep them finite.
    pub fn mark_diverged(&mut self, slot: usize) {
        self.index.set_diverged(slot, true);
    }

    /// Applies `shard`'s part of an edit, and [finishes](Self::finish). An edit stores its rows without admission.
    pub fn edit(mut self, operation: &'a EditOp, shard: usize) {
        let table = self.table;
        match operation {
            EditOp::Assign(rows) | EditOp::Trained { records: rows, .. } => {
                for (key, values) in rows.rows(shard) {
                    let slot = self.write(key, self.find(key));
                    self.index.set_diverged(slot, false);
                    // Only `Trained` rows come with their optimizer state.
                    let (weights, state) = values.split_at(table.record_len());
                    self.storage.reset(table, slot, weights);
                    if !state.is_empty() {
                        self.storage.set_state(slot, state);
                    }
                }
            }
            EditOp::Overwrite(rows) => {
                for (key, weights) in rows.rows(shard) {
                    let slot = self.store(key, self.find(key));
                    self.index.set_diverged(slot, false);
                    self.storage.set_weights(slot, weights);
                }
            }
            EditOp::SetState { states, .. } => {
                for (key, state) in states.of(table, shard) {
                    let slot = self.store(key, self.find(key));
                    self.storage.set_state(slot, state);
                }
            }
            EditOp::Delete(keys) => {
                for key in keys.of(shard) {
                    self.find(key)
                        .into_iter()
                        .for_each(|slot| self.index.remove(slot, self.storage));
                }
            }
            EditOp::Clear => {
                self.index.clear(table);
                self.storage.clear(table);
            }
            &EditOp::Expire { through } => return self.finish(through),
        }
        self.finish(0);
    }

    /// Removes the rows that have expired, those that were last written by version `expire_through`, and those beyond
    /// the table's `max_rows`. Then reports to the table.
    pub fn finish(mut self, expire_through: u64) {
        let (table, before) = (self.table, self.index.len());
        if let Some(lifetime) = table.options().expire_after {
            self.expire(self.stamp.version.saturating_sub(lifetime));
            table.count(Event::ExpiredEarly, self.expire(expire_through));
        }
        let evicted = self.remove_all(|index| index.quotas.as_mut()?.take_surplus(&index.rows));
        table.count(Event::Evicted, evicted);
        table.count(Event::Admitted, self.admitted);
        self.index.maintain(table, self.written + before - self.index.len());
    }

    /// Records a write of a row that is about to be stepped or partly set, and initializes it if it is new.
    #[inline(always)]
    fn store(&mut self, key: u64, found: Option<usize>) -> usize {
        let slot = self.write(key, found);
        if found.is_none() {
            self.storage.initialize(self.table, slot, key);
        }
        slot
    }

    #[inline(always)]
    fn write(&mut self, key: u64, found: Option<usize>) -> usize {
        self.written += 1;
        found.inspect(|&slot| self.index.touch(slot, self.stamp));
        found.unwrap_or_else(|| self.index.push(self.table, key, self.stamp, self.storage))
    }

    /// Removes the rows that were last written by version `through`, and returns their number.
    fn expire(&mut self, through: u64) -> u64 {
        let bound = if through == 0 { (0, 0) } else { (through.saturating_add(1), 0) };
        self.remove_all(|index| index.expiry.as_mut()?.ranking.take_lowest(0, bound, &index.rows))
    }

    fn remove_all(&mut self, next: impl Fn(&mut RowIndex) -> Option<usize>) -> u64 {
        let before = self.index.len();
        while let Some(slot) = next(self.index) {
            self.index.remove(slot, self.storage);
        }
        (before - self.index.len()) as u64
    }
}
