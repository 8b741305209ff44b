//! One shard's rows of a row table, in main memory and, beyond the memory limit, on disk.

use std::mem;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};

use super::scratch::Scratch;
use crate::base::{Result, seed};
use crate::hardware::prefetch::{self, Cache};
use crate::memory::{SpillSpace, Tiered};
use crate::optimizer::Kernel;
use crate::shard::backend::{TableEdit, TableStep};
use crate::shard::rows::{RowIndex, RowStorage, RowWriter};
use crate::table::{Column, Event, RecordBatch, RowFormat, Sink, Table, TableCopy};
use crate::validate::{RowsOut, ValidatedRead, ValidatedScan};

/// How many rows ahead of the current one are prefetched.
const AHEAD: usize = 12;

#[derive(Debug)]
pub(super) struct Rows {
    pub(super) index: RowIndex,
    records: Records,
    copy: TableCopy,
    /// Any description of the table, since all share their counts.
    table: Arc<Table>,
    reported_disk_bytes: u64,
}

/// Each record is a row followed by its optimizer state, so a step misses the cache once.
#[derive(Debug)]
struct Records {
    all: Tiered,
    format: RowFormat,
    /// One row's weights in `f32`, if records hold them in 16 bits.
    wide: Vec<f32>,
}

impl RowStorage<'_> for Records {
    fn push(&mut self, _: &Table) {
        self.all.push();
    }

    fn swap_remove(&mut self, slot: usize) {
        self.all.swap_remove(slot);
    }

    fn clear(&mut self, table: &Table) {
        self.all = Tiered::new(table.record_bytes(TableCopy::Live));
    }

    fn initialize(&mut self, table: &Table, slot: usize, key: u64) {
        let (weights, state) = self.all.overwrite(slot).split_at_mut(self.format.weight_bytes());
        if self.format.is_narrow() {
            table.first_row(key, &mut self.wide);
            self.format.write(&self.wide, weights);
        } else {
            table.first_row(key, cast_slice_mut(weights));
        }
        cast_slice_mut::<_, f32>(state).fill(table.initial_state_value());
    }

    fn reset(&mut self, table: &Table, slot: usize, weights: &[f32]) {
        let (own, state) = self.all.overwrite(slot).split_at_mut(self.format.weight_bytes());
        self.format.write(weights, own);
        cast_slice_mut::<_, f32>(state).fill(table.initial_state_value());
    }

    fn set_weights(&mut self, slot: usize, weights: &[f32]) {
        self.format.write(weights, self.all.get_mut(slot));
    }

    fn set_state(&mut self, slot: usize, state: &[f32]) {
        self.all.get_mut::<u8>(slot)[self.format.weight_bytes()..]
            .copy_from_slice(cast_slice(state));
    }
}

impl Records {
    /// Returns whether the step kept all of the row's weights finite. `seed` gives the seed for rounding.
    #[inline(always)]
    fn step(
        &mut self,
        slot: usize,
        kernel: &Kernel<f32>,
        gradient: &[f32],
        seed: impl Fn() -> u64,
    ) -> bool {
        let (weights, state) =
            self.all.get_mut::<f32>(slot).split_at_mut(self.format.weight_bytes() / 4);
        if !self.format.is_narrow() {
            return kernel.apply(weights, state, gradient) == 0;
        }
        self.format.read(cast_slice(weights), &mut self.wide);
        let diverged = kernel.apply(&mut self.wide, state, gradient);
        self.format.write_stochastically(&mut self.wide, seed(), cast_slice_mut(weights))
            && diverged == 0
    }

    /// Gets the first `bytes` of the records ready that come after `slots[current]`, from disk and from main memory.
    /// `next_fetch` starts at 0.
    #[inline(always)]
    fn look_ahead(
        &mut self,
        slots: &[Option<usize>],
        current: usize,
        bytes: usize,
        next_fetch: &mut usize,
    ) {
        if current == *next_fetch {
            *next_fetch = current.saturating_add(self.all.fetch_len());
            self.all.fetch(slots[current..].iter().take(self.all.fetch_len()).flatten().copied());
        }
        self.all.prefetch(
            [AHEAD, 2 * AHEAD].map(|ahead| slots.get(current + ahead).copied().flatten()),
            bytes,
        );
    }
}

impl Rows {
    pub(super) fn new(table: &Table, copy: TableCopy, shard: usize, seed: u64) -> Self {
        let (all, format) = (Tiered::new(table.record_bytes(copy)), table.row_format);
        Self {
            index: RowIndex::new(table, copy, shard, seed),
            records: Records {
                all,
                format,
                wide: vec![0.0; if format.is_narrow() { format.width } else { 0 }],
            },
            copy,
            table: table.relabelled(table.schema.clone()).into(),
            reported_disk_bytes: 0,
        }
    }

    pub(super) fn step(
        &mut self,
        kernel: Kernel<f32>,
        step: &TableStep,
        shard: usize,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { slots, mean, .. } = scratch;
        match &step.terms[..] {
            [term] => {
                self.step_rows(step, kernel.scale(term.scale), term.gradient.rows(shard), slots)
            }
            _ => self.step_rows(step, kernel, mean.of(step, shard), slots),
        }
        self.settle(slots)
    }

    /// Steps each of `rows`, whose keys are distinct.
    fn step_rows<'a>(
        &mut self,
        step: &TableStep,
        kernel: Kernel<f32>,
        rows: impl Iterator<Item = (u64, &'a [f32])> + Clone,
        slots: &mut Vec<Option<usize>>,
    ) {
        let (table, record_bytes) = (&*step.table, step.table.record_bytes(TableCopy::Live));
        let step_seed = seed::derive(table.name_seed, step.stamp.version);
        self.find_all(rows.clone().map(|(key, _)| key), slots);
        let mut writer = RowWriter::new(table, step.stamp, &mut self.index, &mut self.records);
        let (mut coming, mut next_fetch) = (rows.clone().zip(slots.iter()).skip(AHEAD), 0);
        for (number, (key, gradient)) in rows.enumerate() {
            if let Some(((key, gradient), &slot)) = coming.next() {
                prefetch::start(gradient.as_ptr(), gradient.len(), Cache::Second);
                writer.index.prefetch_write(key, slot);
            }
            writer.storage.look_ahead(slots, number, record_bytes, &mut next_fetch);
            if let Some(slot) = writer.push(key, slots[number])
                && !writer.storage.step(slot, &kernel, gradient, || seed::derive(step_seed, key))
            {
                writer.mark_diverged(slot);
            }
        }
        writer.finish(step.expire_through);
    }

    pub(super) fn edit(&mut self, edit: &TableEdit, shard: usize) -> Result<()> {
        RowWriter::new(&edit.table, edit.stamp, &mut self.index, &mut self.records)
            .edit(&edit.operation, shard);
        self.settle(&[])
    }

    pub(super) fn read(
        &mut self,
        read: &ValidatedRead,
        out: RowsOut<'_>,
        slots: &mut Vec<Option<usize>>,
    ) -> Result<()> {
        let (format, mut next_fetch) = (self.records.format, 0);
        let bytes = format.weight_bytes() + size_of::<f32>() * (read.row_len() - format.width);
        self.find_all(out.keys(), slots);
        for (number, row) in out.enumerate() {
            self.records.look_ahead(slots, number, bytes, &mut next_fetch);
            match slots[number] {
                Some(slot) => format.read(self.records.all.get(slot), row.stored()),
                None => row.set_missing(read.table()),
            }
        }
        self.settle(slots)
    }

    pub(super) fn list(&mut self, scan: &ValidatedScan) -> Result<()> {
        let Records { all, format, .. } = &mut self.records;
        self.index.list(scan, |slots| {
            let (mut values, fetch_len) = (vec![0.0; slots.len() * format.width], all.fetch_len());
            for (number, (&slot, out)) in
                slots.iter().zip(values.chunks_mut(format.width)).enumerate()
            {
                if number % fetch_len == 0 {
                    all.stage(slots[number..].iter().take(fetch_len).copied());
                }
                format.read(all.get(slot), out);
            }
            all.settle().map(|_| values)
        })
    }

    pub(super) fn load(&mut self, table: &Table, batch: RecordBatch<'_>) -> Result<()> {
        let store = |records: &mut Records, slot, bytes: &[u8]| {
            records.all.overwrite(slot).copy_from_slice(bytes)
        };
        self.index.load(table, batch, &mut self.records, store);
        self.settle(&[])
    }

    pub(super) fn save(&mut self, table: &Table, sink: &mut dyn Sink) {
        self.index.save(table, sink);
        for block in self.records.all.lend(sink.budget()) {
            sink.put(table, self.copy, Column::Records, block);
        }
    }

    /// The bytes of the rows' values: all of them, and those in memory.
    pub(super) fn bytes(&self) -> [u64; 2] {
        [self.records.all.bytes(), self.records.all.memory_bytes()]
    }

    /// See [`Tiered::fit`].
    pub(super) fn fit(&mut self, bytes: u64, space: &Arc<dyn SpillSpace>) -> Result<bool> {
        self.records
            .all
            .fit(bytes, space)
            .inspect(|_| self.report_disk_bytes(self.records.all.disk_bytes()))
    }

    /// Tells the table that these rows are gone.
    pub(super) fn retire(mut self) {
        self.report_disk_bytes(0);
        self.index.retire(&self.table);
    }

    /// Ends an operation, and keeps the rows of a pull or a push, which had these `slots`, in memory.
    fn settle(&mut self, slots: &[Option<usize>]) -> Result<()> {
        if !slots.is_empty() {
            self.records.all.promote(|first, second| self.index.swap(first, second));
        }
        let misses = self.records.all.settle()?;
        if !slots.is_empty() && self.table.memory.has_disk_tier() {
            self.table.count(Event::Used, slots.iter().flatten().count() as u64);
            self.table.count(Event::ReadFromDisk, misses);
        }
        Ok(())
    }

    fn report_disk_bytes(&mut self, now: u64) {
        if now != self.reported_disk_bytes {
            self.table.count_disk_bytes(now, mem::replace(&mut self.reported_disk_bytes, now));
        }
    }

    /// Looks up all `keys` into `slots` in advance, so that their records can be prefetched.
    fn find_all(&self, keys: impl Iterator<Item = u64> + Clone, slots: &mut Vec<Option<usize>>) {
        slots.clear();
        slots.extend(self.index.find_all(keys));
    }
}
