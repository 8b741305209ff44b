//! Applies optimizer steps and edits to one shard's part of a table. A dense table is a list of tiles and a row table
//! is a list of rows, so both are stored as records.

use std::collections::HashMap;

use ps_core::Result;
use ps_core::advanced::{
    EditOp, RowIndex, RowStorage, RowWriter, Table, TableCopy, TableEdit, TableStep,
};

use super::reads::Reads;
use super::records::Records;
use super::writes::Writes;
use crate::device::Stream;
use crate::shaders::for_step;

/// The divergence marks of rows are downloaded this many words at a time, which fits any staging segment.
const MARK_WORDS: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct Store {
    pub(crate) shard: usize,
    pub(crate) records: Records,
    /// Maps keys to slots. Empty for a dense table, whose slots are its tile numbers.
    pub(crate) index: RowIndex,
    /// Whether the table has had an optimizer step since its divergence counter was last read.
    pub(crate) has_unread_divergence: bool,
}

impl Store {
    pub(crate) fn new(stream: &Stream, table: &Table, shard: usize, seed: u64) -> Self {
        let mut records = Records::default();
        let (len, tile) = (table.range(shard).len(), table.record_len());
        while let number = records.places.len()
            && number * tile < len
        {
            // A short last tile has a chunk of its own.
            let width = tile.min(len - number * tile);
            let wanted = if width == tile { len / tile - number } else { 1 };
            let state_width = table.optimizer().map_or(0, |optimizer| optimizer.state_len(width));
            let added = records.grow(stream, wanted, width, state_width);
            records.places.extend(added);
        }
        let index = RowIndex::new(table, TableCopy::Live, shard, seed);
        Self { shard, records, index, has_unread_divergence: false }
    }

    pub(crate) fn assign(&self, stream: &mut Stream, table: &Table, values: &[f32]) -> Result<()> {
        let tiles = values.chunks(table.record_len()).map(Into::into);
        self.records.reset(stream, table, self.records.places.iter().copied().zip(tiles).collect())
    }

    pub(crate) fn step(&mut self, stream: &mut Stream, step: &TableStep) -> Result<()> {
        let (table, shard, mut terms) = (&*step.table, self.shard, Vec::new());
        if table.is_rows() {
            let mut writes = Writes::new(stream, &mut self.records);
            let mut writer = RowWriter::new(table, step.stamp, &mut self.index, &mut writes);
            let (mut seen, has_repeats) = (HashMap::new(), step.terms.len() > 1);
            for term in &step.terms {
                for (key, gradient) in term.gradient.rows(shard) {
                    let mut push = || writer.push(key, writer.find(key));
                    let slot =
                        if has_repeats { *seen.entry(key).or_insert_with(push) } else { push() };
                    terms.extend(slot.map(|slot| {
                        (writer.storage.records.places[slot], term.scale as f32, gradient)
                    }));
                }
            }
            writer.finish(step.expire_through);
            writes.flush(table)?;
        } else {
            for term in &step.terms {
                let gradients = term.gradient.dense(shard).chunks(table.record_len());
                let tiles = self.records.places.iter().zip(gradients);
                terms.extend(tiles.map(|(&place, gradient)| (place, term.scale as f32, gradient)));
            }
        }

        // Two GPU threads on one record would lose an update, so each record's gradient terms become one work item. The
        // sort is stable, so a record's terms are summed in the order that the step gives them.
        terms.sort_by_key(|(place, ..)| (place.chunk, place.slot));
        let mut plan = self.records.plan();
        for own in terms.chunk_by(|first, second| first.0 == second.0) {
            let place = own[0].0;
            plan[place.chunk as usize]
                .push(place.slot, own.iter().map(|&(_, scale, gradient)| (scale, gradient.into())));
        }
        let optimizer = table.optimizer().expect("buffers stay on the host");
        let (kind, params) = for_step(optimizer, step.rates, step.number)?;
        self.records.run(stream, kind, params, &plan)?;
        self.has_unread_divergence = true;
        self.records.release_if_empty();
        Ok(())
    }

    pub(crate) fn edit(&mut self, stream: &mut Stream, edit: &TableEdit) -> Result<()> {
        let (table, shard) = (&*edit.table, self.shard);
        let mut writes = Writes::new(stream, &mut self.records);
        match &edit.operation {
            operation if table.is_rows() => {
                RowWriter::new(table, edit.stamp, &mut self.index, &mut writes)
                    .edit(operation, shard)
            }
            EditOp::Assign(values) => (0..)
                .zip(values.dense(shard).chunks(table.record_len()))
                .for_each(|(tile, weights)| writes.reset(table, tile, weights)),
            EditOp::Overwrite(values) => (0..)
                .zip(values.dense(shard).chunks(table.record_len()))
                .for_each(|(tile, weights)| writes.set_weights(tile, weights)),
            EditOp::SetState { states, .. } => states
                .of(table, shard)
                .for_each(|(tile, state)| writes.set_state(tile as usize, state)),
            EditOp::Trained { .. } | EditOp::Delete(_) | EditOp::Clear | EditOp::Expire { .. } => {
                unreachable!("only rows are lent or deleted")
            }
        }
        writes.flush(table)?;
        if !table.is_rows() && !matches!(edit.operation, EditOp::SetState { .. }) {
            self.records.divergence().for_each(|buffer| stream.clear(buffer, None));
        }
        self.records.release_if_empty();
        Ok(())
    }

    /// Downloads the GPU's divergence marks, and records them in the row index.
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
        let (index, places) = (&mut self.index, &self.records.places);
        for (slot, place) in places.iter().enumerate() {
            if marks[place.chunk as usize][place.slot as usize / 32] >> (place.slot % 32) & 1 == 1 {
                index.set_diverged(slot, true);
            }
        }
        index.report(table);
        Ok(())
    }
}
