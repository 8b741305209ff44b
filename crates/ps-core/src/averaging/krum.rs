//! Implements Krum: computes the pairwise distances between models, and selects the models with the best scores.

use fearless_simd::{Level, dispatch, prelude::*};

use crate::base::Float;
use crate::optimizer::Vector;

/// Adds the squared distance of each pair `i < j` of `nodes` to `distances[i * n + j]`.
pub(super) fn add_distances<T: Float>(nodes: &[&[T]], distances: &mut [f64]) {
    let count = nodes.len();
    let node = |number: usize| nodes[number.min(count - 1)];
    dispatch!(Level::new(), simd => {
        for row in (0..count).step_by(2) {
            for column in (row + 1..count).step_by(4) {
                let sums = block(simd, [0, 1].map(|i| node(row + i)), [0, 1, 2, 3].map(|j| node(column + j)));
                for (i, sums) in (row..).zip(sums) {
                    for (j, sum) in (column..count).zip(sums).filter(|(j, _)| i < *j) {
                        distances[i * count + j] += sum;
                    }
                }
            }
        }
    });
}

/// Computes eight distances from six loads, which gives enough independent sums to keep the multipliers busy.
#[inline(always)]
fn block<S: Simd, T: Float>(simd: S, rows: [&[T]; 2], columns: [&[T]; 4]) -> [[f64; 4]; 2] {
    let (len, lanes) = (rows[0].len(), Vector::<T, S>::LEN);
    let whole = len - len % lanes;
    let mut sums = [[Vector::<T, S>::splat(simd, T::default()); 4]; 2];
    for start in (0..whole).step_by(lanes) {
        for (row, sums) in rows.iter().zip(&mut sums) {
            let value = Vector::<T, S>::from_slice(simd, &row[start..start + lanes]);
            for (column, sum) in columns.iter().zip(sums) {
                let gap = value - Vector::<T, S>::from_slice(simd, &column[start..start + lanes]);
                *sum = gap.mul_add(gap, *sum);
            }
        }
    }
    let mut totals = [[0.0; 4]; 2];
    for (i, j) in (0..2).flat_map(|i| (0..4).map(move |j| (i, j))) {
        let rest =
            rows[i][whole..].iter().zip(&columns[j][whole..]).map(|(&a, &b)| (a - b) * (a - b));
        totals[i][j] = sums[i][j].as_slice().iter().copied().chain(rest).map(T::to_f64).sum();
    }
    totals
}

/// The indexes, in ascending order, of the `keep` nodes with the lowest Krum scores. Ties go to the lower index.
pub(super) fn choose(distances: &[f64], count: usize, faulty: usize, keep: usize) -> Vec<usize> {
    let neighbours = count.saturating_sub(faulty).saturating_sub(2).max(1);
    let score = |node: usize| {
        let others = (0..count).filter(|&other| other != node);
        let mut own: Vec<f64> =
            others.map(|other| distances[node.min(other) * count + node.max(other)]).collect();
        own.sort_by(f64::total_cmp);
        own.iter().take(neighbours).sum()
    };
    let scores: Vec<f64> = (0..count).map(score).collect();
    let mut nodes: Vec<usize> = (0..count).collect();
    nodes.sort_by(|&a, &b| scores[a].total_cmp(&scores[b]));
    nodes.truncate(keep.min(count.saturating_sub(faulty)).max(1));
    nodes.sort_unstable();
    nodes
}
