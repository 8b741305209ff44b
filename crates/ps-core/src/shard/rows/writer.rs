//! Implements a row's life cycle once for every backend: initialization, edits, expiry and removal.

use super::RowIndex;
use crate::table::{RowCounts, Table};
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

    /// Gives a new row its [initial value](Table::first_row), and fresh optimizer state.
    fn initialize(&mut self, table: &Table, slot: usize, key: u64);

    /// Sets a row's weights, and gives it fresh optimizer state.
    fn reset(&mut self, table: &Table, slot: usize, weights: &'a [f32]);

    /// Sets a row's weights, and keeps its optimizer state.
    fn set_weights(&mut self, slot: usize, weights: &'a [f32]);

    /// Sets a row's optimizer state.
    fn set_state(&mut self, slot: usize, state: &'a [f32]);
}

/// Applies one version's changes to one shard's rows, and keeps their index and their storage consistent.
#[derive(Debug)]
pub struct RowWriter<'w, S> {
    table: &'w Table,
    version: u64,
    index: &'w mut RowIndex,
    /// The rows' values, on which the backend runs its optimizer step.
    pub storage: &'w mut S,
    before: RowCounts,
}

impl<'w, 'a, S: RowStorage<'a>> RowWriter<'w, S> {
    /// Starts the changes that make `version` of `table`.
    pub fn new(
        table: &'w Table,
        version: u64,
        index: &'w mut RowIndex,
        storage: &'w mut S,
    ) -> Self {
        Self { table, version, before: index.counts(), index, storage }
    }

    /// The slot of a row that is about to be stepped or partly set. A row that is not stored yet is initialized. A
    /// caller that has already looked the key up passes the slot as `known`.
    #[inline]
    pub fn store(&mut self, key: u64, known: Option<usize>) -> usize {
        if let Some(slot) = known {
            self.index.touch(slot, self.version);
            return slot;
        }
        let (slot, is_new) = self.index.write(self.table, key, self.version, self.storage);
        if is_new {
            self.storage.initialize(self.table, slot, key);
        }
        slot
    }

    /// Marks a row as diverged: a step has left some of its weights unchanged to keep them finite.
    pub fn mark_diverged(&mut self, slot: usize) {
        self.index.set_diverged(slot, true);
    }

    /// Applies `shard`'s part of an edit.
    pub fn edit(&mut self, operation: &'a EditOp, shard: usize) {
        let table = self.table;
        match operation {
            EditOp::Assign(rows) | EditOp::Trained { records: rows, .. } => {
                for (key, values) in rows.rows(shard) {
                    let (slot, _) = self.index.write(table, key, self.version, self.storage);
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
                    let slot = self.store(key, None);
                    self.index.set_diverged(slot, false);
                    self.storage.set_weights(slot, weights);
                }
            }
            EditOp::SetState { states, .. } => {
                for (key, state) in states.of(table, shard) {
                    let slot = self.store(key, None);
                    self.storage.set_state(slot, state);
                }
            }
            EditOp::Delete(keys) => {
                for key in keys.of(shard) {
                    self.index.find(key).into_iter().for_each(|slot| self.remove(slot));
                }
            }
            EditOp::Clear => (0..self.index.len()).rev().for_each(|slot| self.remove(slot)),
        }
    }

    /// Removes the rows that have expired at this version, and reports the new number of rows to the table.
    pub fn finish(mut self) {
        while let Some(slot) = self.index.expired(self.version) {
            self.remove(slot);
        }
        self.table.count_rows(self.index.counts(), self.before);
    }

    fn remove(&mut self, slot: usize) {
        self.index.swap_remove(slot);
        self.storage.swap_remove(slot);
    }
}
