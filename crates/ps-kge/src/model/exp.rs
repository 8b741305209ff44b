//! The vectorised passes of a softmax over one row of scores.

use std::f32::consts::{LN_2, LOG2_E};

use fearless_simd::{Level, dispatch, prelude::*};

/// Below this a term is lost in the sum's rounding. Making it 0 keeps denormals out of the products.
const NEGLIGIBLE: f32 = -40.0;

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
    /// Adding this rounds to a whole number, and leaves that number in the low bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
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
    fn masked_scores_give_exactly_zero() {
        let mut scores = [f32::NEG_INFINITY, -1e30, 0.0];
        assert_eq!(exponentiate(&mut scores, -5.0), (0.0, 1.0));
        assert_eq!(scores, [0.0, 0.0, 1.0]);
    }
}
