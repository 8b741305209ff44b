//! Chooses how training goes on from a saved model.

use foldhash::HashSet;

use super::SavedModel;
use crate::base::{Embeddings, Error, Result};
use crate::graph::Graph;
use crate::model::Loss;
use crate::probability::Calibration;
use crate::train::{Options, Settings};

/// The default learning rate when training goes on, as a share of a new run's. Adagrad's state starts anew, so that its
/// first steps are as long as the learning rate.
const RATE_SHARE: f64 = 0.3;
/// The default epochs when training goes on are this share of a new run's, plus the share of the triples that is new.
const EPOCH_SHARE: f64 = 0.2;
/// The epochs if neither the earlier model nor validation can tell.
const UNVALIDATED_EPOCHS: u64 = 10;
/// A calibration on fewer true triples than this gives way to an earlier one on many more.
const FEW_TRIPLES: usize = 100;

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
    /// How many epochs it took from random weights, if that is known.
    pub epochs: Option<u64>,
}

impl Objective {
    /// The objective of a run whose search has settled on `settings`, as [`Settings::for_refit`] gives them.
    pub fn new(Settings { model, epochs, .. }: &Settings) -> Self {
        Self {
            loss: model.loss,
            regularization: model.regularization,
            relation_weight: model.relation_weight,
            epochs: *epochs,
        }
    }
}

impl SavedModel {
    /// The settings to go on training on `graph`, which [`Graph::read_after`] has read. What `options` leave open is as
    /// this model had it, apart from a lower learning rate and fewer epochs. Set [`Settings::start`] from [`start_for`](Self::start_for).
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
        if let Some(epochs) = self.objective.and_then(|objective| objective.epochs) {
            let share = (EPOCH_SHARE + self.share_of_new(graph)).min(1.0);
            options.epochs.get_or_insert(((share * epochs as f64).round() as u64).max(2));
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

    /// The calibration for `later`, which has gone on from this model. After a refit only a few new triples can be held
    /// out, and then this model's calibration rests on more, and is kept.
    pub fn calibration_for(&self, later: &Self) -> Option<Calibration> {
        let fitted = later.calibration.as_ref().map_or(0, |own| own.true_triples);
        let Some(own) = self
            .calibration
            .as_ref()
            .filter(|own| fitted < FEW_TRIPLES && own.true_triples > 2 * fitted)
        else {
            return later.calibration.clone();
        };
        let mut offsets = vec![None; later.graph.labels().relations.len()];
        let [_, relations] = later.graph.numbers_of(self.graph.labels());
        for (relation, &offset) in relations
            .into_iter()
            .zip(&own.offsets)
            .filter_map(|(relation, offset)| Some((relation?, offset)))
        {
            offsets[relation as usize] = offset;
        }
        Some(Calibration { offsets, is_carried_over: false, ..own.clone() })
    }

    /// The share of the training triples of `graph` that this model was not trained on.
    fn share_of_new(&self, graph: &Graph) -> f64 {
        let (numbers, trained) = (graph.numbers_of(self.graph.labels()), self.trained_graph());
        let old: HashSet<_> =
            trained.train().iter().filter_map(|triple| triple.renumbered(&numbers)).collect();
        graph.train().iter().filter(|triple| !old.contains(triple)).count() as f64
            / graph.train().len().max(1) as f64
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
