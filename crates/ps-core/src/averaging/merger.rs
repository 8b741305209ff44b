//! Holds a global model, and merges each round's updates into that model.

use std::ops::Range;

use super::models::{merge_into, raise, segment};
use super::{Inputs, Merge, NodeUpdate, Recipe, Segment};
use crate::base::{Error, Float, Result, Tensor, WorkerId, read_reals, write_reals};
use crate::hardware::{SimdLevel, Threads, for_each};
use crate::optimizer::{Kernel, Sgd, TILE_LEN};
use crate::values::{clipping_scale, sum_of_squares};

/// A global model that is merged round after round, with master weights and optimizer state in `T`.
///
/// Parameters of a narrower type, such as `bf16`, are sent to and received from nodes in that type. A node's change is
/// measured from the rounded values that the node received, so rounding error is never mistaken for a gradient.
#[derive(Clone, Debug)]
pub struct Merger<T> {
    merge: Merge,
    model: Vec<Tensor>,
    /// The master weights and optimizer state of each tensor, or `None` for a buffer.
    masters: Vec<Option<Master<T>>>,
    rounds: u64,
}

#[derive(Clone, Debug)]
struct Master<T> {
    /// Empty where the model's own tensor is of type `T`.
    weights: Vec<T>,
    state: Vec<T>,
}

/// The outcome of merging one round.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Merged {
    /// `‖new - old‖ / ‖old‖` over all parameters. It is infinite if `‖old‖²` is 0 or overflows.
    pub relative_change: f64,
    /// The nodes that Krum did not select.
    pub left_out: Vec<WorkerId>,
    /// The nodes whose changes were clipped.
    pub clipped: Vec<WorkerId>,
    /// How many weights the outer optimizer left unchanged to keep them finite.
    pub diverged: u64,
}

impl<T: Float> Merger<T> {
    /// Starts from `model`. Integer tensors, and tensors whose indexes are in `buffers`, are buffers: they are merged,
    /// but never clipped or optimized.
    pub fn new(merge: Merge, model: Vec<Tensor>, buffers: &[usize]) -> Result<Self> {
        merge.check()?;
        if let Some(number) = buffers.iter().find(|&&number| number >= model.len()) {
            return Err(Error::invalid(format!(
                "tensor {number} cannot be a buffer: the model has {}",
                model.len()
            )));
        }
        NodeUpdate::new("initial model", model.clone()).check_values()?;
        let master = |(number, tensor): (usize, &Tensor)| {
            if !tensor.dtype().is_real() || buffers.contains(&number) {
                return Ok(None);
            }
            if tensor.dtype().size() > T::DTYPE.size() {
                return Err(Error::invalid(format!(
                    "tensor {number} is {}, which {} cannot hold; merge in f64",
                    tensor.dtype(),
                    T::DTYPE
                )));
            }
            let weights = if tensor.dtype() == T::DTYPE {
                Vec::new()
            } else {
                tensor.to_dtype(T::DTYPE)?.into_vec()?
            };
            let state = merge.optimizer().map_or_else(Vec::new, |optimizer| {
                let record_len = optimizer.record_len(tensor.shape());
                optimizer.initial_state(record_len).repeat(tensor.len().div_ceil(record_len))
            });
            Ok(Some(Master { weights, state }))
        };
        let masters: Vec<_> = model.iter().enumerate().map(master).collect::<Result<_>>()?;
        if model.iter().zip(&masters).all(|(tensor, master)| tensor.is_empty() || master.is_none())
        {
            return Err(Error::invalid("the model has no parameters"));
        }
        Ok(Self { merge, model, masters, rounds: 0 })
    }

    /// The global model, in its original dtypes and shapes.
    pub fn model(&self) -> &[Tensor] {
        &self.model
    }

    /// How many rounds have been merged.
    pub fn rounds(&self) -> u64 {
        self.rounds
    }

    /// Checks whether each update can be merged, and returns one result for each update.
    pub fn check(&self, updates: &[NodeUpdate], threads: &dyn Threads) -> Vec<Result<()>> {
        let mut results = vec![Ok(()); updates.len()];
        for_each(
            threads,
            updates.len() * self.len(),
            updates.iter().zip(&mut results),
            |(): &mut (), (update, result)| {
                *result = update
                    .check_form(self.merge.strategy, &self.model)
                    .and_then(|_| update.check_values());
            },
        );
        results
    }

    /// Merges one round. The order of `updates` fixes the order of summation. If any update is invalid, nothing
    /// changes.
    pub fn merge(&mut self, updates: &[NodeUpdate], threads: &dyn Threads) -> Result<Merged> {
        if updates.is_empty() {
            return Err(Error::invalid("there are no models to merge"));
        }
        let weights: Vec<_> = updates
            .iter()
            .map(|update| update.check_form(self.merge.strategy, &self.model))
            .collect::<Result<_>>()?;
        let factors = self.clipping_factors(updates, threads);
        let segment = |number: usize| Segment {
            clipping: factors
                .as_deref()
                .filter(|_| self.masters[number].is_some())
                .map(|factors| (self.model[number].as_bytes(), factors)),
            ..segment(updates, number)
        };
        let inputs = Inputs::new(threads);
        let reals = (0..self.model.len()).filter(|&number| self.model[number].dtype().is_real());
        let segments: Vec<_> = reals.map(segment).collect();
        let recipe = Recipe::new(self.merge.strategy, &weights, || {
            inputs.distances(&segments, updates.len())
        });
        let zeros = |(tensor, master): (&Tensor, &Option<_>)| {
            Tensor::zeros(master.as_ref().map_or(tensor.dtype(), |_| T::DTYPE), tensor.shape())
        };
        let mut merged: Vec<_> = self.model.iter().zip(&self.masters).map(zeros).collect();
        merge_into(&inputs, &recipe, updates, segments.iter(), &mut merged);
        // Clipping would hide a value whose square overflows.
        if inputs.is_suspicious() || factors.is_some() {
            self.check(updates, threads).into_iter().collect::<Result<()>>()?;
        }

        let names = |wanted: &dyn Fn(usize) -> bool| {
            (0..updates.len())
                .filter(|&node| wanted(node))
                .map(|node| updates[node].node.clone())
                .collect()
        };
        let clipped = names(&|node| factors.as_ref().is_some_and(|factors| factors[node] < 1.0));
        let left_out = names(&|node| !recipe.uses(node));
        let Progress { change, before, diverged } = self.advance(merged, threads)?;
        let relative_change = match (change / before).sqrt() {
            _ if change == 0.0 => 0.0,
            ratio if before.is_finite() => ratio,
            _ => f64::INFINITY,
        };
        Ok(Merged { relative_change, left_out, clipped, diverged })
    }

    fn len(&self) -> usize {
        self.model.iter().map(Tensor::len).sum()
    }

    /// The indexes of the tensors that are not buffers.
    fn parameters(&self) -> impl Iterator<Item = usize> {
        (0..self.model.len()).filter(|&number| self.masters[number].is_some())
    }

    fn clipping_factors(&self, updates: &[NodeUpdate], threads: &dyn Threads) -> Option<Vec<f64>> {
        let (max_change, mut factors) = (self.merge.max_change?, vec![1.0; updates.len()]);
        for_each(
            threads,
            updates.len() * self.len(),
            updates.iter().zip(&mut factors),
            |[new, old]: &mut [Vec<T>; 2], (update, factor)| {
                let mut squares = 0.0;
                for (number, start) in self.parameters().flat_map(|number| {
                    (0..self.model[number].len())
                        .step_by(TILE_LEN)
                        .map(move |start| (number, start))
                }) {
                    let tile = start..self.model[number].len().min(start + TILE_LEN);
                    read(&update.parameters[number], tile.clone(), new);
                    read(&self.model[number], tile, old);
                    squares += subtract(new, old);
                }
                *factor = clipping_scale(squares.sqrt(), max_change);
            },
        );
        Some(factors)
    }

    /// Turns `merged` into the next global model, reusing the memory of `merged`.
    fn advance(&mut self, mut merged: Vec<Tensor>, threads: &dyn Threads) -> Result<Progress> {
        let (outer, values) = (self.merge.optimizer(), self.len());
        let optimizer = outer.unwrap_or(Sgd::new(1.0).into());
        let kernel = Kernel::<T>::new(&optimizer, self.rounds + 1)?;

        let mut records = Vec::new();
        for ((old, new), master) in self.model.iter().zip(&mut merged).zip(&mut self.masters) {
            let Some(Master { weights, state }) = master else { continue };
            let len = optimizer.record_len(old.shape());
            let (mut weights, mut state) =
                (weights.chunks_mut(len), state.chunks_mut(optimizer.state_len(len).max(1)));
            for (number, new) in new.as_mut_slice::<T>()?.chunks_mut(len).enumerate() {
                let state = &mut state.next().unwrap_or_default()[..optimizer.state_len(new.len())];
                records.push(Record {
                    old,
                    start: number * len,
                    new,
                    master: weights.next(),
                    state,
                    progress: Progress::default(),
                });
            }
        }
        for_each(threads, values, records.chunks_mut(16), |scratch, records| {
            for record in records {
                record.advance(kernel, outer.is_some(), scratch);
            }
        });
        let progress =
            records.iter().fold(Progress::default(), |sum, record| sum.and(record.progress));

        for (old, new) in self.model.iter_mut().zip(merged) {
            if !old.dtype().is_real() {
                raise(old, &new);
            } else if old.dtype() == new.dtype() {
                *old = new;
            } else {
                write_reals(new.as_slice::<T>()?, old.dtype(), old.as_mut_bytes());
            }
        }
        self.rounds += 1;
        Ok(progress)
    }
}

/// The squared norms of the change and of the previous weights, and how many weights were left unchanged to stay
/// finite.
#[derive(Clone, Copy, Default)]
struct Progress {
    change: f64,
    before: f64,
    diverged: u64,
}

impl Progress {
    fn and(self, other: Self) -> Self {
        Self {
            change: self.change + other.change,
            before: self.before + other.before,
            diverged: self.diverged + other.diverged,
        }
    }
}

/// The slice of a parameter that one call of the outer optimizer's kernel updates.
struct Record<'a, T> {
    old: &'a Tensor,
    start: usize,
    /// Holds the merged values before the step, and the next model's values after the step.
    new: &'a mut [T],
    master: Option<&'a mut [T]>,
    state: &'a mut [T],
    progress: Progress,
}

impl<T: Float> Record<'_, T> {
    fn advance(&mut self, kernel: Kernel<T>, has_outer: bool, [old, gradient]: &mut [Vec<T>; 2]) {
        read(self.old, self.start..self.start + self.new.len(), old);
        if has_outer || self.master.is_some() {
            gradient.clone_from(old);
            subtract(gradient, self.new);
            if let Some(master) = &self.master {
                old.copy_from_slice(master);
            }
            self.new.copy_from_slice(old);
            self.progress.diverged = kernel.apply(self.new, self.state, gradient);
            if let Some(master) = &mut self.master {
                master.copy_from_slice(self.new);
            }
        }
        self.progress.before = sum_of_squares(old, SimdLevel::best());
        self.progress.change = subtract(old, self.new);
    }
}

fn read<T: Float>(tensor: &Tensor, range: Range<usize>, out: &mut Vec<T>) {
    let size = tensor.dtype().size();
    out.resize(range.len(), T::default());
    read_reals(tensor.dtype(), &tensor.as_bytes()[range.start * size..range.end * size], out);
}

/// `values -= others`. Returns the squared norm of the result.
fn subtract<T: Float>(values: &mut [T], others: &[T]) -> f64 {
    values.iter_mut().zip(others).for_each(|(value, &other)| *value -= other);
    sum_of_squares(values, SimdLevel::best())
}
