//! The softmax loss of a batch against shared negatives, with its gradients, as matrix products.

use std::ops::Range;

use super::exp::exponentiate;
use super::matrix::{Matrix, add_product, product};

/// Queries are scored in blocks of about this many scores, which bounds memory. Smaller blocks stay
/// nearer the core, but each product repacks all the negatives.
const BLOCK_SCORES: usize = 1 << 20;
const MIN_BLOCK_ROWS: usize = 64;

/// Some rows, and the place for their gradients.
#[derive(Debug)]
pub(super) struct Rows<'a> {
    pub(super) values: &'a [f32],
    pub(super) gradients: &'a mut [f32],
}

impl Rows<'_> {
    pub(super) fn split_at(self, floats: usize) -> (Self, Self) {
        let ((values, other_values), (gradients, other_gradients)) =
            (self.values.split_at(floats), self.gradients.split_at_mut(floats));
        (Self { values, gradients }, Self { values: other_values, gradients: other_gradients })
    }

    pub(super) fn reborrow(&mut self) -> Rows<'_> {
        Rows { values: self.values, gradients: self.gradients }
    }
}

/// How the negatives stand to the answers.
///
/// An answer is scored apart from the negatives, and masked wherever it is among them. With every
/// entity as a negative that is exactly the full softmax, so one path serves both.
#[derive(Debug)]
pub(super) struct Contest {
    negatives: usize,
    /// For each example, the negatives that are its answer.
    masks: Vec<Range<usize>>,
    /// The logarithm of how many entities each negative stands for, which the answer's score loses.
    handicap: f32,
}

impl Contest {
    /// `negatives` are sorted keys out of `entities`.
    pub(super) fn new(negatives: &[u64], answers: &[u64], entities: usize) -> Self {
        let mask = |&answer| {
            negatives.partition_point(|&key| key < answer)
                ..negatives.partition_point(|&key| key <= answer)
        };
        Self {
            negatives: negatives.len(),
            masks: answers.iter().map(mask).collect(),
            handicap: (entities as f32 / negatives.len() as f32).ln(),
        }
    }
}

/// Scratch space.
#[derive(Clone, Debug, Default)]
pub(super) struct Softmax {
    scores: Vec<f32>,
    scaled_queries: Vec<f32>,
}

/// The derivative of the loss by one example's scores.
#[derive(Clone, Copy, Debug)]
struct Slopes {
    /// Multiplies the exponentials of the negatives' scores. Applying it to a row of `dim` floats
    /// saves a pass over the scores.
    negatives: f32,
    answer: f32,
}

impl Softmax {
    /// Returns the mean loss. Sets the gradients of `queries`, and adds to the other two.
    pub(super) fn cross_entropy(
        &mut self,
        contest: &Contest,
        dim: usize,
        mut queries: Rows<'_>,
        mut answers: Rows<'_>,
        mut negatives: Rows<'_>,
    ) -> f64 {
        let size = contest.masks.len();
        let blocks = size.div_ceil((BLOCK_SCORES / contest.negatives).max(MIN_BLOCK_ROWS));
        let mut loss = 0.0;
        for masks in contest.masks.chunks(size.div_ceil(blocks.max(1)).max(1)) {
            let (block_queries, block_answers);
            (block_queries, queries) = queries.split_at(masks.len() * dim);
            (block_answers, answers) = answers.split_at(masks.len() * dim);
            loss += self.block(contest, masks, block_queries, block_answers, negatives.reborrow());
        }
        loss / size as f64
    }

    #[expect(clippy::needless_pass_by_value, reason = "`Rows` is a pair of references")]
    fn block(
        &mut self,
        contest: &Contest,
        masks: &[Range<usize>],
        queries: Rows<'_>,
        answers: Rows<'_>,
        negatives: Rows<'_>,
    ) -> f64 {
        let dim = queries.values.len() / masks.len();
        let share = 1.0 / contest.masks.len() as f32;
        let candidates = Matrix::new(negatives.values, dim);
        let row = |example: usize| example * dim..(example + 1) * dim;

        self.scores.resize(masks.len() * contest.negatives, 0.0);
        product(&mut self.scores, Matrix::new(queries.values, dim), candidates.transposed());

        let mut loss = 0.0;
        let mut slopes = Vec::with_capacity(masks.len());
        for (example, scores) in self.scores.chunks_mut(contest.negatives).enumerate() {
            scores[masks[example].clone()].fill(f32::NEG_INFINITY);
            let truth = dot(&queries.values[row(example)], &answers.values[row(example)])
                - contest.handicap;
            let (top, wrong) = exponentiate(scores, truth);
            let total = wrong + (truth - top).exp();
            loss += f64::from(total.ln() + top - truth);
            slopes.push(Slopes { negatives: share / total, answer: -share * wrong / total });
        }

        let exponentials = Matrix::new(&self.scores, contest.negatives);
        product(queries.gradients, exponentials, candidates);
        self.scaled_queries.resize(queries.values.len(), 0.0);
        for (example, slope) in slopes.iter().enumerate() {
            let (query, answer) = (&queries.values[row(example)], &answers.values[row(example)]);
            for (gradient, answer) in queries.gradients[row(example)].iter_mut().zip(answer) {
                *gradient = slope.negatives * *gradient + slope.answer * answer;
            }
            let outputs = answers.gradients[row(example)]
                .iter_mut()
                .zip(&mut self.scaled_queries[row(example)]);
            for ((gradient, scaled), query) in outputs.zip(query) {
                *gradient += slope.answer * query;
                *scaled = slope.negatives * query;
            }
        }
        add_product(
            negatives.gradients,
            exponentials.transposed(),
            Matrix::new(&self.scaled_queries, dim),
        );
        loss
    }
}

/// Eight running sums, so that the compiler may vectorise what a single sum would serialise.
fn dot(x: &[f32], y: &[f32]) -> f32 {
    let ((x_chunks, x_rest), (y_chunks, y_rest)) = (x.as_chunks::<8>(), y.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (x, y) in x_chunks.iter().zip(y_chunks) {
        sums = std::array::from_fn(|lane| sums[lane] + x[lane] * y[lane]);
    }
    sums.into_iter().chain(x_rest.iter().zip(y_rest).map(|(x, y)| x * y)).sum()
}
