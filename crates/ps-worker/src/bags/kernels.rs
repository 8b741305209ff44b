//! The inner loops of pooling, forward and backward.
//!
//! A row is split into blocks of constant width, so that a bag's sum stays in SIMD registers. No loop fuses a multiply
//! and an add, so every SIMD level gives the same bits.

use std::iter::zip;
use std::ops::Range;

use fearless_simd::{Level, dispatch};
use ps_core::advanced::prefetch;

use super::Bags;

/// How many samples ahead the output, or its gradient, is prefetched. The hardware does not follow so long a stride.
const AHEAD: usize = 8;

/// One feature of one batch.
#[derive(Clone, Copy)]
pub(super) struct Lookup<'a> {
    pub(super) bags: &'a Bags,
    /// Each id's row. A place beyond the rows, such as the padding's, is skipped.
    pub(super) places: &'a [u32],
    pub(super) width: usize,
    /// The feature's first column in the output.
    pub(super) column: usize,
    /// The width of the whole output.
    pub(super) stride: usize,
}

impl Lookup<'_> {
    /// Writes the pooled `rows` of `samples` into the feature's columns of `out`, which starts at the first of them.
    pub(super) fn pool(self, rows: &[f32], samples: Range<usize>, out: &mut [f32]) {
        in_blocks(self.width, Pool { lookup: self, rows, samples, out });
    }

    /// Adds the output's `gradient` to `sums`, which holds the gradients of the rows from place `first` on.
    pub(super) fn spread(self, gradient: &[f32], first: u32, sums: &mut [f32]) {
        in_blocks(self.width, Spread { lookup: self, gradient, first, sums });
    }

    /// The gradient of each id's weight: the dot product of its row and its bag's `gradient`.
    pub(super) fn weight_gradients(self, rows: &[f32], gradient: &[f32]) -> Vec<f32> {
        let samples = zip(self.bags.ranges(0..self.bags.count()), gradient.chunks(self.stride));
        let products = samples.flat_map(|(ids, gradient)| {
            self.places[ids].iter().map(move |&place| {
                let row = rows.get(place as usize * self.width..).unwrap_or_default();
                zip(row, &gradient[self.column..][..self.width]).map(|(a, b)| a * b).sum::<f32>()
            })
        });
        products.collect()
    }

    /// The weight of the id with this index.
    #[inline(always)]
    fn weight(self, id: usize) -> f32 {
        self.bags.weights.as_ref().map_or(1.0, |weights| weights[id])
    }
}

trait Pass {
    /// Handles the `N` columns of each row that start at `offset`, and returns `N`.
    fn run<const N: usize>(&mut self, offset: usize) -> usize;
}

fn in_blocks(width: usize, mut pass: impl Pass) {
    dispatch!(Level::new(), _ => {
        let mut offset = 0;
        while offset < width {
            offset += match width - offset {
                64.. => pass.run::<64>(offset),
                32.. => pass.run::<32>(offset),
                16.. => pass.run::<16>(offset),
                8.. => pass.run::<8>(offset),
                4.. => pass.run::<4>(offset),
                _ => pass.run::<1>(offset),
            };
        }
    });
}

struct Pool<'a> {
    lookup: Lookup<'a>,
    rows: &'a [f32],
    samples: Range<usize>,
    out: &'a mut [f32],
}

impl Pass for Pool<'_> {
    #[inline(always)]
    fn run<const N: usize>(&mut self, offset: usize) -> usize {
        let (lookup @ Lookup { width, column, stride, .. }, rows) = (self.lookup, self.rows);
        for (sample, ids) in lookup.bags.ranges(self.samples.clone()).enumerate() {
            let start = sample * stride + column + offset;
            prefetch_block::<N>(self.out, start + AHEAD * stride);
            let mut sum = [0.0; N];
            for (id, &place) in zip(ids.clone(), &lookup.places[ids]) {
                let start = place as usize * width + offset;
                if let Some(row) = rows.get(start..start + N) {
                    add_scaled(&mut sum, lookup.weight(id), row);
                }
            }
            self.out[start..start + N].copy_from_slice(&sum);
        }
        N
    }
}

struct Spread<'a> {
    lookup: Lookup<'a>,
    gradient: &'a [f32],
    first: u32,
    sums: &'a mut [f32],
}

impl Pass for Spread<'_> {
    #[inline(always)]
    fn run<const N: usize>(&mut self, offset: usize) -> usize {
        let (lookup @ Lookup { width, column, stride, .. }, first) = (self.lookup, self.first);
        let sums = &mut *self.sums;
        for (sample, ids) in lookup.bags.ranges(0..lookup.bags.count()).enumerate() {
            let start = sample * stride + column + offset;
            prefetch_block::<N>(self.gradient, start + AHEAD * stride);
            let gradient: [f32; N] = self.gradient[start..start + N].try_into().expect("N values");
            for (id, &place) in zip(ids.clone(), &lookup.places[ids]) {
                let start = place.wrapping_sub(first) as usize * width + offset;
                if let Some(sum) = sums.get_mut(start..start + N) {
                    add_scaled::<N>(
                        sum.try_into().expect("N values"),
                        lookup.weight(id),
                        &gradient,
                    );
                }
            }
        }
        N
    }
}

#[inline(always)]
fn add_scaled<const N: usize>(sum: &mut [f32; N], weight: f32, values: &[f32]) {
    for column in 0..N {
        sum[column] += weight * values[column];
    }
}

#[inline(always)]
fn prefetch_block<const N: usize>(values: &[f32], start: usize) {
    for line in 0..N.div_ceil(16) {
        prefetch::line(values, start + 16 * line);
    }
}
