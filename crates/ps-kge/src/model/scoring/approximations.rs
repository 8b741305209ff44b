//! Approximations of exp, softplus, sine and cosine that vectorize.

use std::f32::consts::{FRAC_1_PI, LN_2, LOG2_E, PI};

use fearless_simd::{Level, dispatch, prelude::*};

/// Below this exponent a term is lost in the sum's rounding. Flushing it to 0 keeps denormals out of the matrix
/// products.
const NEGLIGIBLE: f32 = -40.0;

/// Adding this constant rounds a float to an integer, and leaves that integer in the low bits.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// Replaces each score by `exp(score - top)`, where `top` is the largest of them and `floor`.
/// Returns `top` and the sum of the results.
pub(super) fn exponentiate(scores: &mut [f32], floor: f32) -> (f32, f32) {
    dispatch!(Level::new(), simd => exponentiate_on(simd, scores, floor))
}

#[inline(always)]
fn exponentiate_on<S: Simd>(simd: S, scores: &mut [f32], floor: f32) -> (f32, f32) {
    let lanes = S::f32s::LEN;
    let (whole, rest) = scores.split_at_mut(scores.len() - scores.len() % lanes);
    let mut last = S::f32s::splat(simd, f32::NEG_INFINITY);
    last.as_mut_slice()[..rest.len()].copy_from_slice(rest);

    let mut tops = last.max(floor);
    for chunk in whole.chunks_exact(lanes) {
        tops = tops.max(S::f32s::from_slice(simd, chunk));
    }
    let top = tops.reduce_max();

    let mut sums = exp::<S>(last - top);
    rest.copy_from_slice(&sums.as_slice()[..rest.len()]);
    for chunk in whole.chunks_exact_mut(lanes) {
        let values = exp::<S>(S::f32s::from_slice(simd, chunk) - top);
        values.store_slice(chunk);
        sums += values;
    }
    (top, sums.reduce_sum())
}

/// `e^x` for `x <= 0`, as `2^n · e^r` with `|r| <= ln(2) / 2` and a Taylor series for `e^r`.
#[inline(always)]
fn exp<S: Simd>(x: S::f32s) -> S::f32s {
    let simd = x.token();
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let r = (shifted - ROUNDER).mul_add(-LN_2, x);
    let mut series = S::f32s::splat(simd, 1.0 / 120.0);
    for coefficient in [1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(r, coefficient);
    }
    let scaled = S::f32s::from_bits(series.to_bits() + (shifted.to_bits() << 23));
    x.simd_lt(NEGLIGIBLE).select(S::f32s::splat(simd, 0.0), scaled)
}

/// Returns `Σ weight · softplus(score + shift)`, and replaces each score by its gradient.
pub(super) fn softplus_terms(scores: &mut [f32], weights: &[f32], shift: f32) -> f32 {
    dispatch!(Level::new(), simd => softplus_terms_on(simd, scores, weights, shift))
}

#[inline(always)]
fn softplus_terms_on<S: Simd>(simd: S, scores: &mut [f32], weights: &[f32], shift: f32) -> f32 {
    let (lanes, zero) = (S::f32s::LEN, S::f32s::splat(simd, 0.0));
    let whole = scores.len() - scores.len() % lanes;
    let ((scores, rest), mut sums) = (scores.split_at_mut(whole), zero);
    for (chunk, weights) in scores.chunks_exact_mut(lanes).zip(weights.chunks_exact(lanes)) {
        let (x, weights) =
            (S::f32s::from_slice(simd, chunk) + shift, S::f32s::from_slice(simd, weights));
        let small = exp::<S>(-x.abs());
        // ln(1 + small) = 2 atanh(z), whose series is short since z is at most a third.
        let (z, mut series) = (small / (small + 2.0), zero + 2.0 / 11.0);
        for coefficient in [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0] {
            series = series.mul_add(z * z, coefficient);
        }
        sums += weights * series.mul_add(z, x.max(zero));
        (weights * x.simd_lt(zero).select(small, zero + 1.0) / (small + 1.0)).store_slice(chunk);
    }
    let term = |(score, weight): (&mut f32, &f32)| {
        let (value, grad) = softplus(*score + shift);
        *score = weight * grad;
        weight * value
    };
    sums.reduce_sum() + rest.iter_mut().zip(&weights[whole..]).map(term).sum::<f32>()
}

/// `ln(1 + e^x)`, and its derivative.
pub(super) fn softplus(x: f32) -> (f32, f32) {
    let small = if -x.abs() < NEGLIGIBLE { 0.0 } else { (-x.abs()).exp() };
    (x.max(0.0) + small.ln_1p(), if x < 0.0 { small } else { 1.0 } / (1.0 + small))
}

/// The sine and cosine, by Taylor series after subtracting multiples of π. Accurate to about 10⁻⁶ for angles of a few
/// turns.
#[inline(always)]
pub(crate) fn sin_cos(angle: f32) -> (f32, f32) {
    let shifted = angle * FRAC_1_PI + ROUNDER;
    let x = angle - (shifted - ROUNDER) * PI;
    let series = |divisors: [f32; 5]| {
        divisors.into_iter().fold(1.0, |sum, divisor| 1.0 - x * x * divisor.recip() * sum)
    };
    let signed = |value: f32| f32::from_bits(value.to_bits() ^ (shifted.to_bits() << 31));
    (
        signed(x * series([110.0, 72.0, 42.0, 20.0, 6.0])),
        signed(series([90.0, 56.0, 30.0, 12.0, 2.0])),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_standard_library_at_every_length() {
        for len in (0..40).chain([1000]) {
            let scores: Vec<f32> = (0..len).map(|i| 3.0 - 39.0 * i as f32 / len as f32).collect();
            let mut results = scores.clone();
            let (top, sum) = exponentiate(&mut results, 1.0);
            assert_eq!(top, if len == 0 { 1.0 } else { 3.0 });
            for (score, result) in scores.iter().zip(&results) {
                assert!((result / (score - top).exp() - 1.0).abs() < 1e-5, "{score}: {result}");
            }
            assert!((sum - results.iter().sum::<f32>()).abs() <= 1e-5 * sum);
        }
    }

    #[test]
    fn sines_agree_with_the_standard_library_over_several_turns() {
        for angle in (-2000..2000).map(|step| step as f32 / 100.0) {
            let (sin, cos) = sin_cos(angle);
            assert!(
                (sin - angle.sin()).abs() < 3e-6 && (cos - angle.cos()).abs() < 3e-6,
                "{angle}"
            );
        }
    }

    #[test]
    fn masked_scores_give_exactly_zero() {
        let mut scores = [f32::NEG_INFINITY, -1e30, 0.0];
        assert_eq!(exponentiate(&mut scores, -5.0), (0.0, 1.0));
        assert_eq!(scores, [0.0, 0.0, 1.0]);
    }
}
