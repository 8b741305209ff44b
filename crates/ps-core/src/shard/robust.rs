//! Turns a round with a robust strategy, such as the median or Krum, into an ordinary step.
//!
//! Nodes push model deltas, not models. Subtracting the common weights shifts a median by the same amount and leaves
//! distances unchanged, so the merge needs no weights and runs before the shards do.

use bytemuck::cast_slice;

use super::{TableStep, Term};
use crate::averaging::{AveragingStrategy, Inputs, Recipe, Segment};
use crate::base::Tensor;
use crate::hardware::Threads;
use crate::validate::Gradient;

/// How many row values, over all slots, are gathered for merging at a time.
const GATHERED_VALUES: usize = 1 << 18;

#[derive(Debug)]
pub(crate) struct RobustMerge {
    pub(crate) strategy: AveragingStrategy,
    /// The weight of each slot of the round. `clips` is indexed the same way.
    pub(crate) weights: Vec<f64>,
    pub(crate) clips: Vec<f64>,
}

impl RobustMerge {
    pub(crate) fn apply(&self, mut steps: Vec<&mut TableStep>, threads: &dyn Threads) {
        let (inputs, count) = (Inputs::new(threads), self.weights.len());
        let recipe = Recipe::new(self.strategy, &self.weights, || {
            let mut sums = vec![0.0; count * count];
            for step in steps.iter().filter(|step| step.table.dtype().is_real()) {
                self.each_segment(step, |_, segment| {
                    sums.iter_mut()
                        .zip(inputs.distances(&[segment], count))
                        .for_each(|(sum, distance)| *sum += distance);
                });
            }
            sums
        });
        for step in &mut steps {
            match &recipe {
                Recipe::Mean(shares) => self.reweigh(step, shares),
                Recipe::Band(_) if step.table.optimizer.is_some() => {
                    self.replace(step, &inputs, &recipe)
                }
                // If at most half of the nodes sent this buffer, all of its senders may be faulty.
                Recipe::Band(_) if 2 * step.terms.len() <= count => step.terms.clear(),
                Recipe::Band(_) if step.table.dtype().is_real() => {
                    let weights = vec![1.0; step.terms.len()];
                    let recipe = Recipe::new(self.strategy, &weights, Vec::new);
                    let senders = Self { strategy: self.strategy, weights, clips: Vec::new() };
                    step.terms.iter_mut().enumerate().for_each(|(slot, term)| term.slot = slot);
                    senders.replace(step, &inputs, &recipe);
                }
                Recipe::Band(_) => {}
            }
        }
    }

    /// Applies Krum to `steps`, given the squared `distances` between whole updates. This looks at no values.
    pub(crate) fn choose<'a>(
        &self,
        steps: impl Iterator<Item = &'a mut TableStep>,
        distances: Vec<f64>,
    ) {
        let Recipe::Mean(shares) = Recipe::new(self.strategy, &self.weights, || distances) else {
            unreachable!("Krum takes a mean of the updates that it chooses")
        };
        steps.for_each(|step| self.reweigh(step, &shares));
    }

    /// Keeps only the terms of the slots in `shares`, and rescales them. The shards then sum them as in any step.
    fn reweigh(&self, step: &mut TableStep, shares: &[(usize, f64)]) {
        let is_clipped = step.table.optimizer.is_some();
        step.terms.retain_mut(|term| {
            let Some(&(slot, share)) = shares.iter().find(|(slot, _)| *slot == term.slot) else {
                return false;
            };
            term.scale = if is_clipped { share * self.clips[slot] } else { share };
            true
        });
        step.normalise_buffer();
    }

    /// Replaces the step's terms by a single merged term.
    fn replace(&self, step: &mut TableStep, inputs: &Inputs<'_>, recipe: &Recipe) {
        let (table, dtype) = (step.table.clone(), step.table.dtype());
        let keys = table.is_rows().then(|| {
            let rows = step.terms.iter().flat_map(|term| term.gradient.all_rows());
            let mut keys: Vec<_> = rows.map(|(key, _)| key).collect();
            keys.sort_unstable();
            keys.dedup();
            keys
        });
        let len = keys
            .as_ref()
            .map_or(step.terms[0].gradient.whole().len(), |keys| keys.len() * table.record_len());
        let mut values = Tensor::zeros(dtype, &[len]);
        self.each_segment(step, |start, segment| {
            let out =
                &mut values.as_mut_bytes()[start * dtype.size()..][..segment.len * dtype.size()];
            inputs.merge(recipe, [(&segment, dtype, out)]);
        });
        let gradient = Gradient::merged(table, keys.as_deref(), values);
        step.terms = vec![Term { gradient, scale: 1.0, slot: 0 }];
    }

    /// Calls `work` on a whole dense tensor, or on batches of the rows that any slot names, in rising key order. Its
    /// first argument is the offset of the segment's first value. Values that a slot lacks count as zero.
    fn each_segment(&self, step: &TableStep, mut work: impl FnMut(usize, Segment<'_>)) {
        let (table, count) = (&step.table, self.weights.len());
        let (dtype, clipping) =
            (table.dtype(), table.optimizer.map(|_| (&[][..], &self.clips[..])));
        if !table.is_rows() {
            let mut nodes = vec![&[][..]; count];
            step.terms.iter().for_each(|term| nodes[term.slot] = term.gradient.whole().as_bytes());
            let len = step.terms[0].gradient.whole().len();
            return work(0, Segment { dtype, len, nodes, clipping });
        }
        let mut rows = Vec::new();
        for term in &step.terms {
            rows.extend(term.gradient.all_rows().map(|(key, row)| (key, term.slot, row)));
        }
        rows.sort_unstable_by_key(|&(key, ..)| key);

        let (width, mut start) = (table.record_len(), 0);
        let room = (GATHERED_VALUES / count).next_multiple_of(width).max(width);
        let (mut by_key, mut gathered) =
            (rows.chunk_by(|a, b| a.0 == b.0).peekable(), vec![0.0; count * room]);
        while by_key.peek().is_some() {
            let mut len = 0;
            for same_key in by_key.by_ref().take(room / width) {
                for (_, slot, row) in same_key {
                    gathered[slot * room + len..][..width].copy_from_slice(row);
                }
                len += width;
            }
            let nodes = gathered.chunks(room).map(|node| cast_slice(&node[..len])).collect();
            work(start, Segment { dtype, len, nodes, clipping });
            gathered.chunks_mut(room).for_each(|node| node[..len].fill(0.0));
            start += len;
        }
    }
}
