//! One shard's rows of a row table.

use bytemuck::cast_slice;

use super::add_scaled;
use super::records::{AHEAD, Records};
use crate::engine::{
    Column, Edition, Fetch, Listing, Operation, Record, RowIndex, RowsOut, Sink, Table, TableEdit,
    TableStep,
};
use crate::{Kernel, prefetch};

#[derive(Debug)]
pub(super) struct Rows {
    width: usize,
    /// Each is a row followed by its optimizer state, so a step misses the cache once.
    records: Records,
    /// Scratch for a sync step's mean.
    mean: Records,
    /// Scratch for the slots of one request's keys.
    slots: Vec<Option<usize>>,
}

impl Rows {
    pub(super) fn new(table: &Table, edition: Edition, seed: u64) -> Self {
        let expiry = table.expiry().filter(|_| edition == Edition::Live);
        Self {
            width: table.record_len(),
            records: Records::new(table.record_bytes(edition), RowIndex::new(expiry, seed)),
            mean: Records::new(table.record_bytes(Edition::Kept), RowIndex::new(None, seed)),
            slots: Vec::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.records.index.len()
    }

    /// Returns how many weights were left unchanged to keep them finite.
    pub(super) fn step(&mut self, kernel: Kernel<f32>, step: &TableStep, shard: usize) -> u64 {
        let Self { records, mean, slots, .. } = self;
        if let [term] = &step.terms[..] {
            return step_rows(
                records,
                step,
                kernel.scale(term.scale),
                term.gradient.rows(shard),
                slots,
            );
        }
        mean.clear();
        for term in &step.terms {
            for (key, gradient) in term.gradient.rows(shard) {
                add_scaled(mean.write(key, 0, |sum| sum.fill(0.0)), term.scale, gradient);
            }
        }
        let rows = (0..mean.index.len()).map(|slot| (mean.index.key(slot), mean.values.get(slot)));
        step_rows(records, step, kernel, rows, slots)
    }

    pub(super) fn edit(&mut self, edit: &TableEdit, shard: usize) {
        let (before, records) = (self.len(), &mut self.records);
        match &edit.operation {
            Operation::Assign(rows) => {
                for (key, row) in rows.rows(shard) {
                    let (weights, state) =
                        records.write(key, edit.version, |_| {}).split_at_mut(self.width);
                    weights.copy_from_slice(row);
                    state.fill(edit.table.initial_state_value());
                }
            }
            Operation::Trained { records: trained, .. } => {
                for (key, record) in trained.rows(shard) {
                    records.write(key, edit.version, |_| {}).copy_from_slice(record);
                }
            }
            Operation::Delete(keys) => {
                for key in keys.of(shard) {
                    records.index.find(key).into_iter().for_each(|slot| records.swap_remove(slot));
                }
            }
            Operation::Clear => (0..before).rev().for_each(|slot| records.swap_remove(slot)),
        }
        finish_version(records, &edit.table, edit.version, before);
    }

    pub(super) fn read(&mut self, fetch: &Fetch, out: RowsOut<'_>) {
        let len = fetch.row_len();
        self.records.find_all(out.keys(), &mut self.slots);
        for (number, row) in out.enumerate() {
            self.records.prefetch(&self.slots, number, len);
            match self.slots[number] {
                Some(slot) => row.set_stored([&self.records.values.get(slot)[..len]]),
                None => row.set_missing(fetch.table()),
            }
        }
    }

    pub(super) fn list(&self, listing: &Listing) {
        let rows: Vec<_> = listing.slots(&self.records.index).map(|slot| self.row(slot)).collect();
        listing.fill(&self.records.index, rows.concat());
    }

    pub(super) fn weights(&self) -> impl Iterator<Item = Record<'_>> {
        (0..self.len()).map(|slot| Record {
            key: self.records.index.key(slot),
            written: 0,
            bytes: cast_slice(self.row(slot)),
        })
    }

    pub(super) fn load(&mut self, record: Record<'_>) {
        self.records
            .write(record.key, record.written, |_| {})
            .copy_from_slice(cast_slice(record.bytes));
    }

    pub(super) fn save(&mut self, table: &Table, edition: Edition, sink: &mut dyn Sink) {
        self.records.index.save(table, edition, sink);
        for block in self.records.values.lend(sink.budget()) {
            sink.put(table, edition, Column::Records, block);
        }
    }

    fn row(&self, slot: usize) -> &[f32] {
        &self.records.values.get(slot)[..self.width]
    }
}

/// Steps each of `rows`, whose keys are distinct, and creates those that are missing.
fn step_rows<'a>(
    records: &mut Records,
    step: &TableStep,
    kernel: Kernel<f32>,
    rows: impl Iterator<Item = (u64, &'a [f32])> + Clone,
    slots: &mut Vec<Option<usize>>,
) -> u64 {
    let (table, before) = (&*step.table, records.index.len());
    let (width, state_len) = (table.record_len(), table.state_len());
    records.find_all(rows.clone().map(|(key, _)| key), slots);

    let (mut diverged, mut coming) = (0, rows.clone().skip(AHEAD));
    for (number, (key, gradient)) in rows.enumerate() {
        coming.next().inspect(|(_, gradient)| prefetch::start(gradient.as_ptr(), width));
        records.prefetch(slots, number, width + state_len);
        let record = match slots[number] {
            Some(slot) => {
                records.index.touch(slot, step.version);
                records.values.get_mut(slot)
            }
            None => records.write(key, step.version, |record| {
                let (weights, state) = record.split_at_mut(width);
                table.first_row(key, weights);
                state.fill(table.initial_state_value());
            }),
        };
        let (weights, state) = record.split_at_mut(width);
        diverged += kernel.apply(weights, state, gradient);
    }
    finish_version(records, table, step.version, before);
    diverged
}

/// Drops the rows that `version` outlives, and reports the change from `before` rows.
fn finish_version(records: &mut Records, table: &Table, version: u64, before: usize) {
    while let Some(slot) = records.index.expired(version) {
        records.swap_remove(slot);
    }
    table.count_rows(records.index.len(), before);
}
