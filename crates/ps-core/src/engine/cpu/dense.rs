//! One shard's range of a dense table.

use std::mem;

use super::add_scaled;
use super::slabs::Slabs;
use crate::engine::{Fetch, Part, Table, TableStep};
use crate::{Float, Kernel};

/// Each record is a tile of weights followed by its optimizer state. A step finishes a tile (mean,
/// update, copies out) while it is in the cache, so main memory is crossed once.
#[derive(Debug)]
pub(super) struct DenseStore<T> {
    len: usize,
    tile_len: usize,
    tiles: Slabs<T>,
    kept: Vec<T>,
    /// Scratch for one tile of a sync step's mean.
    mean: Vec<T>,
}

impl<T: Float> DenseStore<T> {
    pub(super) fn new(table: &Table, initial: &[T]) -> Self {
        let (len, tile_len) = (initial.len(), table.record_len());
        let tiles = Slabs::new(tile_len + table.state_len(), len.div_ceil(tile_len));
        let mut store = Self { len, tile_len, tiles, kept: Vec::new(), mean: Vec::new() };
        store.assign(table, initial);
        store
    }

    pub(super) fn assign(&mut self, table: &Table, values: &[T]) {
        self.tiles.clear();
        for values in values.chunks(self.tile_len) {
            let (weights, state) = self.tiles.push().split_at_mut(values.len());
            weights.copy_from_slice(values);
            state.fill(table.initial_state_value());
        }
    }

    /// Returns how many weights were left unchanged to keep them finite.
    pub(super) fn step(
        &mut self,
        kernel: Kernel<T>,
        step: &TableStep,
        shard: usize,
        fetches: &[&Fetch],
    ) -> u64 {
        let terms: Vec<(f64, &[T])> =
            step.terms.iter().map(|term| (term.scale, term.gradient.dense(shard))).collect();
        let as_values = |part| match part {
            Part::Dense(out) => bytemuck::cast_slice_mut(out),
            Part::Rows(_) => unreachable!("validation matches a read to its table"),
        };
        let mut outs: Vec<&mut [T]> =
            fetches.iter().filter_map(|fetch| fetch.claim(shard)).map(as_values).collect();

        let optimizer = step.table.optimizer().expect("a dense table has one");
        let mut diverged = 0;
        for (tile, start) in (0..self.len).step_by(self.tile_len).enumerate() {
            let range = start..self.len.min(start + self.tile_len);
            let (weights, state) = self.tiles.get_mut(tile).split_at_mut(range.len());
            let state = &mut state[..optimizer.state_len(range.len())];
            diverged += if let [(scale, gradient)] = terms[..] {
                kernel.scale(scale).apply(weights, state, &gradient[range.clone()])
            } else {
                self.mean.clear();
                self.mean.resize(range.len(), T::default());
                for (scale, gradient) in &terms {
                    add_scaled(&mut self.mean, *scale, &gradient[range.clone()]);
                }
                kernel.apply(weights, state, &self.mean)
            };
            for out in &mut outs {
                out[range.clone()].copy_from_slice(weights);
            }
        }
        diverged
    }

    pub(super) fn read(&self, kept: bool, out: &mut [T]) {
        if kept {
            return out.copy_from_slice(&self.kept);
        }
        for (tile, out) in out.chunks_mut(self.tile_len).enumerate() {
            out.copy_from_slice(&self.tiles.get(tile)[..out.len()]);
        }
    }

    pub(super) fn keep(&mut self) {
        let mut kept = mem::take(&mut self.kept);
        kept.resize(self.len, T::default());
        self.read(false, &mut kept);
        self.kept = kept;
    }
}
