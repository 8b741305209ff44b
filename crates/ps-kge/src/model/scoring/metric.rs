//! Scores a block of queries against all candidates, by dot product or by distance, and backpropagates through the
//! scores.
#![expect(clippy::needless_pass_by_value, reason = "a `Row` is a pair of references")]

use fearless_simd::{Level, dispatch, prelude::*};

use super::algebra::{sum, sum_of};
use super::manhattan::{self, L1_SCALE};
use super::{Row, add_scaled, dot};
use crate::model::matrix::{Factor, Matrix, Panels, add_product, product};

/// The factor on L2 distances, chosen so that a softmax over the scores is neither flat nor one-hot.
pub(crate) const L2_SCALE: f32 = 4.0;
/// The floor of a squared distance. Below it, the result of a matrix product is rounding noise and has no usable
/// gradient.
pub(crate) const MIN_SQUARE: f32 = 1e-6;
/// The candidates' gradients read the coefficients by column, which is slow once they leave the cache. This many rows
/// fit.
const ROWS_AT_ONCE: usize = 144;

/// How a query vector is compared with a candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Metric {
    Dot,
    /// Computed as `‖q - c‖² = ‖q‖² + ‖c‖² - 2 q·c`, which is also a matrix product.
    L2,
    L1,
}

/// Reusable buffers for [`Candidates`].
#[derive(Clone, Debug, Default)]
pub(crate) struct CandidateMemory {
    panels: Panels,
    squares: Vec<f32>,
}

/// Candidate embeddings, prepared once for scoring by any number of queries and threads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidates<'a> {
    metric: Metric,
    values: &'a [f32],
    dim: usize,
    /// The right factor of the score product. `None` for L1.
    transposed: Option<Factor<'a>>,
    /// For L2, each candidate's squared norm.
    squares: &'a [f32],
}

#[derive(Clone, Debug, Default)]
pub(crate) struct MetricScratch {
    floats: Vec<f32>,
    panels: Panels,
}

impl Candidates<'_> {
    /// Fills `scores` with a row for each query, and a column for each candidate.
    pub(crate) fn score(&self, scores: &mut [f32], queries: &[f32], scratch: &mut MetricScratch) {
        let Self { metric, values, dim, transposed, squares } = *self;
        let Some(transposed) = transposed else {
            return manhattan::distances(scores, queries, values, dim, &mut scratch.floats);
        };
        product(scores, Matrix::new(queries, dim), transposed);
        if metric == Metric::L2 {
            for (scores, query) in scores.chunks_mut(squares.len()).zip(queries.chunks(dim)) {
                let own = dot(query, query);
                dispatch!(Level::new(), _ => {
                    for (score, square) in scores.iter_mut().zip(squares) {
                        *score = euclidean(own + square - 2.0 * *score);
                    }
                });
            }
        }
    }

    /// Packs the candidates as the right factor that [`backward`](Self::backward) needs. `None` for L1.
    pub(crate) fn factor<'p>(&'p self, panels: &'p mut Panels) -> Option<Factor<'p>> {
        self.transposed.map(|_| panels.pack(Matrix::new(self.values, self.dim)))
    }

    /// Overwrites the gradients of `queries`, and adds to the candidates' `gradients`. `coefficients` has a row for
    /// each query, from [`Metric::write_coefficients`].
    pub(crate) fn backward(
        &self,
        factor: Option<Factor<'_>>,
        coefficients: &[f32],
        queries: Row<'_>,
        gradients: &mut [f32],
        scratch: &mut MetricScratch,
    ) {
        let (dim, count) = (self.dim, self.values.len() / self.dim);
        let Some(factor) = factor else {
            let candidates = Row { values: self.values, gradients };
            return manhattan::backward(coefficients, dim, queries, candidates);
        };
        product(queries.gradients, Matrix::new(coefficients, count), factor);
        for (coefficients, rows) in
            coefficients.chunks(ROWS_AT_ONCE * count).zip(queries.values.chunks(ROWS_AT_ONCE * dim))
        {
            let rows = scratch.panels.pack(Matrix::new(rows, dim));
            add_product(gradients, Matrix::new(coefficients, count).transposed(), rows);
        }
        if self.metric == Metric::L2 {
            let totals = &mut scratch.floats;
            totals.clear();
            totals.resize(count, 0.0);
            let rows = queries.gradients.chunks_mut(dim).zip(queries.values.chunks(dim));
            for ((gradients, query), coefficients) in rows.zip(coefficients.chunks(count)) {
                add_scaled(gradients, -sum(coefficients), query);
                add_scaled(totals, 1.0, coefficients);
            }
            let rows = gradients.chunks_mut(dim).zip(self.values.chunks(dim));
            rows.zip(totals)
                .for_each(|((gradients, values), total)| add_scaled(gradients, -*total, values));
        }
    }
}

impl Metric {
    /// Prepares `values`, which holds rows of `dim` floats, for scoring.
    pub(crate) fn candidates<'a>(
        self,
        values: &'a [f32],
        dim: usize,
        memory: &'a mut CandidateMemory,
    ) -> Candidates<'a> {
        let CandidateMemory { panels, squares } = memory;
        squares.clear();
        if self == Self::L2 {
            squares.extend(values.chunks(dim).map(|row| dot(row, row)));
        }
        let transposed =
            (self != Self::L1).then(|| panels.pack(Matrix::new(values, dim).transposed()));
        Candidates { metric: self, values, dim, transposed, squares }
    }

    /// The score of one candidate.
    pub(crate) fn score_one(self, query: &[f32], candidate: &[f32]) -> f32 {
        dispatch!(Level::new(), simd => match self {
            Self::Dot => sum_of(simd, query, candidate, |q, c| q * c),
            Self::L2 => euclidean(sum_of(simd, query, candidate, |q, c| (q - c) * (q - c))),
            Self::L1 => -L1_SCALE * sum_of(simd, query, candidate, |q, c| (q - c).abs()),
        })
    }

    /// Backpropagates `grad`, the gradient of one candidate's `score`, and adds the results to both rows' gradients.
    pub(crate) fn backward_one(self, grad: f32, score: f32, query: Row<'_>, candidate: Row<'_>) {
        let gradients = query.gradients.iter_mut().zip(candidate.gradients);
        let all = gradients.zip(query.values.iter().zip(candidate.values));
        let coefficient = euclidean_coefficient(grad, score);
        dispatch!(Level::new(), _ => match self {
            Self::Dot => all.for_each(|((dq, dc), (q, c))| (*dq, *dc) = (*dq + grad * c, *dc + grad * q)),
            Self::L2 => all.for_each(|((dq, dc), (q, c))| (*dq, *dc) = (*dq + coefficient * (c - q), *dc - coefficient * (c - q))),
            Self::L1 => all.for_each(|((dq, dc), (q, c))| {
                let coefficient = L1_SCALE * grad * 1_f32.copysign(c - q);
                (*dq, *dc) = (*dq + coefficient, *dc - coefficient);
            }),
        });
    }

    /// Replaces one query's `scores` by the coefficients that [`Candidates::backward`] takes. The gradients of the
    /// scores are `factor` times `grads`.
    pub(crate) fn write_coefficients(self, scores: &mut [f32], factor: f32, grads: &[f32]) {
        let both = scores.iter_mut().zip(grads);
        dispatch!(Level::new(), _ => match self {
            Self::Dot | Self::L1 => both.for_each(|(score, grad)| *score = factor * grad),
            Self::L2 => both.for_each(|(score, grad)| *score = euclidean_coefficient(factor * grad, *score)),
        });
    }
}

/// The L2 score of a squared distance. Unlike `max`, the comparison preserves NaN.
#[inline(always)]
fn euclidean(square: f32) -> f32 {
    -L2_SCALE * (if square < MIN_SQUARE { MIN_SQUARE } else { square }).sqrt()
}

/// The coefficient of `candidate - query` in the query's gradient.
#[inline(always)]
fn euclidean_coefficient(grad: f32, score: f32) -> f32 {
    -L2_SCALE * L2_SCALE * grad / score
}
