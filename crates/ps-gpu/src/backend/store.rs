//! One shard's part of a dense or row table. Both are records: tiles in one case, rows in the other.

use std::borrow::Cow;

use ps_core::Result;
use ps_core::advanced::{EditOp, RowCounts, RowIndex, Table, TableEdit, TableStep};

use super::directory::Directory;
use super::reads::Reads;
use super::records::{Place, Records};
use crate::device::Stream;
use crate::shaders::params;

/// A row table's first chunk holds about this many floats, and each further one doubles its room.
const FIRST_CHUNK_FLOATS: usize = 1 << 16;
/// The marks of diverged rows come down in pieces of this many words, which fit any staging segment.
const MARK_WORDS: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct Store {
    pub(crate) shard: usize,
    pub(crate) records: Records,
    /// A dense table's tiles are rows whose keys are their numbers.
    pub(crate) directory: Directory,
    /// Whether it has been stepped since its counter of diverged weights was read.
    pub(crate) has_news: bool,
}

impl Store {
    pub(crate) fn new(stream: &Stream, table: &Table, shard: usize, seed: u64) -> Self {
        let mut store = Self {
            shard,
            records: Records::default(),
            directory: Directory::new(RowIndex::new(table.expiry(), seed)),
            has_news: false,
        };
        let (len, tile) = (table.range(shard).len(), table.record_len());
        for number in 0..len.div_ceil(tile) {
            // A short last tile has a chunk of its own.
            let width = tile.min(len - number * tile);
            let wanted = if width == tile { len / tile - number } else { 1 };
            let state_width = table.optimizer().map_or(0, |optimizer| optimizer.state_len(width));
            store.directory.write(number as u64, 0, |_| {
                store.records.grow(stream, wanted, width, state_width)
            });
        }
        store
    }

    pub(crate) fn assign_dense(
        &mut self,
        stream: &mut Stream,
        table: &Table,
        values: &[f32],
    ) -> Result<()> {
        let tiles = self
            .directory
            .places
            .iter()
            .copied()
            .zip(values.chunks(table.record_len()).map(Cow::Borrowed));
        self.records.write(stream, table.initial_state_value(), tiles)
    }

    pub(crate) fn step(&mut self, stream: &mut Stream, step: &TableStep) -> Result<()> {
        let (table, shard, before) = (&*step.table, self.shard, self.directory.index.counts());
        let mut terms = Vec::new();
        let mut first_rows = Vec::new();
        for term in &step.terms {
            let scale = term.scale as f32;
            if table.is_rows() {
                for (key, gradient) in term.gradient.rows(shard) {
                    let (place, is_new) = self.place_of(stream, table, key, step.version);
                    first_rows.extend(is_new.then(|| (place, first_row(table, key))));
                    terms.push((place, scale, gradient));
                }
            } else {
                let tiles = self
                    .directory
                    .places
                    .iter()
                    .zip(term.gradient.dense(shard).chunks(table.record_len()));
                terms.extend(tiles.map(|(&place, gradient)| (place, scale, gradient)));
            }
        }
        self.records.write(stream, table.initial_state_value(), first_rows.into_iter())?;

        // Two threads on one record would lose an update, so each record's terms become one item.
        // The sort is stable, which keeps them in the order of their slots.
        terms.sort_by_key(|(place, ..)| (place.chunk, place.slot));
        let mut plan = self.records.plan();
        for own in terms.chunk_by(|first, second| first.0 == second.0) {
            let place = own[0].0;
            plan[place.chunk as usize]
                .push(place.slot, own.iter().map(|&(_, scale, gradient)| (scale, gradient.into())));
        }
        let (kind, params) = params::for_step(
            table.optimizer().expect("buffers stay on the host"),
            step.rates,
            step.number,
        )?;
        self.records.run(stream, kind, params, &plan)?;
        self.has_news = true;
        self.finish_version(table, step.version, before);
        Ok(())
    }

    pub(crate) fn edit(&mut self, stream: &mut Stream, edit: &TableEdit) -> Result<()> {
        let (table, shard, before) = (&*edit.table, self.shard, self.directory.index.counts());
        match &edit.operation {
            EditOp::Assign(values) if table.is_rows() => {
                let rows = values
                    .rows(shard)
                    .map(|(key, row)| (self.reset(stream, table, key, edit.version), row.into()));
                let rows: Vec<_> = rows.collect();
                self.records.write(stream, table.initial_state_value(), rows.into_iter())?;
            }
            EditOp::Assign(values) => self.assign_dense(stream, table, values.dense(shard))?,
            EditOp::Overwrite(values) if table.is_rows() => {
                let (keys, rows): (Vec<_>, Vec<_>) =
                    values.rows(shard).map(|(key, row)| (key, Cow::Borrowed(row))).unzip();
                let places = self.store_all(stream, edit, &keys)?;
                for key in keys {
                    self.directory.set_diverged(key, false);
                }
                self.records.write_weights(stream, places.into_iter().zip(rows))?;
            }
            EditOp::Overwrite(values) => {
                let tiles = values.dense(shard).chunks(table.record_len()).map(Cow::Borrowed);
                self.records
                    .write_weights(stream, self.directory.places.iter().copied().zip(tiles))?;
            }
            EditOp::SetState { states, .. } => {
                let (keys, states): (Vec<_>, Vec<_>) =
                    states.of(table, shard).map(|(key, state)| (key, Cow::Borrowed(state))).unzip();
                let places = self.store_all(stream, edit, &keys)?;
                self.records.write_state(stream, places.into_iter().zip(states))?;
            }
            EditOp::Trained { records, .. } => {
                let records = records.rows(shard).map(|(key, record)| (key, edit.version, record));
                self.write_records(stream, table, records)?
            }
            EditOp::Delete(keys) => {
                for key in keys.of(shard) {
                    self.directory
                        .index
                        .find(key)
                        .into_iter()
                        .for_each(|slot| self.directory.remove(slot));
                }
            }
            EditOp::Clear => {
                (0..self.directory.places.len()).rev().for_each(|slot| self.directory.remove(slot))
            }
        }
        if !table.is_rows() {
            self.records.divergence().for_each(|buffer| stream.clear(buffer, None));
        }
        self.finish_version(table, edit.version, before);
        Ok(())
    }

    /// The places of the records that `edit` writes a part of. A new row has its first value, and fresh state.
    fn store_all(
        &mut self,
        stream: &mut Stream,
        TableEdit { table, version, .. }: &TableEdit,
        keys: &[u64],
    ) -> Result<Vec<Place>> {
        let (mut places, mut first_rows) = (Vec::new(), Vec::new());
        for &key in keys {
            let (place, is_new) = self.place_of(stream, table, key, *version);
            first_rows.extend(is_new.then(|| (place, first_row(table, key))));
            places.push(place);
        }
        self.records.write(stream, table.initial_state_value(), first_rows.into_iter())?;
        Ok(places)
    }

    /// Sets records with their optimizer state. Each comes with its key and the version that wrote it.
    pub(crate) fn write_records<'a>(
        &mut self,
        stream: &mut Stream,
        table: &Table,
        records: impl Iterator<Item = (u64, u64, &'a [f32])>,
    ) -> Result<()> {
        let (mut weights, mut state) = (Vec::new(), Vec::new());
        for (key, version, values) in records {
            let place = self.reset(stream, table, key, version);
            let (width, state_width) = self.records.widths(place);
            weights.push((place, Cow::Borrowed(&values[..width])));
            state.push((place, Cow::Borrowed(&values[width..][..state_width])));
        }
        self.records.write(stream, 0.0, weights.into_iter())?;
        self.records.write_state(stream, state.into_iter())
    }

    /// Finds out which rows the device has marked as diverged.
    pub(crate) fn mark_diverged(&mut self, stream: &mut Stream, table: &Table) -> Result<()> {
        let words = |buffer: &wgpu::Buffer| vec![0_u32; buffer.size() as usize / 4 - 1];
        let (mut marks, mut reads): (Vec<_>, _) =
            (self.records.divergence().map(words).collect(), Reads::new(stream));
        for (buffer, marks) in self.records.divergence().zip(&mut marks) {
            for (start, piece) in (1..).step_by(MARK_WORDS).zip(marks.chunks_mut(MARK_WORDS)) {
                reads.request_words(buffer, start, piece)?;
            }
        }
        reads.finish()?;
        let Directory { index, places, .. } = &mut self.directory;
        let before = index.counts();
        for (slot, place) in places.iter().enumerate() {
            if marks[place.chunk as usize][place.slot as usize / 32] >> (place.slot % 32) & 1 == 1 {
                index.set_diverged(slot, true);
            }
        }
        table.count_rows(index.counts(), before);
        Ok(())
    }

    /// The place of a row whose values are about to be replaced, which ends its divergence.
    fn reset(&mut self, stream: &Stream, table: &Table, key: u64, version: u64) -> Place {
        let (place, _) = self.place_of(stream, table, key, version);
        self.directory.set_diverged(key, false);
        place
    }

    fn place_of(
        &mut self,
        stream: &Stream,
        table: &Table,
        key: u64,
        version: u64,
    ) -> (Place, bool) {
        let width = table.record_len();
        self.directory.write(key, version, |stored| {
            self.records.grow(
                stream,
                stored.max(FIRST_CHUNK_FLOATS / width),
                width,
                table.state_len(),
            )
        })
    }

    fn finish_version(&mut self, table: &Table, version: u64, before: RowCounts) {
        while let Some(slot) = self.directory.index.expired(version) {
            self.directory.remove(slot);
        }
        if table.is_rows() {
            table.count_rows(self.directory.index.counts(), before);
        }
        if self.directory.places.is_empty() {
            self.directory.forget_free_places();
            self.records.release();
        }
    }
}

fn first_row(table: &Table, key: u64) -> Cow<'static, [f32]> {
    let mut row = vec![0.0; table.record_len()];
    table.first_row(key, &mut row);
    row.into()
}
