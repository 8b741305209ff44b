//! The loss of a batch against the negatives that it shares, with its gradients, block by block.

use std::ops::Range;

use super::loss::Loss;
use super::metric::{self, Metric};
use super::scoring::Row;

/// Queries are scored in blocks of at most about this many scores, which bounds memory.
const BLOCK_SCORES: usize = 1 << 20;
const LEAST_BLOCK_ROWS: usize = 96;

/// The loss of each example's answer against candidates that the batch shares.
///
/// An answer is scored apart from the negatives, and masked wherever it is among them. With every
/// candidate as a negative that is exactly the full softmax, so one path serves both.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Contest {
    pub(crate) metric: Metric,
    pub(crate) loss: Loss,
    pub(crate) negatives: usize,
    /// The logarithm of how many candidates each negative stands for.
    pub(crate) handicap: f32,
    /// What the loss is multiplied by.
    pub(crate) weight: f32,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Scratch {
    scores: Vec<f32>,
    /// One example's scores, while their place holds the slopes.
    own_scores: Vec<f32>,
    weights: Vec<f32>,
    metric: metric::Scratch,
}

/// The right answer of one example.
#[derive(Debug)]
pub(super) struct Answer {
    row: usize,
    /// The negatives that are the same entity.
    mask: Range<usize>,
}

impl Answer {
    /// `negatives` are sorted keys.
    pub(super) fn new(row: usize, key: u64, negatives: &[u64]) -> Self {
        let start = negatives.partition_point(|&other| other < key);
        Self {
            row,
            mask: start
                ..start + negatives[start..].iter().take_while(|&&other| other == key).count(),
        }
    }
}

impl Contest {
    /// Cuts the batch evenly. A small block stays near the core, but each repacks all the negatives, so
    /// it has about as many rows as they have.
    pub(super) fn blocks(&self, size: usize) -> impl Iterator<Item = Range<usize>> {
        let most_rows = self.negatives.min(BLOCK_SCORES / self.negatives).max(LEAST_BLOCK_ROWS);
        let count = size.div_ceil(most_rows);
        (0..count).map(move |block| block * size / count..(block + 1) * size / count)
    }

    /// Returns a block's share of the mean loss of `size` examples. Sets the gradients of `queries`, and adds
    /// to the other two.
    pub(super) fn run(
        &self,
        size: usize,
        answers: &[Answer],
        [mut queries, mut entities, negatives]: [Row<'_>; 3],
        scratch: &mut Scratch,
    ) -> f64 {
        let (metric, dim, share) =
            (self.metric, queries.values.len() / answers.len(), self.weight / size as f32);
        scratch.scores.resize(answers.len() * self.negatives, 0.0);
        metric.score(
            &mut scratch.scores,
            queries.values,
            negatives.values,
            dim,
            &mut scratch.metric,
        );

        let (mut loss, mut factors, mut truths) = (0.0, Vec::new(), Vec::new());
        for (example, scores) in scratch.scores.chunks_mut(self.negatives).enumerate() {
            if metric.needs_scores() {
                scores[..].clone_into(&mut scratch.own_scores);
            }
            let Answer { row, mask } = &answers[example];
            scores[mask.clone()].fill(f32::NEG_INFINITY);
            let truth =
                metric.score_one(queries.row(example, dim).values, entities.row(*row, dim).values);
            let terms = self.loss.terms(truth, scores, self.handicap, &mut scratch.weights);
            metric.prepare(scores, &scratch.own_scores);
            loss += f64::from(terms.loss);
            factors.push(share * terms.by_negatives);
            truths.push((share * terms.by_answer, truth));
        }

        metric.backward(
            &scratch.scores,
            &factors,
            queries.reborrow(),
            negatives,
            &mut scratch.metric,
        );
        for (example, (slope, truth)) in truths.into_iter().enumerate() {
            metric.backward_one(
                slope,
                truth,
                queries.row(example, dim),
                entities.row(answers[example].row, dim),
            );
        }
        f64::from(self.weight) * loss / size as f64
    }
}
