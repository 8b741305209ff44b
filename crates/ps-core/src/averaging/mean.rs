//! Computes the weighted mean of several slices.

use fearless_simd::{Level, dispatch, prelude::*};

use super::block::{BLOCK, Watch, by_blocks};
use crate::base::Float;
use crate::optimizer::Vector;

/// Sets `out` to `Σ share * nodes[node]`, in the order of `shares`, which add up to 1. Returns whether an input or its
/// square may be non-finite.
///
/// The kernel sums offsets from the first node, so a value on which all nodes agree is reproduced exactly.
pub(super) fn weighted<T: Float>(nodes: &[&[T]], shares: &[(usize, f64)], out: &mut [T]) -> bool {
    let (nodes, shares): (Vec<_>, Vec<_>) =
        shares.iter().map(|&(node, share)| (nodes[node], T::from_f64(share))).unzip();
    by_blocks(
        &nodes,
        out,
        |nodes, out| dispatch!(Level::new(), simd => blocks(simd, nodes, &shares, out)),
    )
}

#[inline(always)]
fn blocks<S: Simd, T: Float>(simd: S, nodes: &[&[T]], shares: &[T], out: &mut [T]) -> bool {
    /// The number of running sums that are kept in registers.
    const SUMS: usize = 4;
    let (lanes, zero) = (Vector::<T, S>::LEN, Vector::<T, S>::splat(simd, T::default()));
    const { assert!(BLOCK.is_multiple_of(SUMS * Vector::<T, S>::LEN)) };
    let mut watches = [Watch::<T, S>::new(simd); SUMS];
    for (part, out) in out.chunks_exact_mut(SUMS * lanes).enumerate() {
        let (start, mut firsts, mut sums) = (part * SUMS * lanes, [zero; SUMS], [zero; SUMS]);
        for sum in 0..SUMS {
            firsts[sum] = watches[sum].load(&nodes[0][start..][..SUMS * lanes], sum * lanes);
        }
        for (values, &share) in nodes[1..].iter().zip(&shares[1..]) {
            let values = &values[start..][..SUMS * lanes];
            for sum in 0..SUMS {
                sums[sum] += (watches[sum].load(values, sum * lanes) - firsts[sum]) * share;
            }
        }
        for (sum, out) in out.chunks_exact_mut(lanes).enumerate() {
            (firsts[sum] + sums[sum]).store_slice(out);
        }
    }
    watches.into_iter().any(Watch::is_suspicious)
}
