//! Scores every query of a block against every candidate, and takes gradients back through that.
#![expect(clippy::needless_pass_by_value, reason = "a `Row` is a pair of references")]

use fearless_simd::{Level, dispatch, prelude::*};

use super::algebra::{sum, sum_of};
use super::{Row, add_scaled, dot, manhattan};
use crate::model::matrix::{Factor, Matrix, Panels, add_product, product};

/// What distances are multiplied by, so that a softmax over them is neither flat nor all on one.
pub(crate) const L2_SCALE: f32 = 4.0;
pub(crate) const L1_SCALE: f32 = 1.0 / 3.0;
/// A squared distance from a matrix product is rounding noise below this, and has no direction.
pub(crate) const LEAST_SQUARE: f32 = 1e-6;
/// Slopes are read by columns for the candidates' gradients, which is slow once they leave the cache.
const ROWS_AT_ONCE: usize = 144;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Metric {
    Dot,
    /// By `‖q - c‖² = ‖q‖² + ‖c‖² - 2 q·c`, which makes it a matrix product too.
    L2,
    L1,
}

/// Memory for [`Candidates`].
#[derive(Clone, Debug, Default)]
pub(crate) struct CandidateMemory {
    panels: Panels,
    squares: Vec<f32>,
}

/// Rows that are ready to be scored by any number of queries and threads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidates<'a> {
    metric: Metric,
    values: &'a [f32],
    dim: usize,
    /// Unless the metric is L1.
    transposed: Option<Factor<'a>>,
    /// For L2, each one's squared norm.
    squares: &'a [f32],
}

#[derive(Clone, Debug, Default)]
pub(crate) struct MetricScratch {
    floats: Vec<f32>,
    panels: Panels,
}

impl Candidates<'_> {
    pub(super) fn len(&self) -> usize {
        self.values.len() / self.dim
    }

    /// Fills `scores` with a row for each query, and a column for each candidate.
    pub(crate) fn score(&self, scores: &mut [f32], queries: &[f32], scratch: &mut MetricScratch) {
        let Self { metric, values, dim, transposed, squares } = *self;
        let Some(transposed) = transposed else {
            return manhattan::distances(
                scores,
                queries,
                values,
                dim,
                -L1_SCALE,
                &mut scratch.floats,
            );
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

    /// The candidates as [`backward`](Self::backward) takes them.
    pub(crate) fn factor<'p>(&'p self, panels: &'p mut Panels) -> Option<Factor<'p>> {
        self.transposed.map(|_| panels.pack(Matrix::new(self.values, self.dim)))
    }

    /// Sets the gradients of `queries`, and adds to the candidates' `gradients`. `pulls` has a row for each
    /// query, from [`Metric::replace_by_pulls`].
    pub(crate) fn backward(
        &self,
        factor: Option<Factor<'_>>,
        pulls: &[f32],
        queries: Row<'_>,
        gradients: &mut [f32],
        scratch: &mut MetricScratch,
    ) {
        let (dim, count) = (self.dim, self.len());
        let Some(factor) = factor else {
            return manhattan::backward(
                pulls,
                L1_SCALE,
                dim,
                queries,
                Row { values: self.values, gradients },
            );
        };
        product(queries.gradients, Matrix::new(pulls, count), factor);
        for (pulls, rows) in
            pulls.chunks(ROWS_AT_ONCE * count).zip(queries.values.chunks(ROWS_AT_ONCE * dim))
        {
            add_product(
                gradients,
                Matrix::new(pulls, count).transposed(),
                scratch.panels.pack(Matrix::new(rows, dim)),
            );
        }
        if self.metric == Metric::L2 {
            let totals = &mut scratch.floats;
            totals.clear();
            totals.resize(count, 0.0);
            let rows = queries.gradients.chunks_mut(dim).zip(queries.values.chunks(dim));
            for ((gradients, query), pulls) in rows.zip(pulls.chunks(count)) {
                add_scaled(gradients, -sum(pulls), query);
                add_scaled(totals, 1.0, pulls);
            }
            let rows = gradients.chunks_mut(dim).zip(self.values.chunks(dim));
            rows.zip(totals)
                .for_each(|((gradients, values), total)| add_scaled(gradients, -*total, values));
        }
    }
}

impl Metric {
    /// Prepares `values`, which are rows of `dim`.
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

    /// Adds the gradients of `slope` times the `score` of one candidate.
    pub(crate) fn backward_one(self, slope: f32, score: f32, query: Row<'_>, candidate: Row<'_>) {
        let gradients = query.gradients.iter_mut().zip(candidate.gradients);
        let all = gradients.zip(query.values.iter().zip(candidate.values));
        let pull = euclidean_slope(slope, score);
        dispatch!(Level::new(), _ => match self {
            Self::Dot => all.for_each(|((dq, dc), (q, c))| (*dq, *dc) = (*dq + slope * c, *dc + slope * q)),
            Self::L2 => all.for_each(|((dq, dc), (q, c))| (*dq, *dc) = (*dq + pull * (c - q), *dc - pull * (c - q))),
            Self::L1 => all.for_each(|((dq, dc), (q, c))| {
                let pull = L1_SCALE * slope * 1_f32.copysign(c - q);
                (*dq, *dc) = (*dq + pull, *dc - pull);
            }),
        });
    }

    /// Replaces one query's `scores` by what [`Candidates::backward`] takes, for derivatives by them of
    /// `factor` times `slopes`.
    pub(crate) fn replace_by_pulls(self, scores: &mut [f32], factor: f32, slopes: &[f32]) {
        let both = scores.iter_mut().zip(slopes);
        dispatch!(Level::new(), _ => match self {
            Self::Dot | Self::L1 => both.for_each(|(score, slope)| *score = factor * slope),
            Self::L2 => both.for_each(|(score, slope)| *score = euclidean_slope(factor * slope, *score)),
        });
    }
}

/// A square that is not a number stays one.
#[inline(always)]
fn euclidean(square: f32) -> f32 {
    -L2_SCALE * (if square < LEAST_SQUARE { LEAST_SQUARE } else { square }).sqrt()
}

/// The gradient by a query is this times `candidate - query`.
#[inline(always)]
fn euclidean_slope(slope: f32, score: f32) -> f32 {
    -L2_SCALE * L2_SCALE * slope / score
}
