//! One shard's rows of a row table, in main memory.

use bytemuck::cast_slice;

use super::scratch::Scratch;
use crate::hardware::prefetch::{self, Cache};
use crate::memory::Slabs;
use crate::optimizer::Kernel;
use crate::shard::backend::{TableEdit, TableStep};
use crate::shard::rows::{RowIndex, RowStorage, RowWriter};
use crate::table::{Column, Record, Sink, Table, TableCopy};
use crate::validate::{RowsOut, ValidatedRead};

/// How many rows ahead of the current one are prefetched.
const AHEAD: usize = 12;

#[derive(Debug)]
pub(super) struct Rows {
    width: usize,
    pub(super) index: RowIndex,
    /// Each record is a row followed by its optimizer state, so a step misses the cache once.
    records: Slabs,
}

impl RowStorage<'_> for Slabs {
    fn push(&mut self, _: &Table) {
        self.push::<u8>();
    }

    fn swap_remove(&mut self, slot: usize) {
        self.swap_remove(slot);
    }

    fn initialize(&mut self, table: &Table, slot: usize, key: u64) {
        let (weights, state) = self.get_mut(slot).split_at_mut(table.record_len());
        table.first_row(key, weights);
        state.fill(table.initial_state_value());
    }

    fn reset(&mut self, table: &Table, slot: usize, weights: &[f32]) {
        self.set_weights(slot, weights);
        self.get_mut::<f32>(slot)[weights.len()..].fill(table.initial_state_value());
    }

    fn set_weights(&mut self, slot: usize, weights: &[f32]) {
        self.get_mut(slot)[..weights.len()].copy_from_slice(weights);
    }

    fn set_state(&mut self, slot: usize, state: &[f32]) {
        let record = self.get_mut(slot);
        let width = record.len() - state.len();
        record[width..].copy_from_slice(state);
    }
}

impl Rows {
    pub(super) fn new(table: &Table, copy: TableCopy, seed: u64) -> Self {
        let records = Slabs::new(table.record_bytes(copy));
        Self { width: table.record_len(), index: RowIndex::new(table, copy, seed), records }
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
            [term] => {
                self.step_rows(step, kernel.scale(term.scale), term.gradient.rows(shard), slots)
            }
            _ => self.step_rows(step, kernel, mean.of(step, shard), slots),
        }
    }

    /// Steps each of `rows`, whose keys are distinct.
    fn step_rows<'a>(
        &mut self,
        step: &TableStep,
        kernel: Kernel<f32>,
        rows: impl Iterator<Item = (u64, &'a [f32])> + Clone,
        slots: &mut Vec<Option<usize>>,
    ) {
        let (width, state_len) = (self.width, step.table.state_len());
        self.find_all(rows.clone().map(|(key, _)| key), slots);
        let mut writer =
            RowWriter::new(&step.table, step.version, &mut self.index, &mut self.records);
        let mut coming = rows.clone().skip(AHEAD);
        for (number, (key, gradient)) in rows.enumerate() {
            coming
                .next()
                .inspect(|(_, gradient)| prefetch::start(gradient.as_ptr(), width, Cache::Second));
            prefetch_after(writer.storage, slots, number, width + state_len);
            let slot = writer.store(key, slots[number]);
            let (weights, state) = writer.storage.get_mut(slot).split_at_mut(width);
            if kernel.apply(weights, state, gradient) > 0 {
                writer.mark_diverged(slot);
            }
        }
        writer.finish();
    }

    pub(super) fn edit(&mut self, edit: &TableEdit, shard: usize) {
        let mut writer =
            RowWriter::new(&edit.table, edit.version, &mut self.index, &mut self.records);
        writer.edit(&edit.operation, shard);
        writer.finish();
    }

    pub(super) fn read(
        &self,
        read: &ValidatedRead,
        out: RowsOut<'_>,
        slots: &mut Vec<Option<usize>>,
    ) {
        let len = read.row_len();
        self.find_all(out.keys(), slots);
        for (number, row) in out.enumerate() {
            prefetch_after(&self.records, slots, number, len);
            match slots[number] {
                Some(slot) => row.set_stored([&self.records.get(slot)[..len]]),
                None => row.set_missing(read.table()),
            }
        }
    }

    pub(super) fn weights(&self) -> impl Iterator<Item = Record<'_>> {
        (0..self.index.len()).map(|slot| Record {
            key: self.index.key(slot),
            written: 0,
            has_diverged: false,
            bytes: cast_slice(self.row(slot)),
        })
    }

    pub(super) fn load(&mut self, table: &Table, record: Record<'_>) {
        let (slot, _) = self.index.write(table, record.key, record.written, &mut self.records);
        self.records.get_mut(slot).copy_from_slice(record.bytes);
        self.index.set_diverged(slot, record.has_diverged);
    }

    pub(super) fn save(&mut self, table: &Table, copy: TableCopy, sink: &mut dyn Sink) {
        self.index.save(table, copy, sink);
        for block in self.records.lend(sink.budget()) {
            sink.put(table, copy, Column::Records, block);
        }
    }

    pub(super) fn row(&self, slot: usize) -> &[f32] {
        &self.records.get(slot)[..self.width]
    }

    /// Looks up all `keys` into `slots` in advance, so that their records can be prefetched.
    fn find_all(&self, keys: impl Iterator<Item = u64> + Clone, slots: &mut Vec<Option<usize>>) {
        slots.clear();
        slots.extend(self.index.find_all(keys));
    }
}

/// Prefetches the first `len` values of the record that comes a little after `slots[current]`.
#[inline(always)]
fn prefetch_after(records: &Slabs, slots: &[Option<usize>], current: usize, len: usize) {
    if let Some(&Some(slot)) = slots.get(current + 2 * AHEAD) {
        records.prefetch_place(slot);
    }
    if let Some(&Some(slot)) = slots.get(current + AHEAD) {
        prefetch::start(records.get::<f32>(slot).as_ptr(), len, Cache::Second);
    }
}
