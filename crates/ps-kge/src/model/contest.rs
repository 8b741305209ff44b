//! The loss of a batch against the negatives that it shares, with its gradients, block by block.

use std::ops::Range;

use super::loss::Loss;
use super::metric::{self, Metric};
use super::scoring::Row;

/// Queries are scored in blocks of about this many scores, which bounds memory. Smaller blocks stay
/// nearer the core, but each product repacks all the negatives.
const BLOCK_SCORES: usize = 1 << 20;
const MIN_BLOCK_ROWS: usize = 64;

/// How the negatives stand to the answers.
///
/// An answer is scored apart from the negatives, and masked wherever it is among them. With every
/// entity as a negative that is exactly the full softmax, so one path serves both.
#[derive(Debug)]
pub(super) struct Contest {
    metric: Metric,
    loss: Loss,
    negatives: usize,
    /// For each example, the negatives that are its answer.
    masks: Vec<Range<usize>>,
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

impl Contest {
    /// `negatives` are sorted keys out of `entities`.
    pub(super) fn new(
        metric: Metric,
        loss: Loss,
        negatives: &[u64],
        answers: &[u64],
        entities: usize,
    ) -> Self {
        let mask = |&answer| {
            negatives.partition_point(|&key| key < answer)
                ..negatives.partition_point(|&key| key <= answer)
        };
        let (masks, handicap) =
            (answers.iter().map(mask).collect(), (entities as f32 / negatives.len() as f32).ln());
        Self { metric, loss, negatives: negatives.len(), masks, handicap }
    }

    /// Returns the mean loss. Sets the gradients of `queries`, and adds to the other two.
    pub(super) fn run(
        &self,
        [mut queries, mut answers, mut negatives]: [Row<'_>; 3],
        scratch: &mut Scratch,
    ) -> f64 {
        let (size, dim) = (self.masks.len(), negatives.values.len() / self.negatives);
        let blocks = size.div_ceil((BLOCK_SCORES / self.negatives).max(MIN_BLOCK_ROWS));
        let mut loss = 0.0;
        for masks in self.masks.chunks(size.div_ceil(blocks.max(1)).max(1)) {
            let (own_queries, own_answers);
            (own_queries, queries) = queries.split_at(masks.len() * dim);
            (own_answers, answers) = answers.split_at(masks.len() * dim);
            loss += self.block(masks, [own_queries, own_answers, negatives.reborrow()], scratch);
        }
        loss / size as f64
    }

    fn block(
        &self,
        masks: &[Range<usize>],
        [mut queries, mut answers, negatives]: [Row<'_>; 3],
        scratch: &mut Scratch,
    ) -> f64 {
        let (metric, dim, share) =
            (self.metric, queries.values.len() / masks.len(), (self.masks.len() as f32).recip());
        scratch.scores.resize(masks.len() * self.negatives, 0.0);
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
            scores[masks[example].clone()].fill(f32::NEG_INFINITY);
            let truth = metric
                .score_one(queries.row(example, dim).values, answers.row(example, dim).values);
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
            metric.backward_one(slope, truth, queries.row(example, dim), answers.row(example, dim));
        }
        loss
    }
}
