//! The mean of the middle values of each coordinate, which is the median or a trimmed mean.
//!
//! Each node is one wire of Batcher's odd-even merge sort, and each SIMD lane one coordinate, so
//! nothing branches. All comparators point the same way. A network for any count is therefore that
//! of the next power of two without its upper wires.

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};

use crate::Float;
use crate::optimizer::Vector;

/// The coordinates that go through the network together. A hundred wires fit the first-level cache.
const BLOCK: usize = 64;
/// Groups of this many wires are first sorted in registers.
const GROUP: usize = 8;

pub(super) type Wire<T> = [T; BLOCK];

#[derive(Debug)]
pub(crate) struct Band {
    ranks: Range<usize>,
    /// The comparators that merge the sorted groups.
    comparators: Vec<[usize; 2]>,
}

/// What the rest of the network needs of a wire.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Nothing,
    Sum,
    Value,
}

impl Band {
    /// Leaves out the `cut` lowest and the `cut` highest of `count` values.
    pub(super) fn new(count: usize, cut: usize) -> Self {
        let ranks = cut..count - cut;
        let mut comparators = Vec::new();
        for run in (GROUP.ilog2()..).map(|power| 1 << power).take_while(|&run| run < count) {
            for gap in (0..=usize::ilog2(run)).rev().map(|power| 1 << power) {
                let lows =
                    (gap % run..count - gap).step_by(2 * gap).flat_map(|start| start..start + gap);
                let pairs = lows.map(|low| [low, low + gap]);
                comparators
                    .extend(pairs.filter(|[low, high]| {
                        *high < count && low / (2 * run) == high / (2 * run)
                    }));
            }
        }

        // From the end, drop each comparator whose two results are both unused or both only summed.
        let mut needs: Vec<_> = (0..count)
            .map(|rank| if ranks.contains(&rank) { Need::Sum } else { Need::Nothing })
            .collect();
        comparators.reverse();
        comparators.retain(|&[low, high]| {
            let matters = needs[low] != needs[high] || needs[low] == Need::Value;
            if matters {
                (needs[low], needs[high]) = (Need::Value, Need::Value);
            }
            matters
        });
        comparators.reverse();
        Self { ranks, comparators }
    }

    pub(super) fn mean<T: Float>(&self, nodes: &[&[T]], wires: &mut Vec<Wire<T>>, out: &mut [T]) {
        wires.resize(nodes.len().next_multiple_of(GROUP), [T::default(); BLOCK]);
        dispatch!(Level::new(), simd => {
            for (block, out) in out.chunks_mut(BLOCK).enumerate() {
                for (wire, values) in wires.iter_mut().zip(nodes) {
                    match values[block * BLOCK..].first_chunk() {
                        Some(whole) => *wire = *whole,
                        None => wire[..out.len()].copy_from_slice(&values[block * BLOCK..]),
                    }
                }
                wires[nodes.len()..].fill([T::from_f64(f64::INFINITY); BLOCK]);
                self.sort(simd, wires);

                let (first, mut sum) = (&wires[self.ranks.start], [T::default(); BLOCK]);
                for wire in &wires[self.ranks.clone()][1..] {
                    for index in 0..BLOCK {
                        sum[index] += wire[index] - first[index];
                    }
                }
                let share = T::from_f64((self.ranks.len() as f64).recip());
                for ((out, &first), sum) in out.iter_mut().zip(first).zip(sum) {
                    *out = first + share * sum;
                }
            }
        });
    }

    #[inline(always)]
    fn sort<S: Simd, T: Float>(&self, simd: S, wires: &mut [Wire<T>]) {
        let lanes = Vector::<T, S>::LEN;
        for group in wires.as_chunks_mut::<GROUP>().0 {
            for start in (0..BLOCK).step_by(lanes) {
                let mut values = [Vector::<T, S>::splat(simd, T::default()); GROUP];
                for (value, wire) in values.iter_mut().zip(&*group) {
                    *value = Vector::<T, S>::from_slice(simd, &wire[start..start + lanes]);
                }
                macro_rules! compare {
                    ($($low:literal $high:literal),+) => {$(
                        (values[$low], values[$high]) = (values[$low].min(values[$high]), values[$low].max(values[$high]));
                    )+};
                }
                compare!(0 1, 2 3, 4 5, 6 7);
                compare!(0 2, 1 3, 4 6, 5 7, 1 2, 5 6);
                compare!(0 4, 1 5, 2 6, 3 7, 2 4, 3 5, 1 2, 3 4, 5 6);
                for (value, wire) in values.iter().zip(&mut *group) {
                    value.store_slice(&mut wire[start..start + lanes]);
                }
            }
        }
        for &pair in &self.comparators {
            let [lows, highs] = wires.get_disjoint_mut(pair).expect("two wires of the network");
            for (low, high) in lows.chunks_exact_mut(lanes).zip(highs.chunks_exact_mut(lanes)) {
                let (a, b) =
                    (Vector::<T, S>::from_slice(simd, low), Vector::<T, S>::from_slice(simd, high));
                a.min(b).store_slice(low);
                a.max(b).store_slice(high);
            }
        }
    }
}
