//! Turns a round with a robust strategy, such as the median or Krum, into an ordinary step.
//!
//! Nodes push model deltas, not models. Subtracting the common weights shifts a median by the same amount and leaves
//! distances unchanged, so the merge needs no weights and runs before the shards do.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{TableStep, Term};
use crate::averaging::{AveragingStrategy, Inputs, Recipe, Segment};
use crate::base::{Element, Tensor, with_dtype};
use crate::format::LeftOut;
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
    /// Whether [`choose`](Self::choose) has run, which leaves only the counters to merge.
    pub(crate) is_chosen: bool,
    pub(crate) left_out: LeftOut,
}

impl RobustMerge {
    pub(crate) fn apply(&self, steps: Vec<&mut TableStep>, threads: &dyn Threads) {
        let (inputs, count) = (Inputs::new(threads), self.weights.len());
        let (mut reals, counters): (Vec<_>, Vec<_>) =
            steps.into_iter().partition(|step| step.table.dtype().is_real());
        for step in counters {
            if self.keep_if_most_sent(step) {
                with_dtype!(step.table.dtype(), T => unreachable!("it is an integer"), integer => take_median::<T>(step));
            }
        }
        if self.is_chosen {
            return;
        }
        let recipe = Recipe::new(self.strategy, &self.weights, || {
            let mut sums = vec![0.0; count * count];
            for step in &reals {
                self.each_segment(step, |_, segment| {
                    sums.iter_mut()
                        .zip(inputs.distances(&[segment], count))
                        .for_each(|(sum, distance)| *sum += distance);
                });
            }
            sums
        });
        if let Recipe::Mean(shares) = &recipe {
            return self.reweigh(reals.into_iter(), shares);
        }
        reals.retain_mut(|step| self.keep_if_most_sent(step));
        for step in reals {
            if step.table.optimizer.is_some() || step.terms.len() == count {
                self.replace(step, &inputs, &recipe);
                continue;
            }
            // A trimmed mean of fewer values might trim too few, so a buffer that some nodes omit gets the median.
            let (strategy, weights) = (AveragingStrategy::Median, vec![1.0; step.terms.len()]);
            let recipe = Recipe::new(strategy, &weights, Vec::new);
            step.terms.iter_mut().enumerate().for_each(|(slot, term)| term.slot = slot);
            Self {
                strategy,
                weights,
                clips: Vec::new(),
                is_chosen: false,
                left_out: LeftOut::default(),
            }
            .replace(step, &inputs, &recipe);
        }
    }

    /// Applies Krum to `steps`, given the squared `distances` between whole updates. This looks at no values.
    pub(crate) fn choose<'a>(
        &mut self,
        steps: impl Iterator<Item = &'a mut TableStep>,
        distances: Vec<f64>,
    ) {
        let Recipe::Mean(shares) = Recipe::new(self.strategy, &self.weights, || distances) else {
            unreachable!("Krum takes a mean of the updates that it chooses")
        };
        self.reweigh(steps.filter(|step| step.table.dtype().is_real()), &shares);
        self.is_chosen = true;
    }

    /// Leaves a buffer unchanged if at most half of the nodes have sent it, since all of those may be faulty. Returns whether
    /// the step still has terms.
    fn keep_if_most_sent(&self, step: &mut TableStep) -> bool {
        let (senders, count) = (step.terms.len(), self.weights.len());
        // The median of two floats is their mean, which either can move at will.
        let are_too_few =
            2 * senders <= count || (step.table.dtype().is_real() && senders < count.min(3));
        if step.table.optimizer.is_none() && are_too_few {
            step.terms.clear();
        }
        !step.terms.is_empty()
    }

    /// Keeps only the terms of the slots in `shares`, and rescales them. The shards then sum them as in any step.
    fn reweigh<'a>(&self, steps: impl Iterator<Item = &'a mut TableStep>, shares: &[(usize, f64)]) {
        let mut by_slot = vec![None; self.weights.len()];
        for &(slot, share) in shares {
            by_slot[slot] = Some(share);
        }
        self.left_out
            .0
            .get_or_init(|| (0..by_slot.len()).filter(|&slot| by_slot[slot].is_none()).collect());
        for step in steps {
            self.keep_if_most_sent(step);
            let is_clipped = step.table.optimizer.is_some();
            step.terms.retain_mut(|term| {
                let Some(share) = by_slot[term.slot] else { return false };
                term.scale = if is_clipped { share * self.clips[term.slot] } else { share };
                true
            });
            step.normalise_buffer();
        }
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

/// Replaces the terms of an integer buffer by their lower median, so that no single node can raise a counter.
fn take_median<T: Element + Ord>(step: &mut TableStep) {
    let sent: Vec<&[T]> =
        step.terms.iter().map(|term| cast_slice(term.gradient.whole().as_bytes())).collect();
    let (mut medians, mut column) = (Tensor::zeros(T::DTYPE, &[sent[0].len()]), Vec::new());
    for (index, median) in cast_slice_mut::<_, T>(medians.as_mut_bytes()).iter_mut().enumerate() {
        column.clear();
        column.extend(sent.iter().map(|values| values[index]));
        *median = *column.select_nth_unstable((sent.len() - 1) / 2).1;
    }
    let gradient = Gradient::merged(step.table.clone(), None, medians);
    step.terms = vec![Term { gradient, scale: 1.0, slot: 0 }];
}
