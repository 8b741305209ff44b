//! One shard's rows of a row table.

use bytemuck::cast_slice;

use super::records::{AHEAD, Records};
use super::scratch::Scratch;
use crate::hardware::prefetch;
use crate::optimizer::Kernel;
use crate::shard::backend::{EditOp, TableEdit, TableStep};
use crate::shard::rows::{RowCounts, RowIndex};
use crate::table::{Column, Record, Sink, Table, TableCopy};
use crate::validate::{RowsOut, ValidatedRead, ValidatedScan};

#[derive(Debug)]
pub(super) struct Rows {
    width: usize,
    /// Each is a row followed by its optimizer state, so a step misses the cache once.
    records: Records,
}

impl Rows {
    pub(super) fn new(table: &Table, copy: TableCopy, seed: u64) -> Self {
        let expiry = table.expiry().filter(|_| copy == TableCopy::Live);
        Self {
            width: table.record_len(),
            records: Records::new(table.record_bytes(copy), RowIndex::new(expiry, seed)),
        }
    }

    pub(super) fn counts(&self) -> RowCounts {
        self.records.index.counts()
    }

    pub(super) fn step(
        &mut self,
        kernel: Kernel<f32>,
        step: &TableStep,
        shard: usize,
        scratch: &mut Scratch,
    ) {
        let Scratch { slots, mean, .. } = scratch;
        match &step.terms[..] {
            [term] => step_rows(
                &mut self.records,
                step,
                kernel.scale(term.scale),
                term.gradient.rows(shard),
                slots,
            ),
            _ => step_rows(&mut self.records, step, kernel, mean.of(step, shard), slots),
        }
    }

    pub(super) fn edit(&mut self, edit: &TableEdit, shard: usize) {
        let (before, records) = (self.counts(), &mut self.records);
        match &edit.operation {
            // Only a borrower's rows come with their optimizer state.
            EditOp::Assign(rows) | EditOp::Trained { records: rows, .. } => {
                for (key, values) in rows.rows(shard) {
                    let slot = records.write(key, edit.version);
                    records.index.set_diverged(slot, false);
                    let (given, state) = records.values.get_mut(slot).split_at_mut(values.len());
                    given.copy_from_slice(values);
                    state.fill(edit.table.initial_state_value());
                }
            }
            EditOp::Overwrite(rows) => {
                for (key, values) in rows.rows(shard) {
                    let slot = store(records, edit, key);
                    records.index.set_diverged(slot, false);
                    records.values.get_mut(slot)[..self.width].copy_from_slice(values);
                }
            }
            EditOp::SetState { states, .. } => {
                for (key, state) in states.of::<f32>(&edit.table, shard) {
                    let slot = store(records, edit, key);
                    records.values.get_mut(slot)[self.width..].copy_from_slice(state);
                }
            }
            EditOp::Delete(keys) => {
                for key in keys.of(shard) {
                    records.index.find(key).into_iter().for_each(|slot| records.swap_remove(slot));
                }
            }
            EditOp::Clear => {
                (0..records.index.len()).rev().for_each(|slot| records.swap_remove(slot))
            }
        }
        finish_version(records, &edit.table, edit.version, before);
    }

    pub(super) fn read(
        &self,
        read: &ValidatedRead,
        out: RowsOut<'_>,
        slots: &mut Vec<Option<usize>>,
    ) {
        let len = read.row_len();
        self.records.find_all(out.keys(), slots);
        for (number, row) in out.enumerate() {
            self.records.prefetch(slots, number, len);
            match slots[number] {
                Some(slot) => row.set_stored([&self.records.values.get(slot)[..len]]),
                None => row.set_missing(read.table()),
            }
        }
    }

    pub(super) fn list(&self, scan: &ValidatedScan) {
        let slots = scan.slots(&self.records.index);
        let rows: Vec<_> = slots.iter().map(|&slot| self.row(slot)).collect();
        scan.fill(&self.records.index, &slots, rows.concat());
    }

    pub(super) fn weights(&self) -> impl Iterator<Item = Record<'_>> {
        (0..self.records.index.len()).map(|slot| Record {
            key: self.records.index.key(slot),
            written: 0,
            has_diverged: false,
            bytes: cast_slice(self.row(slot)),
        })
    }

    pub(super) fn load(&mut self, record: Record<'_>) {
        let slot = self.records.write(record.key, record.written);
        self.records.values.get_mut(slot).copy_from_slice(record.bytes);
        self.records.index.set_diverged(slot, record.has_diverged);
    }

    pub(super) fn save(&mut self, table: &Table, copy: TableCopy, sink: &mut dyn Sink) {
        self.records.index.save(table, copy, sink);
        for block in self.records.values.lend(sink.budget()) {
            sink.put(table, copy, Column::Records, block);
        }
    }

    fn row(&self, slot: usize) -> &[f32] {
        &self.records.values.get(slot)[..self.width]
    }
}

/// The slot of a row that `edit` writes a part of. A new row has its first value, and fresh state.
fn store(records: &mut Records, TableEdit { table, version, .. }: &TableEdit, key: u64) -> usize {
    let stored = records.index.len();
    let slot = records.write(key, *version);
    if slot == stored {
        let (weights, state) = records.values.get_mut(slot).split_at_mut(table.record_len());
        table.first_row(key, weights);
        state.fill(table.initial_state_value());
    }
    slot
}

/// Steps each of `rows`, whose keys are distinct, and creates those that are missing.
fn step_rows<'a>(
    records: &mut Records,
    step: &TableStep,
    kernel: Kernel<f32>,
    rows: impl Iterator<Item = (u64, &'a [f32])> + Clone,
    slots: &mut Vec<Option<usize>>,
) {
    let (table, before) = (&*step.table, records.index.counts());
    let (width, state_len) = (table.record_len(), table.state_len());
    records.find_all(rows.clone().map(|(key, _)| key), slots);

    let mut coming = rows.clone().skip(AHEAD);
    for (number, (key, gradient)) in rows.enumerate() {
        coming.next().inspect(|(_, gradient)| prefetch::start(gradient.as_ptr(), width));
        records.prefetch(slots, number, width + state_len);
        let known = slots[number].inspect(|&slot| records.index.touch(slot, step.version));
        let slot = known.unwrap_or_else(|| records.write(key, step.version));
        let (weights, state) = records.values.get_mut(slot).split_at_mut(width);
        if known.is_none() {
            table.first_row(key, weights);
            state.fill(table.initial_state_value());
        }
        if kernel.apply(weights, state, gradient) > 0 {
            records.index.set_diverged(slot, true);
        }
    }
    finish_version(records, table, step.version, before);
}

/// Drops the rows that `version` outlives, and reports the change from `before` rows.
fn finish_version(records: &mut Records, table: &Table, version: u64, before: RowCounts) {
    while let Some(slot) = records.index.expired(version) {
        records.swap_remove(slot);
    }
    table.count_rows(records.index.counts(), before);
}
