//! One shard's rows of a row table.

use foldhash::fast::FixedState;

use super::add_scaled;
use super::row_index::RowIndex;
use super::slabs::Slabs;
use crate::engine::{RowsOut, Table, TableStep};
use crate::{Kernel, prefetch};

/// How many rows ahead of the current one are prefetched.
const AHEAD_ROWS: usize = 4;

#[derive(Debug)]
pub(super) struct RowStore {
    width: usize,
    /// Each record is a row followed by its optimizer state, so a step misses the cache once.
    live: Records,
    /// Weights only.
    kept: Records,
    /// Scratch for a sync step's mean.
    mean: Records,
    /// Scratch. Finding all slots before touching any row lets the look-ups' cache misses overlap.
    slots: Vec<Option<usize>>,
}

#[derive(Debug)]
struct Records {
    index: RowIndex,
    values: Slabs<f32>,
}

impl Records {
    fn new(record_len: usize, hasher: FixedState) -> Self {
        Self { index: RowIndex::new(hasher), values: Slabs::new(record_len, usize::MAX) }
    }

    /// The slot of `key`. A new record is first given to `fill`.
    fn slot(&mut self, key: u64, fill: impl FnOnce(&mut [f32])) -> usize {
        let (slot, is_new) = self.index.get_or_insert(key);
        if is_new {
            fill(self.values.push());
        }
        slot
    }

    /// Prefetches the first `len` values of the record that comes a little after `slots[current]`.
    fn prefetch(&self, slots: &[Option<usize>], current: usize, len: usize) {
        if let Some(&Some(slot)) = slots.get(current + AHEAD_ROWS) {
            prefetch::start(&self.values.get(slot)[..len]);
        }
    }

    fn clear(&mut self) {
        self.index.clear();
        self.values.clear();
    }
}

impl RowStore {
    pub(super) fn new(table: &Table, hasher: FixedState) -> Self {
        let width = table.record_len();
        Self {
            width,
            live: Records::new(width + table.optimizer.state_len(width), hasher.clone()),
            kept: Records::new(width, hasher.clone()),
            mean: Records::new(width, hasher),
            slots: Vec::new(),
        }
    }

    /// Returns how many weights were left unchanged to keep them finite.
    pub(super) fn step(&mut self, kernel: Kernel<f32>, step: &TableStep, shard: usize) -> u64 {
        let Self { live, mean, slots, .. } = self;
        if let [term] = &step.terms[..] {
            return apply(
                live,
                slots,
                &step.table,
                kernel.scale(term.scale),
                term.gradient.rows(shard),
            );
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
        apply(live, slots, &step.table, kernel, rows)
    }

    pub(super) fn read(&mut self, table: &Table, kept: bool, out: RowsOut<'_>) {
        let records = if kept { &self.kept } else { &self.live };
        self.slots.clear();
        self.slots.extend(out.keys().map(|key| records.index.get(key)));
        for (number, (key, row)) in out.enumerate() {
            records.prefetch(&self.slots, number, self.width);
            match self.slots[number] {
                Some(slot) => row.copy_from_slice(&records.values.get(slot)[..self.width]),
                None => table.first_row(key, row),
            }
        }
    }

    pub(super) fn keep(&mut self) {
        self.kept.index.clone_from(&self.live.index);
        self.kept.values.clear();
        for slot in 0..self.live.index.len() {
            self.kept.values.push().copy_from_slice(&self.live.values.get(slot)[..self.width]);
        }
    }

    pub(super) fn clear(&mut self, table: &Table) {
        table.count_rows(0, self.live.index.len());
        self.live.clear();
    }
}

/// Steps each of `rows`, whose keys are distinct, and creates those that are missing.
fn apply<'a>(
    live: &mut Records,
    slots: &mut Vec<Option<usize>>,
    table: &Table,
    kernel: Kernel<f32>,
    rows: impl Iterator<Item = (u64, &'a [f32])> + Clone,
) -> u64 {
    let (width, stored) = (table.record_len(), live.index.len());
    slots.clear();
    slots.extend(rows.clone().map(|(key, _)| live.index.get(key)));

    let mut diverged = 0;
    let record_len = width + table.optimizer.state_len(width);
    for (number, (key, gradient)) in rows.enumerate() {
        live.prefetch(slots, number, record_len);
        let slot = slots[number].unwrap_or_else(|| {
            live.slot(key, |record| {
                let (weights, state) = record.split_at_mut(width);
                table.first_row(key, weights);
                state.fill(table.optimizer.initial_state_value());
            })
        });
        let (weights, state) = live.values.get_mut(slot).split_at_mut(width);
        diverged += kernel.apply(weights, state, gradient);
    }
    table.count_rows(live.index.len() - stored, 0);
    diverged
}
