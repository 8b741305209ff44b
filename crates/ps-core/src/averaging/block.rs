//! Provides what the mean and band kernels share: iteration by whole blocks, and loads that prefetch and check for
//! non-finite values.

use fearless_simd::prelude::*;

use crate::base::Float;
use crate::hardware::prefetch;
use crate::optimizer::Vector;

/// The number of coordinates that a kernel processes together. The blocks of a hundred nodes fit in the L1 cache.
pub(super) const BLOCK: usize = 64;
/// The prefetch distance. The hardware prefetcher tracks only a few streams, and each node is one stream.
const AHEAD_BYTES: usize = 512;

/// Runs `kernel` on the whole blocks of `out`, and again on a padded copy of the remainder. Returns `true` if either
/// run does.
pub(super) fn by_blocks<T: Float>(
    nodes: &[&[T]],
    out: &mut [T],
    mut kernel: impl FnMut(&[&[T]], &mut [T]) -> bool,
) -> bool {
    let (whole, rest) = out.split_at_mut(out.len() - out.len() % BLOCK);
    let mut is_suspicious = kernel(nodes, whole);
    if !rest.is_empty() {
        let pad = |values: &&[T]| {
            std::array::from_fn(|index| {
                values.get(whole.len() + index).copied().unwrap_or_default()
            })
        };
        let (padded, mut out): (Vec<[T; BLOCK]>, _) =
            (nodes.iter().map(pad).collect(), [T::default(); BLOCK]);
        is_suspicious |=
            kernel(&padded.iter().map(|block| &block[..]).collect::<Vec<_>>(), &mut out);
        rest.copy_from_slice(&out[..rest.len()]);
    }
    is_suspicious
}

/// Accumulates the squares of all loaded values. If the sum stays finite, every value and its square was finite.
#[derive(Clone, Copy)]
pub(super) struct Watch<T: Float, S: Simd>(Vector<T, S>);

impl<T: Float, S: Simd> Watch<T, S> {
    #[inline(always)]
    pub(super) fn new(simd: S) -> Self {
        Self(Vector::<T, S>::splat(simd, T::default()))
    }

    #[inline(always)]
    pub(super) fn load(&mut self, values: &[T], start: usize) -> Vector<T, S> {
        prefetch::line(values, start + AHEAD_BYTES / size_of::<T>());
        let vector =
            Vector::<T, S>::from_slice(self.0.token(), &values[start..start + Vector::<T, S>::LEN]);
        self.0 = vector.mul_add(vector, self.0);
        vector
    }

    #[inline(always)]
    pub(super) fn is_suspicious(self) -> bool {
        !self.0.is_finite().all_true()
    }
}
