//! Chooses how training goes on from a saved model.

use super::SavedModel;
use crate::base::{Embeddings, Error, Result};
use crate::graph::Graph;
use crate::model::Loss;
use crate::train::{Options, Settings};

/// The default learning rate when training goes on, as a share of a new run's. Adagrad's state starts anew, so that its
/// first steps are as long as the learning rate.
const RATE_SHARE: f64 = 0.2;
/// The epochs for a graph without validation triples.
const UNVALIDATED_EPOCHS: u64 = 10;

/// The objective that a model was trained on, which training keeps when it goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Objective {
    /// The loss.
    pub loss: Loss,
    /// The weight of the N3 penalty.
    pub regularization: f64,
    /// The weight of the relation prediction loss.
    pub relation_weight: f64,
}

impl Objective {
    /// The objective of a run with `settings`, whose search has settled on `regularization`.
    pub fn new(settings: &Settings, regularization: f64) -> Self {
        Self {
            loss: settings.model.loss,
            regularization,
            relation_weight: settings.model.relation_weight,
        }
    }
}

impl SavedModel {
    /// The settings to go on training on `graph`, which [`Graph::read_after`] has read. What `options` leave open is as
    /// this model had it, apart from a lower learning rate. Set [`Settings::start`] from [`start_for`](Self::start_for).
    pub fn settings_for(&self, graph: &Graph, options: &Options) -> Result<Settings> {
        let (kind, dim) =
            (self.embeddings.kind(), self.embeddings.dim() / self.embeddings.members());
        if options.model.is_some_and(|asked| asked != kind)
            || options.dim.is_some_and(|asked| asked != dim)
        {
            return Err(Error::setting(format_args!(
                "the earlier model is {kind} with dim {dim}, which cannot change"
            )));
        }
        let mut options = options.clone().model(kind).dim(dim);
        if let Some(objective) =
            self.objective.filter(|own| options.loss.is_none_or(|loss| loss == own.loss.into()))
        {
            options.loss = Some(objective.loss.into());
            options.margin = options.margin.or(objective.loss.margin());
            options.regularization.get_or_insert(objective.regularization);
            options.relation_weight.get_or_insert(objective.relation_weight);
        }
        if graph.targeted(graph.valid()).is_empty() {
            options.epochs.get_or_insert(UNVALIDATED_EPOCHS);
        }
        let mut settings = Settings::choose_portable(graph, &options)?;
        settings.model.learning_rate *=
            if options.learning_rate.is_some() { 1.0 } else { RATE_SHARE };
        settings.tunes_regularization = false;
        Ok(settings)
    }

    /// The weights from which one member of this model goes on, on `graph`. Entities and relations are matched by name.
    pub fn start_for(
        &self,
        graph: &Graph,
        settings: &Settings,
        member: usize,
    ) -> Result<Embeddings> {
        let numbers = graph.numbers_of(self.graph.labels());
        if numbers[0].iter().all(Option::is_none) {
            return Err(Error::Name {
                problem: "the graph has no entity of the earlier model; is it the same graph?"
                    .into(),
            });
        }
        Ok(self.embeddings.member(member).moved_to(graph, &numbers, &settings.model))
    }
}
