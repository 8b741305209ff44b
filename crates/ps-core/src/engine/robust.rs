//! Turns a round whose strategy is more than a weighted mean into an ordinary step.
//!
//! Nodes push their changes, and not their models. Medians and distances do not mind the shift, so
//! this needs no weights, and runs before the shards.

use std::collections::BTreeMap;

use bytemuck::cast_slice;

use super::{Gradient, TableStep, Term};
use crate::averaging::{Inputs, Recipe, Segment};
use crate::{AveragingStrategy, Tensor, Threads};

#[derive(Debug)]
pub(crate) struct RobustMerge {
    pub(crate) strategy: AveragingStrategy,
    /// For each slot of the round.
    pub(crate) weights: Vec<f64>,
    pub(crate) clips: Vec<f64>,
}

impl RobustMerge {
    pub(crate) fn apply(&self, mut steps: Vec<&mut TableStep>, threads: &dyn Threads) {
        let inputs = Inputs::new(threads);
        let is_krum = matches!(
            self.strategy,
            AveragingStrategy::Krum { .. } | AveragingStrategy::MultiKrum { .. }
        );
        let optimized = steps.iter().filter(|step| is_krum && step.table.optimizer.is_some());
        let parameters: Vec<_> = optimized.flat_map(|step| self.segments(step).1).collect();
        let recipe = inputs.recipe(self.strategy, &self.weights, &parameters);

        for step in &mut steps {
            match &recipe {
                Recipe::Mean(shares) => self.reweigh(step, shares),
                Recipe::Band(_) if step.table.optimizer.is_some() => {
                    self.replace(step, &inputs, &recipe)
                }
                Recipe::Band(_) if step.table.dtype().is_real() => {
                    let recipe =
                        inputs.recipe(self.strategy, &self.weights[..step.terms.len()], &[]);
                    self.replace(step, &inputs, &recipe);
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
        let (keys, segments) = self.segments(step);
        let len = segments.first().map_or(0, |segment| segment.len);
        let mut values = Tensor::zeros(dtype, &[segments.len() * len]);
        let outs = values.as_mut_bytes().chunks_mut((len * dtype.size()).max(1));
        inputs.merge(recipe, segments.iter().zip(outs).map(|(segment, out)| (segment, dtype, out)));
        step.terms = vec![Term {
            gradient: Gradient::merged(table, keys.as_deref(), values),
            scale: 1.0,
            slot: 0,
        }];
    }

    /// One segment for a tensor, or one for each key that any slot names. A slot that has no change
    /// counts as zero, but a buffer is merged over the slots that have it.
    fn segments<'a>(&'a self, step: &'a TableStep) -> (Option<Vec<u64>>, Vec<Segment<'a>>) {
        let (table, dtype) = (&step.table, step.table.dtype());
        let empty = |len| Segment {
            dtype,
            len,
            nodes: vec![&[]; self.clips.len()],
            clipping: Some((&[], &self.clips)),
        };
        if table.is_rows() {
            let mut rows = BTreeMap::new();
            for term in &step.terms {
                for (key, row) in term.gradient.all_rows() {
                    rows.entry(key).or_insert_with(|| empty(row.len())).nodes[term.slot] =
                        cast_slice(row);
                }
            }
            let (keys, segments) = rows.into_iter().unzip();
            return (Some(keys), segments);
        }
        let mut segment = empty(step.terms[0].gradient.whole().len());
        if table.optimizer.is_some() {
            step.terms
                .iter()
                .for_each(|term| segment.nodes[term.slot] = term.gradient.whole().as_bytes());
        } else {
            segment.nodes =
                step.terms.iter().map(|term| term.gradient.whole().as_bytes()).collect();
            segment.clipping = None;
        }
        (None, vec![segment])
    }
}
