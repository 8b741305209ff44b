//! Computes a seeded permutation without storing it, so that any worker can build any batch directly.

use ps_core::seed;

const ROUNDS: usize = 6;

/// A Feistel network over the smallest even number of bits that covers `0..len`. A result outside that range is
/// permuted again (cycle walking), which takes fewer than four passes on average.
#[derive(Debug)]
pub(crate) struct Shuffle {
    len: u64,
    half_bits: u32,
    keys: [u64; ROUNDS],
}

impl Shuffle {
    pub(crate) fn new(len: usize, seed: u64) -> Self {
        Self {
            len: len as u64,
            half_bits: len.next_power_of_two().ilog2().div_ceil(2),
            keys: std::array::from_fn(|round| seed::derive(seed, round as u64)),
        }
    }

    /// The element at `position` of the permutation. `position` must be below the length.
    pub(crate) fn get(&self, position: usize) -> usize {
        let mask = (1 << self.half_bits) - 1;
        let mut value = position as u64;
        loop {
            let (mut left, mut right) = (value >> self.half_bits, value & mask);
            for key in self.keys {
                (left, right) = (right, left ^ (seed::derive(key, right) & mask));
            }
            value = left << self.half_bits | right;
            if value < self.len {
                return value as usize;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(len: usize, seed: u64) -> Vec<usize> {
        let shuffle = Shuffle::new(len, seed);
        (0..len).map(|position| shuffle.get(position)).collect()
    }

    #[test]
    fn every_length_gives_a_permutation() {
        for len in (0..70).chain([1000, 4096, 4097]) {
            let mut order = order(len, len as u64);
            order.sort_unstable();
            assert!(order.into_iter().eq(0..len));
        }
    }

    #[test]
    fn neighbours_are_spread_like_random_draws() {
        let order = order(10_000, 7);
        let mean_gap =
            order.array_windows().map(|[a, b]| a.abs_diff(*b)).sum::<usize>() / order.len();
        // Two uniform draws lie a third of the range apart.
        assert!((3200..3470).contains(&mean_gap), "{mean_gap}");
        assert_ne!(order, self::order(10_000, 8));
    }
}
