//! Turns a model's scores into probabilities, which are calibrated on triples that it was not trained on.

mod evidence;
mod labelled;
mod logistic;

use std::fmt;

use self::evidence::{FEATURES, evidence};
use self::labelled::Labelled;
use self::logistic::{Example, dot, sigmoid};
use crate::base::{Embeddings, TripleSample};
use crate::eval::Classification;
use crate::graph::{Graph, Split};

/// The compute that calibration may take. It decides how many true triples are used, within the next range.
const BUDGET_FLOPS: f64 = 1e12;
const TRUE_TRIPLES: [usize; 2] = [200, 5000];

/// A logistic regression from a triple's scores to the probability that it is true, with an offset for each relation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Calibration {
    /// The number of validation triples that it was fitted to.
    pub true_triples: usize,
    /// The number of the data's own false triples that it was fitted to.
    pub false_triples: usize,
    /// The number of corrupted triples that it was fitted to as false.
    pub corruptions: usize,
    /// The share of true triples among those that are asked about, which the probabilities assume.
    pub true_share: f64,
    /// Whether it was fitted to a model that was then trained again on all triples.
    pub is_carried_over: bool,
    pub(crate) weights: [f64; FEATURES],
    /// Each relation's constant term. A relation that is no target has none.
    pub(crate) offsets: Vec<Option<f64>>,
}

impl Calibration {
    /// Calibrates `model`, which was trained on the training split of `graph`, on the validation split. Returns `None` if
    /// that is empty.
    pub fn fit(model: &Embeddings, graph: &Graph) -> Option<Self> {
        let labelled = Labelled::of(graph, Split::Valid, affordable(model));
        let Labelled { true_triples, false_triples, corruptions, false_weight } = &labelled;
        if true_triples.is_empty() || false_triples.is_empty() {
            return None;
        }
        let triples = [&true_triples[..], false_triples].concat();
        let example = |(number, (triple, features)): (usize, (&TripleSample, _))| {
            let is_true = number < true_triples.len();
            Example {
                features,
                relation: triple.relation as usize,
                is_true,
                weight: if is_true { 1.0 } else { *false_weight },
            }
        };
        let features = evidence(model, &triples, graph.train().iter().copied());
        let examples = triples.iter().zip(features).enumerate().map(example).collect();
        let (weights, offsets) = logistic::fit(examples, graph.labels().relations.len());
        Some(Self {
            true_triples: true_triples.len(),
            false_triples: false_triples.len() - corruptions,
            corruptions: *corruptions,
            true_share: labelled.true_share(),
            is_carried_over: false,
            weights,
            offsets: (0..)
                .zip(offsets)
                .map(|(relation, offset)| graph.is_target(relation).then_some(offset))
                .collect(),
        })
    }

    /// The calibration for the model that is trained again on all triples, with the same settings.
    #[must_use]
    pub fn carried_over(self) -> Self {
        Self { is_carried_over: true, ..self }
    }

    /// The probability of each triple. If the graph has targets, the triples of other relations have none.
    pub fn probabilities(
        &self,
        model: &Embeddings,
        graph: &Graph,
        triples: &[TripleSample],
    ) -> Vec<Option<f64>> {
        let offset = |triple: &TripleSample| self.offsets[triple.relation as usize];
        let covered: Vec<_> =
            triples.iter().copied().filter(|triple| offset(triple).is_some()).collect();
        let trained = graph.triples().take(if self.is_carried_over {
            usize::MAX
        } else {
            graph.train().len()
        });
        let mut features = evidence(model, &covered, trained).into_iter();
        let probability =
            |triple| Some(sigmoid(offset(triple)? + dot(&self.weights, &features.next()?)));
        triples.iter().map(probability).collect()
    }

    /// Measures the probabilities on triples that are known to be true and false. Returns `None` unless there are both.
    pub fn classify(
        &self,
        model: &Embeddings,
        graph: &Graph,
        [true_triples, false_triples]: [&[TripleSample]; 2],
    ) -> Option<Classification> {
        (!false_triples.is_empty())
            .then(|| self.measure(model, graph, [true_triples, false_triples], 1.0))?
    }

    /// Measures the probabilities on the test split of `graph`, against the same kind of false triples that they were
    /// fitted to.
    pub fn check(&self, model: &Embeddings, graph: &Graph) -> Option<Classification> {
        let test = Labelled::of(graph, Split::Test, affordable(model));
        self.measure(model, graph, [&test.true_triples, &test.false_triples], test.false_weight)
    }

    fn measure(
        &self,
        model: &Embeddings,
        graph: &Graph,
        triples: [&[TripleSample]; 2],
        false_weight: f64,
    ) -> Option<Classification> {
        let [of_true, of_false] = triples.map(|triples| {
            self.probabilities(model, graph, triples).into_iter().flatten().collect::<Vec<_>>()
        });
        Classification::of(&of_true, &of_false, false_weight)
    }
}

/// Says what the probabilities were calibrated against, and what they assume.
impl fmt::Display for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = [
            (self.false_triples, "of the data's false triples"),
            (self.corruptions, "type-matched corruptions"),
        ];
        let against: Vec<_> = kinds
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, kind)| format!("{count} {kind}"))
            .collect();
        write!(
            f,
            "Probabilities are calibrated on {} held-out triples against {}{}. They assume that {:.0}% of the triples that you ask about are true.",
            self.true_triples,
            against.join(" and "),
            if self.is_carried_over { ", before the refit" } else { "" },
            100.0 * self.true_share
        )
    }
}

/// A true triple and its corruptions have up to six distinct queries.
fn affordable(model: &Embeddings) -> usize {
    ((BUDGET_FLOPS / (12 * model.entities().len()) as f64) as usize)
        .clamp(TRUE_TRIPLES[0], TRUE_TRIPLES[1])
}
