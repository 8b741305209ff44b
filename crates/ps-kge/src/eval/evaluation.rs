//! Evaluates a model on held-out triples: overall, by direction and by relation, beside a frequency baseline.

use std::collections::BTreeMap;

use super::{Classification, Device, Metrics, Ranking};
use crate::base::{Embeddings, Result};
use crate::graph::Graph;
use crate::import::HeldOut;

/// The filtered ranking metrics of a model on a set of triples.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// The metrics of tail and head queries together.
    pub overall: Metrics,
    /// The metrics of the tail queries.
    pub tails: Metrics,
    /// The metrics of the head queries.
    pub heads: Metrics,
    /// The metrics of a baseline that ranks entities by how often they are on that side of the relation in training.
    pub baseline: Metrics,
    /// The scores of each relation in the ranked triples, the most frequent first.
    pub relations: Vec<RelationScores>,
    /// How well the probabilities tell the test triples from the data's false ones, if it has any and the model is
    /// calibrated.
    pub classification: Option<Classification>,
}

/// The part of an [`Evaluation`] that covers one relation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RelationScores {
    /// The relation's name.
    pub relation: String,
    /// The metrics of tail and head queries together.
    pub overall: Metrics,
    /// The MRR of the tail queries.
    pub tails_mrr: f64,
    /// The MRR of the head queries.
    pub heads_mrr: f64,
    /// The baseline's MRR.
    pub baseline_mrr: f64,
}

impl Embeddings {
    /// Evaluates the model on the test triples of `graph`, which it must have been trained on. If the graph has
    /// targets, only their triples are ranked. Returns `None` if there is nothing to rank.
    pub fn evaluate(&self, graph: &Graph) -> Option<Evaluation> {
        Device::default().evaluate(self, graph).expect("only a GPU can fail")
    }

    /// Evaluates the model on `held_out`. The triples of `graph` and of the held-out files are filtered from the
    /// rankings.
    pub fn evaluate_on(&self, held_out: &HeldOut, graph: &Graph) -> Evaluation {
        Device::default().evaluate_on(self, held_out, graph).expect("only a GPU can fail")
    }
}

impl Device {
    /// [`Embeddings::evaluate`] on this device.
    pub fn evaluate(&self, model: &Embeddings, graph: &Graph) -> Result<Option<Evaluation>> {
        let triples = graph.targeted(graph.test());
        let assess = || self.assess(model, graph, &Ranking::new(&triples, graph.triples()), 0);
        (!triples.is_empty()).then(assess).transpose()
    }

    /// [`Embeddings::evaluate_on`] on this device.
    pub fn evaluate_on(
        &self,
        model: &Embeddings,
        held_out: &HeldOut,
        graph: &Graph,
    ) -> Result<Evaluation> {
        let known =
            graph.triples().chain(held_out.triples.iter().chain(&held_out.all_triples).copied());
        let ranking = Ranking::new(&held_out.triples, known);
        self.assess(model, graph, &ranking, held_out.unknown)
    }

    /// Computes the evaluation. `misses` is the number of further triples that cannot be ranked, and count with an
    /// infinite rank.
    fn assess(
        &self,
        model: &Embeddings,
        graph: &Graph,
        ranking: &Ranking,
        misses: usize,
    ) -> Result<Evaluation> {
        let mut ranks = [
            self.ranks(model, ranking)?,
            ranking.frequency_ranks(graph.train(), model.entity_count()),
        ];
        for ranks in &mut ranks {
            ranks.resize(ranking.questions.len() + 2 * misses, f64::INFINITY);
        }
        let [model, baseline] = ranks.each_ref().map(|ranks| ranks.as_chunks::<2>().0);
        let measure = |numbers: &[usize]| {
            let both = |ranks: &[[f64; 2]]| {
                Metrics::of(&numbers.iter().flat_map(|&number| ranks[number]), 2)
            };
            let [tails, heads] = [0, 1]
                .map(|side| Metrics::of(&numbers.iter().map(|&number| model[number][side]), 1));
            Evaluation {
                overall: both(model),
                tails,
                heads,
                baseline: both(baseline),
                relations: Vec::new(),
                classification: None,
            }
        };
        let mut by_relation = BTreeMap::<_, Vec<_>>::new();
        for (number, (tail_query, _)) in ranking.questions.iter().step_by(2).enumerate() {
            by_relation.entry(tail_query.relation).or_default().push(number);
        }
        let scores = |(relation, numbers): (u32, Vec<usize>)| {
            let Evaluation { overall, tails, heads, baseline, .. } = measure(&numbers);
            let relation = graph.labels().relations[relation as usize].clone();
            RelationScores {
                relation,
                overall,
                tails_mrr: tails.mrr,
                heads_mrr: heads.mrr,
                baseline_mrr: baseline.mrr,
            }
        };
        let mut relations: Vec<_> = by_relation.into_iter().map(scores).collect();
        relations.sort_by_key(|scores| std::cmp::Reverse(scores.overall.triples));
        Ok(Evaluation { relations, ..measure(&(0..model.len()).collect::<Vec<_>>()) })
    }
}
