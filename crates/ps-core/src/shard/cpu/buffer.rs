//! Merges the pushed values of a buffer into one shard's range of it.

use super::tiles::Tiles;
use crate::base::{Element, Real, with_dtype};
use crate::shard::backend::TableStep;

impl Tiles {
    pub(super) fn merge(&mut self, step: &TableStep, shard: usize) {
        with_dtype!(step.table.dtype(),
            T => self.merge_each::<T>(step, shard, mean),
            integer => self.merge_each::<T>(step, shard, maximum)
        );
    }

    /// `rule` computes each element from its stored value, and from the pushed values with their scales.
    fn merge_each<T: Element>(
        &mut self,
        step: &TableStep,
        shard: usize,
        rule: impl Fn(T, &[(f64, T)]) -> T,
    ) {
        let (len, tile_len) = (step.table.range(shard).len(), step.table.record_len());
        let terms: Vec<(f64, &[T])> =
            step.terms.iter().map(|term| (term.scale, term.gradient.dense(shard))).collect();
        let mut pushed = Vec::new();
        for (tile, start) in (0..len).step_by(tile_len).enumerate() {
            for (stored, index) in self.records.get_mut(tile).iter_mut().zip(start..len) {
                pushed.clear();
                pushed.extend(terms.iter().map(|(scale, values)| (*scale, values[index])));
                *stored = rule(*stored, &pushed);
            }
        }
    }
}

/// A weighted mean, whose scales add up to 1. Summing offsets from the first push keeps the result exact when all
/// pushes agree.
fn mean<T: Real>(_: T, pushed: &[(f64, T)]) -> T {
    let first = pushed[0].1.to_f64();
    T::from_f64(
        first + pushed.iter().map(|(scale, value)| scale * (value.to_f64() - first)).sum::<f64>(),
    )
}

fn maximum<T: Ord + Copy>(stored: T, pushed: &[(f64, T)]) -> T {
    pushed.iter().map(|(_, value)| *value).fold(stored, T::max)
}
