//! Turns a round whose strategy is more than a weighted mean into an ordinary step.
//!
//! Nodes push their changes, and not their models. Medians and distances do not mind the shift, so
//! this needs no weights, and runs before the shards.

use bytemuck::cast_slice;

use super::{TableStep, Term};
use crate::averaging::{AveragingStrategy, Inputs, Recipe, Segment};
use crate::base::Tensor;
use crate::hardware::Threads;
use crate::validate::Gradient;

/// How many values of rows, over all slots, are laid side by side at a time.
const GATHERED_VALUES: usize = 1 << 18;

#[derive(Debug)]
pub(crate) struct RobustMerge {
    pub(crate) strategy: AveragingStrategy,
    /// For each slot of the round.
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
                // Those who send a buffer may all be liars, unless they are most.
                Recipe::Band(_) if 2 * step.terms.len() <= count => step.terms.clear(),
                Recipe::Band(_) if step.table.dtype().is_real() => {
                    let senders = Self {
                        strategy: self.strategy,
                        weights: vec![1.0; step.terms.len()],
                        clips: Vec::new(),
                    };
                    step.terms.iter_mut().enumerate().for_each(|(slot, term)| term.slot = slot);
                    senders.replace(
                        step,
                        &inputs,
                        &Recipe::new(self.strategy, &senders.weights, Vec::new),
                    );
                }
                Recipe::Band(_) => {}
            }
        }
    }

    /// Keeps the terms of the slots in `shares`. The shards sum them as they would any others.
    fn reweigh(&self, step: &mut TableStep, shares: &[(usize, f64)]) {
        let is_clipped = step.table.optimizer.is_some();
        step.terms.retain_mut(|term| {
            let share = shares.iter().find(|(slot, _)| *slot == term.slot);
            share
                .inspect(|(slot, share)| {
                    term.scale = if is_clipped { share * self.clips[*slot] } else { *share }
                })
                .is_some()
        });
        step.normalise_buffer();
    }

    /// Replaces the terms by their merge.
    fn replace(&self, step: &mut TableStep, inputs: &Inputs<'_>, recipe: &Recipe) {
        let (table, dtype) = (step.table.clone(), step.table.dtype());
        let keys = table.is_rows().then(|| {
            let mut keys: Vec<_> = step
                .terms
                .iter()
                .flat_map(|term| term.gradient.all_rows())
                .map(|(key, _)| key)
                .collect();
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
        step.terms = vec![Term {
            gradient: Gradient::merged(table, keys.as_deref(), values),
            scale: 1.0,
            slot: 0,
        }];
    }

    /// Gives `work` a whole tensor, or the rows that any slot names, a few at a time and by rising key.
    /// It is told how many values came before. What a slot lacks counts as zero.
    fn each_segment(&self, step: &TableStep, mut work: impl FnMut(usize, Segment<'_>)) {
        let (table, count) = (&step.table, self.weights.len());
        let (dtype, clipping) =
            (table.dtype(), table.optimizer.map(|_| (&[][..], &self.clips[..])));
        if !table.is_rows() {
            let mut nodes = vec![&[][..]; count];
            step.terms.iter().for_each(|term| nodes[term.slot] = term.gradient.whole().as_bytes());
            return work(
                0,
                Segment { dtype, len: step.terms[0].gradient.whole().len(), nodes, clipping },
            );
        }
        let rows = step
            .terms
            .iter()
            .flat_map(|term| term.gradient.all_rows().map(|(key, row)| (key, term.slot, row)));
        let mut rows: Vec<_> = rows.collect();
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
            work(
                start,
                Segment {
                    dtype,
                    len,
                    nodes: gathered.chunks(room).map(|node| cast_slice(&node[..len])).collect(),
                    clipping,
                },
            );
            gathered.chunks_mut(room).for_each(|node| node[..len].fill(0.0));
            start += len;
        }
    }
}
