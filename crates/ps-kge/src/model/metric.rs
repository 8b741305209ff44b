//! Scores every query of a block against every candidate, and takes gradients back through that.
#![expect(clippy::needless_pass_by_value, reason = "a `Row` is a pair of references")]

use fearless_simd::{Level, dispatch, prelude::*};

use super::algebra::{add_scaled, dot, sum, sum_of};
use super::manhattan;
use super::matrix::{Matrix, add_product, product};
use super::scoring::Row;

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

/// Scratch space. After [`Metric::score`] it has what [`Metric::backward`] needs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scratch {
    /// One for each candidate.
    columns: Vec<f32>,
    rows: Vec<f32>,
}

impl Metric {
    /// Fills `scores` with a row for each query, and a column for each candidate.
    pub(crate) fn score(
        self,
        scores: &mut [f32],
        queries: &[f32],
        candidates: &[f32],
        dim: usize,
        scratch: &mut Scratch,
    ) {
        if self == Self::L1 {
            return manhattan::distances(
                scores,
                queries,
                candidates,
                dim,
                -L1_SCALE,
                &mut scratch.rows,
            );
        }
        product(scores, Matrix::new(queries, dim), Matrix::new(candidates, dim).transposed());
        if self == Self::L2 {
            let squares = &mut scratch.columns;
            squares.clear();
            squares.extend(candidates.chunks(dim).map(|row| dot(row, row)));
            for (scores, query) in scores.chunks_mut(squares.len()).zip(queries.chunks(dim)) {
                let own = dot(query, query);
                dispatch!(Level::new(), _ => {
                    for (score, square) in scores.iter_mut().zip(squares.iter()) {
                        *score = euclidean(own + square - 2.0 * *score);
                    }
                });
            }
        }
    }

    /// The score of one candidate.
    pub(super) fn score_one(self, query: &[f32], candidate: &[f32]) -> f32 {
        dispatch!(Level::new(), simd => match self {
            Self::Dot => sum_of(simd, query, candidate, |q, c| q * c),
            Self::L2 => euclidean(sum_of(simd, query, candidate, |q, c| (q - c) * (q - c))),
            Self::L1 => -L1_SCALE * sum_of(simd, query, candidate, |q, c| (q - c).abs()),
        })
    }

    /// Adds the gradients of `slope` times the `score` of one candidate.
    pub(super) fn backward_one(self, slope: f32, score: f32, query: Row<'_>, candidate: Row<'_>) {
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

    /// Whether [`prepare`](Self::prepare) needs the scores.
    pub(super) fn needs_scores(self) -> bool {
        self == Self::L2
    }

    /// Turns one query's derivatives by its `scores` into what [`backward`](Self::backward) takes.
    pub(super) fn prepare(self, slopes: &mut [f32], scores: &[f32]) {
        if self == Self::L2 {
            dispatch!(Level::new(), _ => {
                for (slope, &score) in slopes.iter_mut().zip(scores) {
                    *slope = euclidean_slope(*slope, score);
                }
            });
        }
    }

    /// Sets the gradients of `queries`, and adds to those of `candidates`. Each row of `slopes` counts
    /// times its one of `factors`: applying those to rows of `dim` saves a pass over the slopes.
    pub(super) fn backward(
        self,
        slopes: &[f32],
        factors: &[f32],
        queries: Row<'_>,
        candidates: Row<'_>,
        scratch: &mut Scratch,
    ) {
        let (dim, count) = (queries.values.len() / factors.len(), slopes.len() / factors.len());
        if self == Self::L1 {
            return manhattan::backward(slopes, factors, L1_SCALE, queries, candidates);
        }
        let (Scratch { columns, rows }, matrix) = (scratch, Matrix::new(slopes, count));
        product(queries.gradients, matrix, Matrix::new(candidates.values, dim));
        rows.resize(queries.values.len(), 0.0);
        columns.clear();
        columns.resize(count, 0.0);
        let outputs = queries.gradients.chunks_mut(dim).zip(rows.chunks_mut(dim));
        let inputs = queries.values.chunks(dim).zip(slopes.chunks(count)).zip(factors);
        for ((gradients, scaled), ((query, slopes), &factor)) in outputs.zip(inputs) {
            let total = if self == Self::L2 { sum(slopes) } else { 0.0 };
            dispatch!(Level::new(), _ => {
                for ((gradient, scaled), value) in gradients.iter_mut().zip(scaled.iter_mut()).zip(query) {
                    (*gradient, *scaled) = (factor * (*gradient - total * value), factor * value);
                }
            });
            if self == Self::L2 {
                add_scaled(columns, factor, slopes);
            }
        }
        for (slopes, rows) in
            slopes.chunks(ROWS_AT_ONCE * count).zip(rows.chunks(ROWS_AT_ONCE * dim))
        {
            add_product(
                candidates.gradients,
                Matrix::new(slopes, count).transposed(),
                Matrix::new(rows, dim),
            );
        }
        if self == Self::L2 {
            let rows = candidates.gradients.chunks_mut(dim).zip(candidates.values.chunks(dim));
            rows.zip(columns)
                .for_each(|((gradients, values), total)| add_scaled(gradients, -*total, values));
        }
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
