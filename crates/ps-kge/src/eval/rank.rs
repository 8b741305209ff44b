//! Filtered ranking on the CPU, and the metrics that summarize the ranks.

use fearless_simd::{Level, dispatch};
use foldhash::HashMap;

use super::Device;
use super::tiles::{Scorer, by_blocks};
use crate::base::{Embeddings, Query, TripleSample, evenly_spaced};

/// How well a model ranks held-out triples.
///
/// Each triple is ranked twice, for its tail and for its head, among all entities except the other known answers. Tied
/// candidates share the mean of their ranks.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metrics {
    /// The mean reciprocal rank.
    pub mrr: f64,
    /// The fraction of answers that rank first.
    pub hits_at_1: f64,
    /// The fraction of answers that rank third or better.
    pub hits_at_3: f64,
    /// The fraction of answers that rank tenth or better.
    pub hits_at_10: f64,
    /// How many triples were ranked.
    pub triples: usize,
}

impl Metrics {
    /// Summarizes `ranks`, which holds `per_triple` ranks for each of at least one triple.
    pub(crate) fn of(ranks: &(impl Iterator<Item = f64> + Clone), per_triple: usize) -> Self {
        let count = ranks.clone().count();
        let mean =
            |value: &dyn Fn(f64) -> f64| ranks.clone().map(value).sum::<f64>() / count as f64;
        let [hits_at_1, hits_at_3, hits_at_10] =
            [1.0, 3.0, 10.0].map(|most| mean(&|rank| f64::from(rank <= most)));
        let mrr = mean(&f64::recip);
        Self { mrr, hits_at_1, hits_at_3, hits_at_10, triples: count / per_triple }
    }
}

/// Queries with their answers and filter lists, prepared once to evaluate any number of models.
#[derive(Debug)]
pub(crate) struct Ranking {
    /// Each triple's tail query and then its head query, each with its answer.
    pub(crate) questions: Vec<(Query, u32)>,
    /// All known answers of each query, distinct and ascending.
    pub(crate) known: HashMap<Query, Vec<u32>>,
}

impl Ranking {
    /// For filtered ranks, `known` must include `triples`.
    pub(crate) fn new(triples: &[TripleSample], known: impl Iterator<Item = TripleSample>) -> Self {
        let questions: Vec<_> = triples.iter().flat_map(|triple| triple.queries()).collect();
        let mut answers: HashMap<_, _> =
            questions.iter().map(|(query, _)| (*query, Vec::new())).collect();
        for (query, answer) in known.flat_map(TripleSample::queries) {
            answers.entry(query).and_modify(|answers| answers.push(answer));
        }
        for answers in answers.values_mut() {
            answers.sort_unstable();
            answers.dedup();
        }
        Self { questions, known: answers }
    }

    /// A ranking of at most `most` evenly spaced `triples`, or `None` if that selects no triple.
    pub(crate) fn sample(
        triples: &[TripleSample],
        most: usize,
        known: impl Iterator<Item = TripleSample>,
    ) -> Option<Self> {
        let sample = evenly_spaced(triples, most);
        (!sample.is_empty()).then(|| Self::new(&sample, known))
    }

    pub(crate) fn measure(&self, device: &Device, model: &Embeddings) -> ps_core::Result<Metrics> {
        Ok(Metrics::of(&device.ranks(model, self)?.into_iter(), 2))
    }

    /// The filtered rank of each question's answer, on the CPU.
    pub(crate) fn ranks(&self, model: &Embeddings) -> Vec<f64> {
        let entities: Vec<u32> = (0..model.entity_count() as u32).collect();
        by_blocks(&self.questions, |questions| self.rank_block(model, &entities, questions))
    }

    /// The filtered ranks under a baseline that scores an entity by how often it answers the relation in `train`.
    pub(crate) fn frequency_ranks(&self, train: &[TripleSample], entities: usize) -> Vec<f64> {
        let mut counts: HashMap<_, HashMap<u32, u32>> = HashMap::default();
        for (query, answer) in train.iter().flat_map(|triple| triple.queries()) {
            *counts
                .entry((query.relation, query.reciprocal))
                .or_default()
                .entry(answer)
                .or_default() += 1;
        }
        let sorted = |(&side, counts): (_, &HashMap<u32, u32>)| {
            let mut counts: Vec<_> = counts.values().copied().collect();
            counts.sort_unstable();
            (side, counts)
        };
        let sorted: HashMap<(u32, bool), Vec<u32>> = counts.iter().map(sorted).collect();
        let rank = |(query, answer): &(Query, u32)| {
            let side = (query.relation, query.reciprocal);
            let count = |entity| {
                counts.get(&side).and_then(|counts| counts.get(entity)).copied().unwrap_or(0)
            };
            let all = sorted.get(&side).map_or(&[][..], Vec::as_slice);
            let at_least = |least: u32| {
                let all = if least == 0 {
                    entities
                } else {
                    all.len() - all.partition_point(|&other| other < least)
                };
                (all - self.known[query].iter().filter(|known| count(known) >= least).count())
                    as f64
            };
            1.0 + f64::midpoint(at_least(count(answer)), at_least(count(answer) + 1))
        };
        self.questions.iter().map(rank).collect()
    }

    fn rank_block(
        &self,
        model: &Embeddings,
        entities: &[u32],
        questions: &[(Query, u32)],
    ) -> Vec<f64> {
        let mut scorer = Scorer::new(model, questions.iter().map(|(query, _)| *query));
        let answers: Vec<_> = questions.iter().map(|(_, answer)| *answer).collect();
        let counter = |((number, scores), (query, _)): ((usize, &mut [f32]), &(Query, u32))| {
            RankCounter { answer_score: scores[number], known: &self.known[query], half_ranks: 0 }
        };
        let mut counters: Vec<_> =
            scorer.tile(&answers).enumerate().zip(questions).map(counter).collect();
        for tile in entities.chunks(scorer.width) {
            scorer
                .tile(tile)
                .zip(&mut counters)
                .for_each(|(scores, counter)| counter.take(tile[0], scores));
        }
        counters.into_iter().map(|counter| rank(counter.answer_score, counter.half_ranks)).collect()
    }
}

/// The rank of an answer. `half_ranks` counts 2 for each candidate that scored higher, and 1 for each tie. An answer
/// whose score is not finite has an infinite rank.
pub(crate) fn rank(answer_score: f32, half_ranks: u64) -> f64 {
    if answer_score.is_finite() { 1.0 + half_ranks as f64 / 2.0 } else { f64::INFINITY }
}

/// Counts the candidates that outscore one query's answer, tile by tile.
struct RankCounter<'a> {
    answer_score: f32,
    /// The known answers that later tiles must still filter out.
    known: &'a [u32],
    /// 2 for each candidate that has scored higher, and 1 for each tie.
    half_ranks: u64,
}

impl RankCounter<'_> {
    /// Counts one tile, which holds the scores of consecutive entities from `first`.
    fn take(&mut self, first: u32, scores: &mut [f32]) {
        while let Some(score) =
            self.known.first().and_then(|entity| scores.get_mut((entity - first) as usize))
        {
            (*score, self.known) = (f32::NEG_INFINITY, &self.known[1..]);
        }
        let answer_score = self.answer_score;
        self.half_ranks += u64::from(dispatch!(Level::new(), _ => {
            scores.iter().map(|&score| u32::from(score > answer_score) + u32::from(score >= answer_score)).sum::<u32>()
        }));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::base::ModelKind;

    /// A model whose entities are the real numbers `values`, and whose one relation and its reciprocal are 1.
    fn model(values: &[f32]) -> Embeddings {
        Embeddings {
            kind: ModelKind::ComplEx,
            dim: 2,
            members: 1,
            entities: Arc::new(values.iter().flat_map(|&value| [value, 0.0]).collect()),
            relations: vec![1.0, 0.0, 1.0, 0.0].into(),
        }
    }

    #[test]
    fn other_known_answers_are_filtered_in_both_directions() {
        let model = model(&[1.0, 2.0, 3.0, 4.0]);
        let test = [TripleSample::new(0, 0, 1)];
        // The tail ranks third and the head fourth.
        let raw =
            Ranking::new(&test, test.into_iter()).measure(&Device::default(), &model).unwrap();
        assert_eq!((raw.mrr, raw.hits_at_3), (f64::midpoint(1.0 / 3.0, 1.0 / 4.0), 0.5));

        let others = [
            TripleSample::new(0, 0, 2),
            TripleSample::new(0, 0, 3),
            TripleSample::new(3, 0, 1),
            TripleSample::new(0, 0, 2),
        ];
        let filtered = Ranking::new(&test, test.into_iter().chain(others))
            .measure(&Device::default(), &model)
            .unwrap();
        assert_eq!((filtered.mrr, filtered.hits_at_1), (f64::midpoint(1.0, 1.0 / 3.0), 0.5));
    }

    #[test]
    fn a_constant_model_of_any_kind_scores_chance() {
        let (row, test): (_, Vec<_>) = (
            (0..200).map(|k| (k as f32).sin()),
            (0..300).map(|i| TripleSample::new(i, 0, 2498 - i)).collect(),
        );
        for &kind in ModelKind::ALL {
            let (entities, relations) = (
                row.clone().cycle().take(2499 * 200),
                row.clone().cycle().take(2 * kind.relation_dim(200)),
            );
            let model = Embeddings {
                kind,
                dim: 200,
                members: 1,
                entities: Arc::new(entities.collect()),
                relations: Arc::new(relations.collect()),
            };
            let ranks = Ranking::new(&test, test.iter().copied()).ranks(&model);
            assert_eq!(ranks, [1250.0; 600], "{kind}");
        }
    }

    #[test]
    fn a_score_that_is_not_finite_is_a_miss() {
        let test = [TripleSample::new(0, 0, 1)];
        assert_eq!(
            Ranking::new(&test, test.into_iter())
                .measure(&Device::default(), &model(&[f32::NAN, 1.0]))
                .unwrap()
                .mrr,
            0.0
        );
    }

    #[test]
    fn the_baseline_ranks_by_frequency_with_the_same_filter_and_ties() {
        let train = [(0, 1), (2, 1), (0, 2), (3, 2), (1, 3)]
            .map(|(head, tail)| TripleSample::new(head, 0, tail));
        let test = [TripleSample::new(3, 0, 3), TripleSample::new(4, 0, 4)];
        // As tails, 1 and 2 have two triples and 3 has one. As heads, 0 has two, and 1, 2 and 3 have one.
        let ranks = Ranking::new(&test, train.into_iter().chain(test)).frequency_ranks(&train, 5);
        assert_eq!(ranks, [2.0, 2.5, 4.5, 5.0]);
    }
}
