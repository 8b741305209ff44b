//! Batches the writes to a table's records, so that each kind of write is one dispatch.

use ps_core::Result;
use ps_core::advanced::{RowStorage, Table};

use super::records::{Half, Records, Values};
use crate::device::Stream;

/// A row table's first chunk holds about this many floats, and each further chunk doubles the table's capacity.
const FIRST_CHUNK_FLOATS: usize = 1 << 16;

/// Writes whose places are assigned, and which reach the GPU at [`flush`](Self::flush).
pub(crate) struct Writes<'s, 'a> {
    stream: &'s mut Stream,
    pub(crate) records: &'s mut Records,
    resets: Values<'a>,
    weights: Values<'a>,
    states: Values<'a>,
}

impl<'s> Writes<'s, '_> {
    pub(crate) fn new(stream: &'s mut Stream, records: &'s mut Records) -> Self {
        Self { stream, records, resets: Vec::new(), weights: Vec::new(), states: Vec::new() }
    }

    pub(crate) fn flush(self, table: &Table) -> Result<()> {
        self.records.reset(self.stream, table, self.resets)?;
        for (half, rows) in [(Half::Weights, self.weights), (Half::State, self.states)] {
            if !rows.is_empty() {
                self.records.write(self.stream, half, rows)?;
            }
        }
        Ok(())
    }
}

impl<'a> RowStorage<'a> for Writes<'_, 'a> {
    fn push(&mut self, table: &Table) {
        let (records, width) = (&mut *self.records, table.record_len());
        if records.free.is_empty() {
            let wanted = records.places.len().max(FIRST_CHUNK_FLOATS / width);
            let added = records.grow(self.stream, wanted, width, table.state_len());
            records.free.extend(added.rev());
        }
        records.places.push(records.free.pop().expect("just grown"));
    }

    fn swap_remove(&mut self, slot: usize) {
        self.records.free.push(self.records.places.swap_remove(slot));
    }

    fn clear(&mut self, _: &Table) {
        self.records.free.extend(self.records.places.drain(..).rev());
    }

    fn initialize(&mut self, table: &Table, slot: usize, key: u64) {
        let mut row = vec![0.0; table.record_len()];
        table.first_row(key, &mut row);
        self.resets.push((self.records.places[slot], row.into()));
    }

    fn reset(&mut self, _: &Table, slot: usize, weights: &'a [f32]) {
        self.resets.push((self.records.places[slot], weights.into()));
    }

    fn set_weights(&mut self, slot: usize, weights: &'a [f32]) {
        self.weights.push((self.records.places[slot], weights.into()));
    }

    fn set_state(&mut self, slot: usize, state: &'a [f32]) {
        self.states.push((self.records.places[slot], state.into()));
    }
}
