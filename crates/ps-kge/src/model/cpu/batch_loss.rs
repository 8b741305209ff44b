//! The loss of one batch against its shared negative samples, with its gradients, computed block by block.
//!
//! The matrix products cover only distinct queries and distinct negative samples, since about a tenth of those in a
//! real batch are repeats.

use ps_core::advanced::prefetch;
use rayon::prelude::*;

use super::distinct::Answer;
use crate::model::matrix::{Factor, Panels, block_rows};
use crate::model::scoring::{
    CandidateMemory, Candidates, Loss, Metric, MetricScratch, Row, add_scaled,
};

/// A batch is split only if each thread gets at least this many queries, and this many multiplications in each product.
const MIN_THREAD_QUERIES: usize = 48;
const MIN_THREAD_WORK: usize = 1 << 22;

/// The loss of one batch against its shared negative samples.
///
/// Each answer is scored separately, and masked wherever it occurs among the negative samples. With every candidate as
/// a negative sample this is exactly the full softmax, so one code path serves both.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchLoss {
    pub(crate) metric: Metric,
    pub(crate) loss: Loss,
    pub(crate) negatives: usize,
    /// The sampled softmax's correction: `ln(E / K)` for `K` negative samples out of `E` candidates.
    pub(crate) sampling_correction: f32,
    /// The weight of this loss in the total.
    pub(crate) weight: f32,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Scratch {
    memory: CandidateMemory,
    panels: Panels,
    states: Vec<ThreadState>,
}

/// One thread's buffers, and its results for its queries.
#[derive(Clone, Debug, Default)]
struct ThreadState {
    scores: Vec<f32>,
    /// One example's scores for all negative samples, including repeats. The loss replaces them by their gradients.
    draws: Vec<f32>,
    /// The gradients of the scores, summed over the examples of one query.
    grads: Vec<f32>,
    weights: Vec<f32>,
    metric: MetricScratch,
    loss: f64,
    /// For each example, the gradient of the answer's score, and that score.
    answer_terms: Vec<(f32, f32)>,
    /// This thread's gradients for the negative samples. Unused if one thread has the whole batch.
    gradients: Vec<f32>,
}

/// The embeddings of one batch, with their gradient buffers.
pub(super) struct Rows<'a> {
    pub(super) dim: usize,
    /// The distinct query vectors. Their gradients are overwritten, while those of the other rows are added to.
    pub(super) queries: Row<'a>,
    /// The rows that [`Answer::row`] indexes.
    pub(super) answers: Row<'a>,
    pub(super) negatives: Row<'a>,
    /// The keys of the negative samples: the distinct ones in ascending order, and then the repeated draws.
    pub(super) keys: &'a [u64],
}

/// The read-only inputs that all threads share.
struct Shared<'a> {
    batch_loss: &'a BatchLoss,
    dim: usize,
    answers: &'a [Answer],
    answer_rows: &'a [f32],
    candidates: Candidates<'a>,
    factor: Option<Factor<'a>>,
    keys: &'a [u64],
    /// For each repeated draw, its index among the distinct keys.
    repeats: Vec<usize>,
}

impl BatchLoss {
    /// Returns the weighted mean loss of `answers`, which must be sorted by query, and writes its gradients. Up to
    /// `threads` threads share the work, which changes only the rounding.
    pub(super) fn run(
        &self,
        answers: &[Answer],
        rows: Rows<'_>,
        threads: usize,
        scratch: &mut Scratch,
    ) -> f64 {
        let Rows { dim, mut queries, answers: mut answer_rows, negatives, keys } = rows;
        let (keys, repeats) =
            keys.split_at(1 + keys.array_windows().take_while(|[a, b]| a < b).count());
        let (negatives, _) = negatives.split_at(keys.len() * dim);
        let Scratch { memory, panels, states } = scratch;
        let candidates = self.metric.candidates(negatives.values, dim, memory);
        let repeats = repeats.iter().map(|key| keys.partition_point(|other| other < key)).collect();
        let factor = candidates.factor(panels);
        let shared = Shared {
            batch_loss: self,
            dim,
            answers,
            answer_rows: answer_rows.values,
            candidates,
            factor,
            keys,
            repeats,
        };

        let count = queries.values.len() / dim;
        let most =
            (count / MIN_THREAD_QUERIES).min(count * negatives.values.len() / MIN_THREAD_WORK);
        let run_len = count.div_ceil(threads.min(most).max(1));
        states.resize_with(count.div_ceil(run_len), ThreadState::default);
        if let [state] = &mut states[..] {
            shared.run(state, 0, queries.reborrow(), negatives.gradients);
        } else {
            shared.run_in_parallel(states, run_len, queries.reborrow(), negatives.gradients);
        }

        let answer_terms = states.iter().flat_map(|state| &state.answer_terms);
        for (number, (answer, &(grad, answer_score))) in
            answers.iter().zip(answer_terms).enumerate()
        {
            answers.get(number + 1).inspect(|next| answer_rows.row(next.row, dim).prefetch());
            self.metric.backward_one(
                grad,
                answer_score,
                queries.row(answer.query, dim),
                answer_rows.row(answer.row, dim),
            );
        }
        f64::from(self.weight) * states.iter().map(|state| state.loss).sum::<f64>()
            / answers.len() as f64
    }
}

impl Shared<'_> {
    fn run_in_parallel(
        &self,
        states: &mut [ThreadState],
        run_len: usize,
        queries: Row<'_>,
        gradients: &mut [f32],
    ) {
        const PIECE: usize = 1 << 14;
        let Row { values, gradients: grads } = queries;
        let rows =
            values.par_chunks(run_len * self.dim).zip(grads.par_chunks_mut(run_len * self.dim));
        states.par_iter_mut().zip(rows).enumerate().for_each(
            |(number, (state, (values, grads)))| {
                let mut own = std::mem::take(&mut state.gradients);
                own.clear();
                own.resize(gradients.len(), 0.0);
                self.run(state, number * run_len, Row { values, gradients: grads }, &mut own);
                state.gradients = own;
            },
        );
        gradients.par_chunks_mut(PIECE).enumerate().for_each(|(piece, sums)| {
            for state in &*states {
                add_scaled(sums, 1.0, &state.gradients[piece * PIECE..]);
            }
        });
    }

    /// Computes the loss and the gradients of a run of `queries` that starts at query number `first`.
    fn run(
        &self,
        state: &mut ThreadState,
        first: usize,
        mut queries: Row<'_>,
        gradients: &mut [f32],
    ) {
        let (dim, count) = (self.dim, self.keys.len());
        let answers = &self.answers[self.answers.partition_point(|answer| answer.query < first)..];
        let mut by_query = answers.chunk_by(|a, b| a.query == b.query);
        state.loss = 0.0;
        state.answer_terms.clear();
        let mut scores = std::mem::take(&mut state.scores);
        while !queries.values.is_empty() {
            // Merge a short last block into the block before it.
            let (left, most) = (queries.values.len() / dim, block_rows(count));
            let block;
            let rows = if 4 * left < 5 * most { left } else { most };
            (block, queries) = queries.split_at(rows * dim);
            scores.resize(rows * count, 0.0);
            self.candidates.score(&mut scores, block.values, &mut state.metric);
            for ((scores, query), answers) in
                scores.chunks_mut(count).zip(block.values.chunks(dim)).zip(&mut by_query)
            {
                self.query_loss(state, query, answers, scores);
            }
            self.candidates.backward(self.factor, &scores, block, gradients, &mut state.metric);
        }
        state.scores = scores;
    }

    /// Adds the loss of one query's `answers`, and replaces the query's `scores` by their gradient coefficients.
    fn query_loss(
        &self,
        state: &mut ThreadState,
        query: &[f32],
        answers: &[Answer],
        scores: &mut [f32],
    ) {
        let BatchLoss { metric, loss, sampling_correction, weight, .. } = *self.batch_loss;
        let ThreadState { draws, grads, weights, answer_terms, .. } = state;
        let (count, mean) = (scores.len(), weight / self.answers.len() as f32);
        grads.clear();
        for answer in answers {
            let row = &self.answer_rows[answer.row * self.dim..][..self.dim];
            scores[..].clone_into(draws);
            if let Ok(own) = self.keys.binary_search(&answer.key) {
                draws[own] = f32::NEG_INFINITY;
            }
            draws.resize(count + self.repeats.len(), 0.0);
            (count..).zip(&self.repeats).for_each(|(draw, &first)| draws[draw] = draws[first]);
            let answer_score = metric.score_one(query, row);
            // Prefetch the next example's answer while this example's loss is computed.
            if let Some(next) =
                self.answers.element_offset(answer).and_then(|place| self.answers.get(place + 1))
            {
                prefetch::row(&self.answer_rows[next.row * self.dim..][..self.dim]);
            }
            let terms = loss.terms(answer_score, draws, sampling_correction, weights);
            (count..).zip(&self.repeats).for_each(|(draw, &first)| draws[first] += draws[draw]);

            state.loss += f64::from(terms.loss);
            answer_terms.push((mean * terms.answer_grad, answer_score));
            if answers.len() == 1 {
                return metric.write_coefficients(scores, mean * terms.negatives_scale, draws);
            }
            grads.resize(count, 0.0);
            add_scaled(grads, terms.negatives_scale, draws);
        }
        metric.write_coefficients(scores, mean, grads);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::cpu::distinct::Questions;

    #[test]
    fn threads_that_share_a_batch_change_only_its_rounding() {
        const DIM: usize = 64;
        let rows = |count: usize, seed: u64| -> Vec<f32> {
            let value = |place| ps_core::seed::derive(seed, place) as f32 / u64::MAX as f32 - 0.5;
            (0..(count * DIM) as u64).map(value).collect()
        };
        // Each of the 250 queries has one or two answers, and two of the negative samples are drawn twice.
        let (keys, answer_keys): (Vec<_>, Vec<_>) =
            ((0..998).chain([3, 50]).collect(), (0..70).collect());
        let Questions { answers, .. } =
            Questions::new((0..300).map(|i| ([i % 250, 0], i % 70)), &answer_keys);
        let values = [rows(250, 1), rows(70, 2), rows(1000, 3)];
        for metric in [Metric::Dot, Metric::L2, Metric::L1] {
            let batch_loss = BatchLoss {
                metric,
                loss: Loss::Softmax,
                negatives: 1000,
                sampling_correction: 0.5,
                weight: 300.0,
            };
            let [(loss, alone), (shared_loss, shared)] = [1, 3].map(|threads| {
                let (mut gradients, mut scratch) =
                    (values.clone().map(|values| vec![0.0; values.len()]), Scratch::default());
                let mut all = values
                    .iter()
                    .zip(&mut gradients)
                    .map(|(values, gradients)| Row { values, gradients });
                let [queries, answer_rows, negatives] =
                    std::array::from_fn(|_| all.next().unwrap());
                let rows = Rows { dim: DIM, queries, answers: answer_rows, negatives, keys: &keys };
                let loss = batch_loss.run(&answers, rows, threads, &mut scratch);
                assert_eq!(scratch.states.len(), threads);
                (loss, gradients.concat())
            });
            assert!((loss / shared_loss - 1.0).abs() < 1e-6, "{metric:?}");
            assert!(alone.iter().zip(shared).all(|(a, b)| (a - b).abs() < 1e-4), "{metric:?}");
        }
    }
}
