//! One shard's range of a dense table or a buffer.

use bytemuck::cast_slice_mut;

use super::add_scaled;
use crate::base::{DType, Float};
use crate::hardware::streaming;
use crate::memory::Slabs;
use crate::optimizer::Kernel;
use crate::shard::backend::TableStep;
use crate::table::{Column, Record, Sink, Table, TableCopy};
use crate::validate::{Part, States, ValidatedRead};

/// A step copies the new weights out for its reads after each stretch of about this many bytes.
const STRETCH_BYTES: usize = 256 << 10;

/// Each record is a tile of weights followed by its optimizer state. A step finishes a tile (gradient mean, update,
/// copies for reads) while it is in the cache, so it makes one pass over main memory.
#[derive(Debug)]
pub(super) struct Tiles {
    /// The bytes of a whole tile's weights.
    tile_bytes: usize,
    pub(super) records: Slabs,
}

impl Tiles {
    /// Tiles of zeros.
    pub(super) fn new(table: &Table, copy: TableCopy, shard: usize) -> Self {
        let records = Slabs::zeros(table.record_bytes(copy), table.tiles(shard).count());
        Self { tile_bytes: table.record_len() * table.dtype().size(), records }
    }

    pub(super) fn assign(&mut self, table: &Table, bytes: &[u8]) {
        for (tile, bytes) in bytes.chunks(self.tile_bytes).enumerate() {
            let (weights, state) = self.records.get_mut(tile).split_at_mut(bytes.len());
            weights.copy_from_slice(bytes);
            match table.dtype() {
                DType::F32 => cast_slice_mut::<_, f32>(state).fill(table.initial_state_value()),
                DType::F64 => cast_slice_mut::<_, f64>(state).fill(table.initial_state_value()),
                _ => {}
            }
        }
    }

    pub(super) fn overwrite(&mut self, bytes: &[u8]) {
        for (tile, bytes) in bytes.chunks(self.tile_bytes).enumerate() {
            self.records.get_mut(tile)[..bytes.len()].copy_from_slice(bytes);
        }
    }

    pub(super) fn set_state<T: Float>(&mut self, table: &Table, shard: usize, states: &States) {
        let first_tile = table.tiles(shard).start;
        for (tile, state) in states.of::<T>(table, shard) {
            let record = self.records.get_mut(tile as usize);
            record[table.weights_in(first_tile + tile)..][..state.len()].copy_from_slice(state);
        }
    }

    /// Applies an optimizer step and fills `reads`. Returns how many weights were left unchanged to keep them finite.
    pub(super) fn step<T: Float>(
        &mut self,
        kernel: Kernel<T>,
        step: &TableStep,
        shard: usize,
        reads: &[&ValidatedRead],
        scratch: &mut Vec<u64>,
    ) -> u64 {
        let terms: Vec<(f64, &[T])> =
            step.terms.iter().map(|term| (term.scale, term.gradient.dense(shard))).collect();
        let as_bytes = |part| match part {
            Part::Dense(out) => out,
            Part::Rows(_) => unreachable!("validation matches a read to its table"),
        };
        let mut outs: Vec<&mut [u8]> =
            reads.iter().filter_map(|read| read.claim(shard)).map(as_bytes).collect();

        let optimizer = step.table.optimizer().expect("a dense table has one");
        let (len, tile_len) = (step.table.range(shard).len(), step.table.record_len());
        let (mut diverged, mut copied) = (0, 0);
        for (tile, start) in (0..len).step_by(tile_len).enumerate() {
            let range = start..len.min(start + tile_len);
            let (weights, state) = self.records.get_mut(tile).split_at_mut(range.len());
            let state = &mut state[..optimizer.state_len(range.len())];
            diverged += if let [(scale, gradient)] = terms[..] {
                kernel.scale(scale).apply(weights, state, &gradient[range.clone()])
            } else {
                scratch.resize(tile_len, 0);
                let mean = &mut cast_slice_mut(scratch)[..range.len()];
                mean.fill(T::default());
                for (scale, gradient) in &terms {
                    add_scaled(mean, *scale, &gradient[range.clone()]);
                }
                kernel.apply(weights, state, mean)
            };
            let bytes = (range.end - copied * tile_len) * size_of::<T>();
            if bytes >= STRETCH_BYTES || range.end == len {
                for out in &mut outs {
                    self.read(&step.table, copied, &mut out[copied * self.tile_bytes..][..bytes]);
                }
                copied = tile + 1;
            }
        }
        diverged
    }

    /// Fills `out` with the weights from tile `first` on.
    pub(super) fn read(&self, table: &Table, first: usize, out: &mut [u8]) {
        let (len, table_bytes) = (out.len(), table.layout.dense_len() * table.dtype().size());
        let lens = (0..len).step_by(self.tile_bytes).map(|start| self.tile_bytes.min(len - start));
        let tiles = (first..).zip(lens).map(|(tile, len)| &self.records.get(tile)[..len]);
        streaming::concat(out, table_bytes, tiles);
    }

    pub(super) fn load(&mut self, record: Record<'_>) {
        self.records.get_mut(record.key as usize).copy_from_slice(record.bytes);
    }

    pub(super) fn save(&mut self, table: &Table, copy: TableCopy, sink: &mut dyn Sink) {
        for block in self.records.lend(sink.budget()) {
            sink.put(table, copy, Column::Records, block);
        }
    }
}
