//! The loss of a batch against the negatives that it shares, with its gradients, block by block.

use std::ops::Range;

use super::KgeModel;
use super::loss::Loss;
use super::metric::{self, Metric};
use super::scoring::Row;

/// Queries are scored in blocks of at most about this many scores, which bounds memory.
const BLOCK_SCORES: usize = 1 << 20;
const LEAST_BLOCK_ROWS: usize = 96;

/// How the negatives stand to the answers.
///
/// An answer is scored apart from the negatives, and masked wherever it is among them. With every
/// entity as a negative that is exactly the full softmax, so one path serves both.
#[derive(Debug)]
pub(super) struct Contest {
    metric: Metric,
    loss: Loss,
    negatives: usize,
    /// The examples of the whole batch.
    size: usize,
    /// The logarithm of how many entities each negative stands for.
    handicap: f32,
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
    pub(super) fn new(model: &KgeModel, size: usize) -> Self {
        let negatives = model.negatives.count(model.entities);
        let handicap = (model.entities as f32 / negatives as f32).ln();
        Self { metric: model.kind.scoring().metric(), loss: model.loss, negatives, size, handicap }
    }

    /// Cuts the batch evenly. A small block stays near the core, but each repacks all the negatives, so
    /// it has about as many rows as they have.
    pub(super) fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        let most_rows = self.negatives.min(BLOCK_SCORES / self.negatives).max(LEAST_BLOCK_ROWS);
        let (size, count) = (self.size, self.size.div_ceil(most_rows));
        (0..count).map(move |block| block * size / count..(block + 1) * size / count)
    }

    /// Returns a block's share of the mean loss. Sets the gradients of `queries`, and adds to the other two.
    pub(super) fn run(
        &self,
        answers: &[Answer],
        [mut queries, mut entities, negatives]: [Row<'_>; 3],
        scratch: &mut Scratch,
    ) -> f64 {
        let (metric, dim, share) =
            (self.metric, queries.values.len() / answers.len(), (self.size as f32).recip());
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
        loss / self.size as f64
    }
}
