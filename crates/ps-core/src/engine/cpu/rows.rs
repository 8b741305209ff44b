//! One shard's rows of a row table.

use foldhash::fast::FixedState;

use super::add_scaled;
use super::recency::Recency;
use super::records::Records;
use crate::Kernel;
use crate::engine::{Listing, Operation, RowsOut, Table, TableEdit, TableStep};

#[derive(Debug)]
pub(super) struct RowStore {
    width: usize,
    live: LiveRows,
    /// Weights only.
    kept: Records,
    /// Scratch for a sync step's mean.
    mean: Records,
    /// Scratch for the slots of one request's keys.
    slots: Vec<Option<usize>>,
}

#[derive(Debug)]
struct LiveRows {
    /// Each is a row followed by its optimizer state, so a step misses the cache once.
    records: Records,
    record_len: usize,
    /// Only for a table whose rows expire.
    recency: Option<Recency>,
}

impl RowStore {
    pub(super) fn new(table: &Table, hasher: &FixedState) -> Self {
        let width = table.record_len();
        let record_len = width + table.state_len();
        let records = |len| Records::new(len, hasher.clone());
        Self {
            width,
            live: LiveRows {
                records: records(record_len),
                record_len,
                recency: table.expiry().map(Recency::new),
            },
            kept: records(width),
            mean: records(width),
            slots: Vec::new(),
        }
    }

    /// Returns how many weights were left unchanged to keep them finite.
    pub(super) fn step(&mut self, kernel: Kernel<f32>, step: &TableStep, shard: usize) -> u64 {
        let Self { live, mean, slots, .. } = self;
        if let [term] = &step.terms[..] {
            return live.step(step, kernel.scale(term.scale), term.gradient.rows(shard), slots);
        }
        mean.clear();
        for term in &step.terms {
            for (key, gradient) in term.gradient.rows(shard) {
                let slot = mean.slot(key, |sum| sum.fill(0.0));
                add_scaled(mean.values.get_mut(slot), term.scale, gradient);
            }
        }
        let rows =
            mean.index.keys().iter().enumerate().map(|(slot, &key)| (key, mean.values.get(slot)));
        live.step(step, kernel, rows, slots)
    }

    pub(super) fn edit(&mut self, edit: &TableEdit, shard: usize) {
        let (before, live) = (self.live.len(), &mut self.live);
        match &edit.operation {
            Operation::Assign(rows) => {
                for (key, row) in rows.rows(shard) {
                    let slot = live.records.slot(key, |_| {});
                    let (weights, state) = live.write(slot, edit.version).split_at_mut(self.width);
                    weights.copy_from_slice(row);
                    state.fill(edit.table.initial_state_value());
                }
            }
            Operation::Delete(keys) => {
                for key in keys.of(shard) {
                    live.records.index.get(key).into_iter().for_each(|slot| live.remove(slot));
                }
            }
            Operation::Clear => (0..before).rev().for_each(|slot| live.remove(slot)),
        }
        live.finish_version(&edit.table, edit.version, before);
    }

    pub(super) fn read(&mut self, table: &Table, kept: bool, out: RowsOut<'_>) {
        let records = if kept { &self.kept } else { &self.live.records };
        records.find_all(out.keys(), &mut self.slots);
        for (number, row) in out.enumerate() {
            records.prefetch(&self.slots, number, self.width);
            match self.slots[number] {
                Some(slot) => row.set_stored(&records.values.get(slot)[..self.width]),
                None => row.set_missing(table),
            }
        }
    }

    pub(super) fn list(&self, listing: &Listing) {
        let Records { index, values } = &self.live.records;
        listing.fill(index.len(), |slots| {
            let rows: Vec<_> = slots.clone().map(|slot| &values.get(slot)[..self.width]).collect();
            (index.keys()[slots].to_vec(), rows.concat())
        });
    }

    pub(super) fn keep(&mut self) {
        let live = &self.live.records;
        self.kept.index.clone_from(&live.index);
        self.kept.values.clear();
        for slot in 0..live.index.len() {
            self.kept.values.push().copy_from_slice(&live.values.get(slot)[..self.width]);
        }
        self.kept.values.shrink();
    }
}

impl LiveRows {
    fn len(&self) -> usize {
        self.records.index.len()
    }

    /// Steps each of `rows`, whose keys are distinct, and creates those that are missing.
    fn step<'a>(
        &mut self,
        step: &TableStep,
        kernel: Kernel<f32>,
        rows: impl Iterator<Item = (u64, &'a [f32])> + Clone,
        slots: &mut Vec<Option<usize>>,
    ) -> u64 {
        let (table, before) = (&*step.table, self.len());
        let width = table.record_len();
        self.records.find_all(rows.clone().map(|(key, _)| key), slots);

        let mut diverged = 0;
        for (number, (key, gradient)) in rows.enumerate() {
            self.records.prefetch(slots, number, self.record_len);
            let slot = slots[number].unwrap_or_else(|| {
                self.records.slot(key, |record| {
                    let (weights, state) = record.split_at_mut(width);
                    table.first_row(key, weights);
                    state.fill(table.initial_state_value());
                })
            });
            let (weights, state) = self.write(slot, step.version).split_at_mut(width);
            diverged += kernel.apply(weights, state, gradient);
        }
        self.finish_version(table, step.version, before);
        diverged
    }

    /// The record in `slot`, which `version` is about to change.
    fn write(&mut self, slot: usize, version: u64) -> &mut [f32] {
        if let Some(recency) = &mut self.recency {
            recency.touch(slot, version);
        }
        self.records.values.get_mut(slot)
    }

    fn remove(&mut self, slot: usize) {
        self.records.swap_remove(slot);
        if let Some(recency) = &mut self.recency {
            recency.swap_remove(slot);
        }
    }

    /// Drops the rows that `version` outlives, and reports the change from `before` rows.
    fn finish_version(&mut self, table: &Table, version: u64, before: usize) {
        while let Some(slot) = self.recency.as_ref().and_then(|recency| recency.expired(version)) {
            self.remove(slot);
        }
        table.count_rows(self.len(), before);
    }
}
