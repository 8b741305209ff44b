//! Runs an optimizer's rule over a slice in one vectorised pass.

use std::array;

use fearless_simd::{dispatch, prelude::*};

use super::{AnyRule, Optimizer, Rates, Rule, Vector};
use crate::base::{Float, Result};
use crate::hardware::{SimdLevel, prefetch};

/// The number of weights in a tile. Optimizer state is laid out tile by tile: all moments of one tile, then all moments
/// of the next.
///
/// With one table-sized array for each moment, the arrays would be read in lockstep with the weights. If the allocator
/// put them a power of two apart, they would evict each other from the L1 cache, which halves the speed on AMD Zen.
pub const TILE_LEN: usize = 4096;

/// The prefetch distance for weights, gradients and optimizer state.
const AHEAD_BYTES: usize = 1024;

/// One optimizer step with precomputed coefficients, which can be applied to any number of slices.
///
/// Except with [`RowwiseAdagrad`](crate::optimizer::rowwise::RowwiseAdagrad), each element's result depends on that element alone, so
/// results do not depend on how a table is split into slices.
#[derive(Clone, Copy, Debug)]
pub struct Kernel<T> {
    rule: AnyRule<T>,
    scale: T,
    level: SimdLevel,
}

impl<T: Float> Kernel<T> {
    /// Prepares step number `step` of `optimizer`, counted from 1, on the widest SIMD level available.
    pub fn new(optimizer: &Optimizer, step: u64) -> Result<Self> {
        Self::with_rates(optimizer, Rates::default(), step)
    }

    /// Like [`new`](Self::new), with `rates` in place of the optimizer's own.
    pub fn with_rates(optimizer: &Optimizer, rates: Rates, step: u64) -> Result<Self> {
        optimizer.check()?;
        rates.check(optimizer)?;
        if step == 0 {
            return Err(crate::base::Error::invalid("optimizer steps are counted from 1"));
        }
        Ok(Self {
            rule: optimizer.rule(rates, step),
            scale: T::from_f64(1.0),
            level: SimdLevel::best(),
        })
    }

    /// Multiplies each gradient by `scale` before the update.
    #[must_use]
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: T::from_f64(scale), ..self }
    }

    /// Selects the SIMD level on which the kernel runs.
    #[must_use]
    pub fn level(self, level: SimdLevel) -> Self {
        Self { level, ..self }
    }

    /// Updates `weights` and their optimizer `state`, which [`Optimizer::initial_state`] made for this slice.
    ///
    /// An element whose weight or state would become non-finite keeps its old weight and state. Returns the number of
    /// such elements.
    ///
    /// # Panics
    ///
    /// If the lengths of `weights`, `state` and `gradient` do not match.
    pub fn apply(&self, weights: &mut [T], state: &mut [T], gradient: &[T]) -> u64 {
        assert_eq!(weights.len(), gradient.len(), "one gradient for each weight");
        let pass = Pass { weights, state, gradient, scale: self.scale, level: self.level };
        self.rule.run(pass)
    }
}

/// The slices of one call of [`Kernel::apply`].
pub(crate) struct Pass<'a, T> {
    pub(crate) weights: &'a mut [T],
    pub(crate) state: &'a mut [T],
    pub(crate) gradient: &'a [T],
    pub(crate) scale: T,
    pub(crate) level: SimdLevel,
}

impl<T: Float> Pass<'_, T> {
    /// Applies a rule that keeps `N` values of state for each weight. Each tile's state is `N` consecutive arrays
    /// (planes).
    pub(crate) fn run<const N: usize>(self, rule: impl Rule<T, N>) -> u64 {
        let Self { weights, mut state, gradient, scale, level } = self;
        assert_eq!(
            state.len(),
            N * weights.len(),
            "the state belongs to another optimizer or slice"
        );
        let mut diverged = 0;
        for (weights, gradient) in weights.chunks_mut(TILE_LEN).zip(gradient.chunks(TILE_LEN)) {
            let state = state.split_off_mut(..N * weights.len()).expect("checked above");
            let tile = Pass { weights, state, gradient, scale, level };
            diverged += dispatch!(level.0, simd => tile.run_on(simd, rule));
        }
        diverged
    }

    #[inline(always)]
    fn run_on<S: Simd, const N: usize>(self, simd: S, rule: impl Rule<T, N>) -> u64 {
        let Self { weights, state, gradient, scale, .. } = self;
        let (len, lanes) = (weights.len(), Vector::<T, S>::LEN);

        let mut planes = state.chunks_exact_mut(len);
        let mut planes: [&mut [T]; N] = array::from_fn(|_| planes.next().expect("N planes"));

        let mut diverged = 0;
        let whole = len - len % lanes;
        for start in (0..whole).step_by(lanes) {
            let at = start..start + lanes;
            // Prefetch only for full tiles. The memory after a row belongs to an unrelated row.
            if len == TILE_LEN {
                let ahead = start + AHEAD_BYTES / size_of::<T>();
                prefetch::line(gradient, ahead);
                prefetch::line(weights, ahead);
                for plane in &planes {
                    prefetch::line(plane, ahead);
                }
            }
            let weight = Vector::<T, S>::from_slice(simd, &weights[at.clone()]);
            let slope = Vector::<T, S>::from_slice(simd, &gradient[at.clone()]) * scale;
            let mut state = [weight; N];
            for (state, plane) in state.iter_mut().zip(&planes) {
                *state = Vector::<T, S>::from_slice(simd, &plane[at.clone()]);
            }
            let (weight, state, kept) = guarded_step(&rule, weight, slope, state);
            weight.store_slice(&mut weights[at.clone()]);
            for (state, plane) in state.iter().zip(&mut planes) {
                state.store_slice(&mut plane[at.clone()]);
            }
            diverged += u64::from(kept.count_ones());
        }

        // The remainder runs the same instructions on a padded vector, so a result does not depend on its position.
        if whole < len {
            let rest = len - whole;
            let weight = padded::<S, T>(simd, &weights[whole..]);
            let slope = padded::<S, T>(simd, &gradient[whole..]) * scale;
            let mut state = [weight; N];
            for (state, plane) in state.iter_mut().zip(&planes) {
                *state = padded::<S, T>(simd, &plane[whole..]);
            }
            let (weight, state, kept) = guarded_step(&rule, weight, slope, state);
            weights[whole..].copy_from_slice(&weight.as_slice()[..rest]);
            for (state, plane) in state.iter().zip(&mut planes) {
                plane[whole..].copy_from_slice(&state.as_slice()[..rest]);
            }
            diverged += u64::from((kept & ((1 << rest) - 1)).count_ones());
        }
        diverged
    }
}

/// Updates one vector. Also returns a bit mask of the lanes that kept their old values to stay finite.
#[inline(always)]
fn guarded_step<S: Simd, T: Float, const N: usize>(
    rule: &impl Rule<T, N>,
    old_weight: Vector<T, S>,
    gradient: Vector<T, S>,
    old_state: [Vector<T, S>; N],
) -> (Vector<T, S>, [Vector<T, S>; N], u64) {
    let mut state = old_state;
    let weight = rule.step::<S>(old_weight, gradient, &mut state);
    let zero = Vector::<T, S>::splat(weight.token(), T::default());
    let mut finite = weight.is_finite();
    for value in &mut state {
        finite &= value.is_finite();
        // Flush to zero, or a decaying moment would stay denormal forever, which is slow on many CPUs.
        *value = value.abs().simd_lt(T::MIN_POSITIVE).select(zero, *value);
    }
    if finite.all_true() {
        return (weight, state, 0);
    }
    for (value, old) in state.iter_mut().zip(old_state) {
        *value = finite.select(*value, old);
    }
    (finite.select(weight, old_weight), state, (!finite).to_bitmask())
}

#[inline(always)]
fn padded<S: Simd, T: Float>(simd: S, values: &[T]) -> Vector<T, S> {
    let mut vector = Vector::<T, S>::splat(simd, T::default());
    vector.as_mut_slice()[..values.len()].copy_from_slice(values);
    vector
}
