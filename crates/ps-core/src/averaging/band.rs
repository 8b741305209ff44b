//! Computes the mean of the middle ranks (the band) of each coordinate, which gives the median or a trimmed mean.
//!
//! Each node is one wire of Batcher's odd-even merge sort, and each SIMD lane is one coordinate, so nothing branches.
//! All comparators point the same way, so the network for any number of nodes is the network for the next power of two
//! with its upper wires removed.

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};

use super::block::{BLOCK, Watch, by_blocks};
use crate::base::Float;
use crate::optimizer::Vector;

/// Groups of this many wires are first sorted in registers.
const GROUP: usize = 8;

/// One node's block of coordinates. Aligned, since the sorting network loads and stores each wire many times.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub(super) struct Wire<T>([T; BLOCK]);

#[derive(Debug)]
pub(crate) struct Band {
    ranks: Range<usize>,
    /// The comparators that merge the sorted groups.
    comparators: Vec<[usize; 2]>,
}

/// How the later stages of the sorting network use a wire: not at all, only in the final sum, or by its exact value.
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

    /// Writes the mean of each coordinate's band to `out`. Returns whether an input or its square may be non-finite.
    pub(super) fn mean<T: Float>(
        &self,
        nodes: &[&[T]],
        wires: &mut Vec<Wire<T>>,
        out: &mut [T],
    ) -> bool {
        wires.resize(nodes.len(), Wire([T::default(); BLOCK]));
        by_blocks(
            nodes,
            out,
            |nodes, out| dispatch!(Level::new(), simd => self.blocks(simd, nodes, wires, out)),
        )
    }

    #[inline(always)]
    fn blocks<S: Simd, T: Float>(
        &self,
        simd: S,
        nodes: &[&[T]],
        wires: &mut [Wire<T>],
        out: &mut [T],
    ) -> bool {
        let (lanes, mut watches) = (Vector::<T, S>::LEN, [Watch::<T, S>::new(simd); 2]);
        let load = |wire: &Wire<T>, start: usize| {
            Vector::<T, S>::from_slice(simd, &wire.0[start..start + lanes])
        };
        for (block, out) in out.chunks_exact_mut(BLOCK).enumerate() {
            for (nodes, wires) in nodes.chunks(GROUP).zip(wires.chunks_mut(GROUP)) {
                macro_rules! by_size {
                    ($($size:literal)+) => {
                        match nodes.len() {
                            $($size => sort_group::<S, T, $size>(simd, nodes, block * BLOCK, &mut watches, wires),)+
                            _ => unreachable!(),
                        }
                    };
                }
                by_size!(1 2 3 4 5 6 7 8);
            }
            for &pair in &self.comparators {
                let [lows, highs] = wires.get_disjoint_mut(pair).expect("two wires of the network");
                for start in (0..BLOCK / lanes).map(|vector| vector * lanes) {
                    let (a, b) = (load(lows, start), load(highs, start));
                    a.min(b).store_slice(&mut lows.0[start..start + lanes]);
                    a.max(b).store_slice(&mut highs.0[start..start + lanes]);
                }
            }
            let (band, share) =
                (&wires[self.ranks.clone()], T::from_f64((self.ranks.len() as f64).recip()));
            for (vector, out) in out.chunks_exact_mut(lanes).enumerate() {
                let (first, mut sum) =
                    (load(&band[0], vector * lanes), Vector::<T, S>::splat(simd, T::default()));
                for wire in &band[1..] {
                    sum += load(wire, vector * lanes) - first;
                }
                (first + sum * share).store_slice(out);
            }
        }
        watches.into_iter().any(Watch::is_suspicious)
    }
}

/// Sorts each coordinate of the block at `start` across `N` nodes, and writes the result to `wires`.
#[inline(always)]
fn sort_group<S: Simd, T: Float, const N: usize>(
    simd: S,
    nodes: &[&[T]],
    start: usize,
    watches: &mut [Watch<T, S>; 2],
    wires: &mut [Wire<T>],
) {
    let (lanes, wires) = (Vector::<T, S>::LEN, &mut wires[..N]);
    let blocks: [&[T]; N] = std::array::from_fn(|node| &nodes[node][start..start + BLOCK]);
    for start in (0..BLOCK / lanes).map(|vector| vector * lanes) {
        let mut values = [Vector::<T, S>::splat(simd, T::default()); GROUP];
        for node in 0..N {
            values[node] = watches[node % 2].load(blocks[node], start);
        }
        macro_rules! compare {
            ($($low:literal $high:literal),+) => {$(
                if $high < N {
                    (values[$low], values[$high]) = (values[$low].min(values[$high]), values[$low].max(values[$high]));
                }
            )+};
        }
        compare!(0 1, 2 3, 4 5, 6 7);
        compare!(0 2, 1 3, 4 6, 5 7, 1 2, 5 6);
        compare!(0 4, 1 5, 2 6, 3 7, 2 4, 3 5, 1 2, 3 4, 5 6);
        for (value, wire) in values.iter().zip(&mut *wires) {
            value.store_slice(&mut wire.0[start..start + lanes]);
        }
    }
}
