//! Filtered ranking: how high a model puts each held-out answer among all entities.

use std::num::NonZero;
use std::thread;

use fearless_simd::{Level, dispatch};
use foldhash::HashMap;
use serde::Serialize;

use crate::data::Query;
use crate::{Embeddings, TripleSample};

/// Queries are scored in blocks of at most this many scores and rows.
const BLOCK_SCORES: usize = 4 << 20;
const BLOCK_ROWS: usize = 256;

/// How well a model ranks held-out facts.
///
/// Each fact is ranked twice, for its tail and for its head, among all entities but the other known
/// answers. Tied candidates share the mean of their ranks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Metrics {
    /// The mean of 1 / rank.
    pub mrr: f64,
    /// The share of answers that rank first.
    pub hits_at_1: f64,
    /// The share that rank third or better.
    pub hits_at_3: f64,
    /// The share that rank tenth or better.
    pub hits_at_10: f64,
    /// How many facts were ranked.
    pub triples: usize,
}

/// Questions with their answers, ready to be put to any number of models.
#[derive(Debug)]
pub(crate) struct Ranking {
    questions: Vec<(Query, u32)>,
    /// The distinct right answers of each query, the one asked for among them.
    known: HashMap<Query, Vec<u32>>,
}

impl Ranking {
    /// `known` must include `facts`.
    pub(crate) fn new(facts: &[TripleSample], known: impl Iterator<Item = TripleSample>) -> Self {
        let questions: Vec<_> = facts.iter().flat_map(|fact| fact.both_ways()).collect();
        let mut answers: HashMap<_, _> =
            questions.iter().map(|(query, _)| (*query, Vec::new())).collect();
        for (query, answer) in known.flat_map(TripleSample::both_ways) {
            answers.entry(query).and_modify(|answers| answers.push(answer));
        }
        for answers in answers.values_mut() {
            answers.sort_unstable();
            answers.dedup();
        }
        Self { questions, known: answers }
    }

    /// Ranks on every core. `misses` further facts count as never found.
    pub(crate) fn measure(&self, model: &Embeddings, misses: usize) -> Metrics {
        let rows = (BLOCK_SCORES / model.entity_count()).clamp(1, BLOCK_ROWS);
        // Threads take whole blocks, so that no score depends on the number of cores.
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let share = self.questions.len().div_ceil(rows).div_ceil(cores).max(1) * rows;
        let mut ranks = vec![f64::INFINITY; self.questions.len() + 2 * misses];
        thread::scope(|scope| {
            for (questions, ranks) in self.questions.chunks(share).zip(ranks.chunks_mut(share)) {
                scope.spawn(move || self.rank_all(model, questions, ranks, rows));
            }
        });

        let mean = |value: &dyn Fn(f64) -> f64| {
            ranks.iter().map(|&rank| value(rank)).sum::<f64>() / ranks.len() as f64
        };
        let hits = |most: f64| mean(&|rank| f64::from(rank <= most));
        Metrics {
            mrr: mean(&f64::recip),
            hits_at_1: hits(1.0),
            hits_at_3: hits(3.0),
            hits_at_10: hits(10.0),
            triples: ranks.len() / 2,
        }
    }

    fn rank_all(
        &self,
        model: &Embeddings,
        questions: &[(Query, u32)],
        ranks: &mut [f64],
        rows: usize,
    ) {
        let mut scores = Vec::new();
        for (questions, ranks) in questions.chunks(rows).zip(ranks.chunks_mut(rows)) {
            model.score(questions.iter().map(|(query, _)| *query), &mut scores);
            for (((query, answer), scores), rank) in
                questions.iter().zip(scores.chunks_mut(model.entity_count())).zip(ranks)
            {
                *rank = rank_of(*answer, &self.known[query], scores);
            }
        }
    }
}

/// The answer's score comes from the same product as its rivals', so that equal rows tie exactly.
fn rank_of(answer: u32, known: &[u32], scores: &mut [f32]) -> f64 {
    let truth = scores[answer as usize];
    if !truth.is_finite() {
        return f64::INFINITY;
    }
    for &entity in known {
        scores[entity as usize] = f32::NEG_INFINITY;
    }
    let (above, tied) = dispatch!(Level::new(), _ => {
        let (mut above, mut tied) = (0_u32, 0_u32);
        for &score in scores.iter() {
            above += u32::from(score > truth);
            tied += u32::from(score == truth);
        }
        (above, tied)
    });
    1.0 + f64::from(above) + f64::from(tied) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Entities are real numbers, and the one relation and its reciprocal are 1.
    fn model(values: &[f32]) -> Embeddings {
        Embeddings {
            dim: 2,
            entities: values.iter().flat_map(|&value| [value, 0.0]).collect(),
            relations: vec![1.0, 0.0, 1.0, 0.0],
        }
    }

    #[test]
    fn other_known_answers_are_filtered_in_both_directions() {
        let model = model(&[1.0, 2.0, 3.0, 4.0]);
        let test = [TripleSample::new(0, 0, 1)];
        // The tail ranks third and the head fourth.
        let raw = Ranking::new(&test, test.into_iter()).measure(&model, 0);
        assert_eq!((raw.mrr, raw.hits_at_3), (f64::midpoint(1.0 / 3.0, 1.0 / 4.0), 0.5));

        let others = [
            TripleSample::new(0, 0, 2),
            TripleSample::new(0, 0, 3),
            TripleSample::new(3, 0, 1),
            TripleSample::new(0, 0, 2),
        ];
        let filtered = Ranking::new(&test, test.into_iter().chain(others)).measure(&model, 0);
        assert_eq!((filtered.mrr, filtered.hits_at_1), (f64::midpoint(1.0, 1.0 / 3.0), 0.5));
    }

    #[test]
    fn a_constant_model_scores_chance() {
        let row = (0..200).map(|k| (k as f32).sin());
        let model = Embeddings {
            dim: 200,
            entities: row.clone().cycle().take(999 * 200).collect(),
            relations: row.cycle().take(400).collect(),
        };
        let test: Vec<_> = (0..300).map(|i| TripleSample::new(i, 0, 998 - i)).collect();
        let metrics = Ranking::new(&test, test.iter().copied()).measure(&model, 0);
        assert!((metrics.mrr - 1.0 / 500.0).abs() < 1e-12, "{metrics:?}");
    }

    #[test]
    fn scores_that_are_not_finite_and_unknown_names_are_misses() {
        let test = [TripleSample::new(0, 0, 1)];
        let ranking = Ranking::new(&test, test.into_iter());
        assert_eq!(ranking.measure(&model(&[f32::NAN, 1.0]), 0).mrr, 0.0);
        let with_miss = ranking.measure(&model(&[1.0, 2.0]), 1);
        assert_eq!((with_miss.mrr, with_miss.triples), (1.5 / 4.0, 2));
    }
}
