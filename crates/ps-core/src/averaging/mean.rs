//! The weighted mean of several slices.

use fearless_simd::{Level, dispatch};

use crate::Float;

/// Sets `out` to `Σ share * nodes[node]`, in the order of `shares`, which add up to 1.
///
/// It sums offsets from the first node, so a value on which all agree stays as it is.
pub(super) fn weighted<T: Float>(nodes: &[&[T]], shares: &[(usize, f64)], out: &mut [T]) {
    let first = nodes[shares[0].0];
    let term = |&(node, share): &(usize, f64)| (T::from_f64(share), &nodes[node][..first.len()]);
    let (fours, rest) = shares[1..].as_chunks::<4>();
    let out = &mut out[..first.len()];
    out.fill(T::default());
    dispatch!(Level::new(), _ => {
        // Four streams at a time keep more loads in flight than one.
        for four in fours {
            let terms = four.each_ref().map(term);
            for (index, (sum, &first)) in out.iter_mut().zip(first).enumerate() {
                for (share, values) in terms {
                    *sum += share * (values[index] - first);
                }
            }
        }
        for (share, values) in rest.iter().map(term) {
            for ((sum, &first), &value) in out.iter_mut().zip(first).zip(values) {
                *sum += share * (value - first);
            }
        }
        for (sum, &first) in out.iter_mut().zip(first) {
            *sum += first;
        }
    });
}
