//! Maps the slots of a table's index to places on the GPU, and batches writes so that each kind is one dispatch.

use std::borrow::Cow;

use ps_core::Result;
use ps_core::advanced::{RowStorage, Table};

use super::records::{Place, Records};
use crate::device::Stream;

/// A row table's first chunk holds about this many floats, and each further chunk doubles the table's capacity.
const FIRST_CHUNK_FLOATS: usize = 1 << 16;

/// Records never move on the GPU. The place of a removed record is reused for the next new record.
#[derive(Debug, Default)]
pub(crate) struct Directory {
    /// The place of each slot of the index.
    pub(crate) places: Vec<Place>,
    pub(crate) free: Vec<Place>,
}

type Values<'a> = Vec<(Place, Cow<'a, [f32]>)>;

/// Writes whose places are assigned, and which reach the GPU at [`flush`](Self::flush).
pub(crate) struct Writes<'s, 'a> {
    stream: &'s mut Stream,
    records: &'s mut Records,
    pub(crate) directory: &'s mut Directory,
    resets: Values<'a>,
    weights: Values<'a>,
    states: Values<'a>,
}

impl<'s> Writes<'s, '_> {
    pub(crate) fn new(
        stream: &'s mut Stream,
        records: &'s mut Records,
        directory: &'s mut Directory,
    ) -> Self {
        Self {
            stream,
            records,
            directory,
            resets: Vec::new(),
            weights: Vec::new(),
            states: Vec::new(),
        }
    }

    /// How many floats the weights and the optimizer state of a slot have.
    pub(crate) fn widths(&self, slot: usize) -> (usize, usize) {
        self.records.widths(self.directory.places[slot])
    }

    pub(crate) fn flush(self, table: &Table) -> Result<()> {
        self.records.write(self.stream, table.initial_state_value(), self.resets.into_iter())?;
        if !self.weights.is_empty() {
            self.records.write_weights(self.stream, self.weights.into_iter())?;
        }
        if !self.states.is_empty() {
            self.records.write_state(self.stream, self.states.into_iter())?;
        }
        Ok(())
    }
}

impl<'a> RowStorage<'a> for Writes<'_, 'a> {
    fn push(&mut self, table: &Table) {
        let (Directory { places, free }, width) = (&mut *self.directory, table.record_len());
        if free.is_empty() {
            let wanted = places.len().max(FIRST_CHUNK_FLOATS / width);
            free.extend(self.records.grow(self.stream, wanted, width, table.state_len()).rev());
        }
        places.push(free.pop().expect("just grown"));
    }

    fn swap_remove(&mut self, slot: usize) {
        self.directory.free.push(self.directory.places.swap_remove(slot));
    }

    fn initialize(&mut self, table: &Table, slot: usize, key: u64) {
        let mut row = vec![0.0; table.record_len()];
        table.first_row(key, &mut row);
        self.resets.push((self.directory.places[slot], row.into()));
    }

    fn reset(&mut self, _: &Table, slot: usize, weights: &'a [f32]) {
        self.resets.push((self.directory.places[slot], weights.into()));
    }

    fn set_weights(&mut self, slot: usize, weights: &'a [f32]) {
        self.weights.push((self.directory.places[slot], weights.into()));
    }

    fn set_state(&mut self, slot: usize, state: &'a [f32]) {
        self.states.push((self.directory.places[slot], state.into()));
    }
}
