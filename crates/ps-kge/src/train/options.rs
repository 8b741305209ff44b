//! The options that a user can set for a training run.

use crate::base::{Error, ModelKind, Result};
use crate::eval::Device;
use crate::model::{KgeModel, Loss, Metric, Negatives};

pub(super) const MAX_WORKERS: usize = 256;
const RANKING_MARGIN: f32 = 2.0;
const ADVERSARIAL_MARGIN: f32 = 9.0;

/// Relation prediction is enabled by default only for ComplEx against all entities, with at least this many dimensions
/// and relations. Its weight is the one that Chen et al. (2021) chose on the validation split of such a graph.
const WIDE_DIM: usize = 1000;
const MANY_RELATIONS: usize = 100;
const RELATION_WEIGHT: f64 = 4.0;

/// A [`Loss`] without its margin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossKind {
    /// [`Loss::Softmax`].
    Softmax,
    /// [`Loss::Margin`].
    Margin,
    /// [`Loss::Adversarial`].
    Adversarial,
}

impl From<Loss> for LossKind {
    fn from(loss: Loss) -> Self {
        match loss {
            Loss::Softmax => Self::Softmax,
            Loss::Margin(_) => Self::Margin,
            Loss::Adversarial(_) => Self::Adversarial,
        }
    }
}

/// The user's options for a training run. [`Settings::choose`](crate::Settings::choose) fills in each one that is
/// `None`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The scoring function.
    pub model: Option<ModelKind>,
    /// The loss that training minimizes.
    pub loss: Option<LossKind>,
    /// The margin of the margin loss or the adversarial loss.
    pub margin: Option<f32>,
    /// The number of floats in an entity's embedding.
    pub dim: Option<usize>,
    /// The negative samples that each example's answer is scored against.
    pub negatives: Option<Negatives>,
    /// Trains for exactly this many epochs, instead of stopping early. An epoch covers the triples and their
    /// reciprocals.
    pub epochs: Option<u64>,
    /// The number of examples in a batch. Each triple gives two examples, one in each direction.
    pub batch_size: Option<usize>,
    /// Adagrad's learning rate.
    pub learning_rate: Option<f64>,
    /// The weight of the N3 penalty.
    pub regularization: Option<f64>,
    /// The weight of the relation prediction loss, or 0 to disable it.
    pub relation_weight: Option<f64>,
    /// Where gradients and scores are computed. A hardware GPU gets a larger default model.
    pub device: Device,
    /// The number of worker threads. If the tables stay on a GPU, these threads prepare its batches.
    pub workers: Option<usize>,
    /// The seed of the initial weights, the batches and the negative samples.
    pub seed: u64,
}

/// Defines a chainable setter for each optional field.
macro_rules! setters {
    ($($field:ident: $type:ty,)+) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
        #[must_use]
        pub fn $field(self, $field: $type) -> Self {
            Self { $field: Some($field), ..self }
        }
    )+};
}

impl Options {
    setters! {
        model: ModelKind,
        loss: LossKind,
        margin: f32,
        dim: usize,
        negatives: Negatives,
        epochs: u64,
        batch_size: usize,
        learning_rate: f64,
        regularization: f64,
        relation_weight: f64,
        workers: usize,
    }

    /// Sets [`device`](field@Self::device).
    #[must_use]
    pub fn device(self, device: impl Into<Device>) -> Self {
        Self { device: device.into(), ..self }
    }

    /// Sets [`seed`](field@Self::seed).
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Fails if an option is invalid for any graph.
    pub fn check(&self) -> Result<()> {
        let mut model = self.apply(KgeModel::new(self.model.unwrap_or_default(), 1));
        model.relations = 1;
        model.check()?;
        if self.margin.is_some() && self.loss.is_none_or(|loss| loss == LossKind::Softmax) {
            return Err(Error::setting("a margin needs the margin loss or the adversarial one"));
        }
        if self.epochs == Some(0) || self.batch_size == Some(0) {
            return Err(Error::setting(
                "the number of epochs and the batch size must be at least 1",
            ));
        }
        match self.workers {
            Some(workers) if !(1..=MAX_WORKERS).contains(&workers) => Err(Error::setting(
                format_args!("workers must be from 1 to {MAX_WORKERS}, got {workers}"),
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn loss_of(&self, kind: ModelKind) -> Option<Loss> {
        // Dot-product scores lie around 0. Distance scores are negative, so they need a margin to offset them.
        let offset = if kind.scoring().metric() == Metric::Dot { 0.0 } else { ADVERSARIAL_MARGIN };
        Some(match self.loss? {
            LossKind::Softmax => Loss::Softmax,
            LossKind::Margin => Loss::Margin(self.margin.unwrap_or(RANKING_MARGIN)),
            LossKind::Adversarial => Loss::Adversarial(self.margin.unwrap_or(offset)),
        })
    }

    pub(super) fn apply(&self, mut model: KgeModel) -> KgeModel {
        model.loss = self.loss_of(model.kind).unwrap_or(model.loss);
        model.dim = self.dim.unwrap_or(model.dim);
        model.negatives = self.negatives.unwrap_or(model.negatives);
        model.learning_rate = self.learning_rate.unwrap_or(model.learning_rate);
        model.regularization = self.regularization.unwrap_or(model.regularization);
        model.relation_weight =
            self.relation_weight.unwrap_or_else(|| default_relation_weight(&model));
        model.seed = self.seed;
        model
    }
}

fn default_relation_weight(model: &KgeModel) -> f64 {
    let matches_paper_setup = (model.kind, model.loss, model.negatives)
        == (ModelKind::ComplEx, Loss::Softmax, Negatives::All)
        && model.dim >= WIDE_DIM
        && model.relations >= MANY_RELATIONS;
    if matches_paper_setup { RELATION_WEIGHT } else { 0.0 }
}
