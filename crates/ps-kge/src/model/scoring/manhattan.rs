//! L1 distances between all queries and all candidates, which cannot be written as a matrix product.
#![expect(clippy::needless_pass_by_value, reason = "a `Row` is a pair of references")]

use fearless_simd::{Level, dispatch, prelude::*};

use super::Row;

/// The factor on L1 distances, chosen so that a softmax over the scores is neither flat nor one-hot.
pub(crate) const L1_SCALE: f32 = 1.0 / 3.0;
/// This many queries share each load of the candidates.
const QUERIES: usize = 8;
/// Candidates are processed in panels of this many, which fit the L1 cache.
const PANEL: usize = 16;

/// Fills `out` with the score of each distance. `panel` is scratch space.
pub(super) fn distances(
    out: &mut [f32],
    queries: &[f32],
    candidates: &[f32],
    dim: usize,
    panel: &mut Vec<f32>,
) {
    let count = candidates.len() / dim;
    panel.resize(PANEL * dim, 0.0);
    for (first, rows) in (0..).step_by(PANEL).zip(candidates.chunks(PANEL * dim)) {
        for (column, row) in rows.chunks(dim).enumerate() {
            panel[column..]
                .iter_mut()
                .step_by(PANEL)
                .zip(row)
                .for_each(|(place, &value)| *place = value);
        }
        let width = rows.len() / dim;
        for (queries, out) in queries.chunks(QUERIES * dim).zip(out.chunks_mut(QUERIES * count)) {
            let sums = dispatch!(Level::new(), simd => panel_distances(simd, queries, panel));
            for (out, sums) in out.chunks_mut(count).zip(sums) {
                out[first..first + width]
                    .iter_mut()
                    .zip(sums)
                    .for_each(|(out, sum)| *out = -L1_SCALE * sum);
            }
        }
    }
}

/// The distances of up to `QUERIES` queries to one `panel`, which holds its candidates transposed. If there are fewer
/// queries, the last is repeated.
#[inline(always)]
fn panel_distances<S: Simd>(simd: S, queries: &[f32], panel: &[f32]) -> [[f32; PANEL]; QUERIES] {
    let (dim, mut out) = (panel.len() / PANEL, [[0.0; PANEL]; QUERIES]);
    let queries: [&[f32]; QUERIES] =
        std::array::from_fn(|query| &queries[(query * dim).min(queries.len() - dim)..][..dim]);
    for lane in (0..PANEL).step_by(S::f32s::LEN) {
        let (lanes, mut sums) = (lane..lane + S::f32s::LEN, [S::f32s::splat(simd, 0.0); QUERIES]);
        for (k, values) in (0..dim).zip(panel.as_chunks::<PANEL>().0) {
            let values = S::f32s::from_slice(simd, &values[lanes.clone()]);
            for (sum, query) in sums.iter_mut().zip(queries) {
                *sum += (values - query[k]).abs();
            }
        }
        for (sum, out) in sums.iter().zip(&mut out) {
            sum.store_slice(&mut out[lanes.clone()]);
        }
    }
    out
}

/// The L1 case of [`Candidates::backward`](super::Candidates::backward).
pub(super) fn backward(grads: &[f32], dim: usize, queries: Row<'_>, mut candidates: Row<'_>) {
    let count = candidates.values.len() / dim;
    queries.gradients.fill(0.0);
    for first in (0..count).step_by(PANEL) {
        let rows = queries.values.chunks(dim).zip(queries.gradients.chunks_mut(dim));
        for ((query, gradients), grads) in rows.zip(grads.chunks(count)) {
            dispatch!(Level::new(), _ => {
                for (number, grad) in grads.iter().enumerate().skip(first).take(PANEL) {
                    let (candidate, grad) = (candidates.row(number, dim), (L1_SCALE * grad).to_bits());
                    let both = gradients.iter_mut().zip(candidate.gradients);
                    for ((dq, dc), (q, c)) in both.zip(query.iter().zip(candidate.values)) {
                        let coefficient = f32::from_bits(grad ^ ((c - q).to_bits() & (1 << 31)));
                        (*dq, *dc) = (*dq + coefficient, *dc - coefficient);
                    }
                }
            });
        }
    }
}
