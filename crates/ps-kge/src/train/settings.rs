//! Chooses the settings that the user left open, from the graph's statistics.

use std::num::NonZero;
use std::thread;

use ps_core::Limits;

use super::options::MAX_WORKERS;
use super::{LossKind, Options, Trained};
use crate::base::{Embeddings, Error, Result};
use crate::eval::Device;
use crate::graph::Graph;
use crate::model::KgeModel;

/// This many threads prepare batches faster than any GPU trains on them.
const MAX_DEFAULT_GPU_WORKERS: usize = 4;

/// A graph with fewer triples per entity is sparse. Its rows are updated rarely, so they need a higher learning rate,
/// and are weakly constrained, so they need more regularization.
const SPARSE_TRIPLES_PER_ENTITY: usize = 5;
/// Up to this many entities, a graph that is not sparse validates best with light regularization.
const SMALL_ENTITIES: usize = 5000;
/// The softmax loss has gradients about this many times as large as the other losses, so they get that much less
/// regularization.
const SOFTMAX_STRENGTH: f64 = 10.0;

/// The complete settings of a training run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The model, with the regularization to try first.
    pub model: KgeModel,
    /// The number of examples in a batch. Each triple gives two examples, one in each direction.
    pub batch_size: usize,
    /// Exactly this many epochs, or `None` to stop when validation stops improving.
    pub epochs: Option<u64>,
    /// Whether to run further trials with other regularization weights, while they are cheap and validation improves.
    pub tunes_regularization: bool,
    /// With early stopping, the most epochs of all trials together. It is set to what a GPU has time for.
    pub epoch_limit: Option<u64>,
    /// The number of worker threads. If the tables stay on a GPU, these threads prepare its batches.
    pub workers: usize,
    /// Where gradients and scores are computed.
    pub device: Device,
    /// The weights to start from, instead of random ones.
    pub start: Option<Embeddings>,
}

impl Settings {
    /// Fills in what `options` leaves open, from the size and density of `graph`. If the device is a hardware GPU, this
    /// benchmarks it for under a second, and sizes the model to it.
    pub fn choose(graph: &Graph, options: &Options) -> Result<Self> {
        /// The epochs for a graph without validation triples, where early stopping is impossible.
        const UNVALIDATED_EPOCHS: u64 = 50;
        options.check()?;
        let (entities, triples) = (graph.labels().entities.len(), graph.train().len());

        if triples == 0 {
            return Err(graph.reading.no_triples_error());
        }
        let mut model = KgeModel::new(options.model.unwrap_or_default(), entities);
        model.relations = graph.labels().relations.len();
        let has_penalty = model.regularization > 0.0;
        if has_penalty && triples < SPARSE_TRIPLES_PER_ENTITY * entities {
            (model.learning_rate, model.regularization) = (0.3, 0.1);
        } else if has_penalty && entities <= SMALL_ENTITIES {
            model.regularization = 0.01;
        }
        if options.loss.is_some_and(|loss| loss != LossKind::Softmax) {
            model.regularization /= SOFTMAX_STRENGTH;
        }
        let epochs = options
            .epochs
            .or(graph.targeted(graph.valid()).is_empty().then_some(UNVALIDATED_EPOCHS));
        let batch_size = options.batch_size.unwrap_or(default_batch_size(2 * triples));
        // The scale of the distances is tuned for the default dimension, so only dot-product models are enlarged.
        let gpu = if has_penalty { options.device.measure_gpu()? } else { None };
        let options = &Options { epochs, ..options.clone() };
        let (model, epoch_limit) = gpu
            .and_then(|gpu| gpu.size(&model, options, 2 * triples, batch_size.min(2 * triples)))
            .map_or_else(|| (options.apply(model), None), |(model, epochs)| (model, Some(epochs)));
        let settings = Self {
            model,
            batch_size,
            epochs,
            tunes_regularization: has_penalty
                && epochs.is_none()
                && options.regularization.is_none(),
            epoch_limit: epoch_limit.filter(|_| epochs.is_none()),
            workers: options.workers.unwrap_or(default_workers(&options.device)),
            device: options.device.clone(),
            start: None,
        };
        settings.check_step_size(triples)?;
        settings.check_model_size(graph)?;
        Ok(settings)
    }

    /// Like [`choose`](Self::choose), but chooses the same model on every machine, whatever its device. Processes that
    /// [`join`](crate::join) one job need that.
    pub fn choose_portable(graph: &Graph, options: &Options) -> Result<Self> {
        let workers = options.workers.unwrap_or(default_workers(&options.device));
        let on_cpu = options.clone().device(Device::default()).workers(workers);
        Ok(Self { device: options.device.clone(), ..Self::choose(graph, &on_cpu)? })
    }

    /// How many of the graph's validation triples are ranked after each epoch: at most 5,000, and fewer
    /// where that would take more than 100 GFLOP and a quarter of an epoch.
    pub fn validation_triples(&self, graph: &Graph) -> usize {
        let budget = (self.epoch_flops(graph.train().len()) / 4.0).max(1e11);
        let affordable = budget / (4 * self.model.entities * self.model.dim) as f64;
        graph.targeted(graph.valid()).len().min((affordable as usize).clamp(200, 5000))
    }

    /// The settings to retrain on all of a graph's triples, with the best epoch count and regularization of `trained`.
    #[must_use]
    pub fn for_refit(&self, trained: &Trained) -> Self {
        let mut settings = Self {
            epochs: Some(trained.best_epoch),
            tunes_regularization: false,
            epoch_limit: None,
            ..self.clone()
        };
        settings.model.regularization = trained.regularization;
        settings
    }

    /// The floating-point operations in the matrix products of one epoch.
    pub(crate) fn epoch_flops(&self, triples: usize) -> f64 {
        self.model.flops(2 * triples)
    }

    /// The bytes of the model's weights. Validation and saving hold them in this process, besides the server's tables.
    pub fn weight_bytes(&self, graph: &Graph) -> u64 {
        let KgeModel { kind, entities, dim, .. } = self.model;
        let relations = 2 * graph.labels().relations.len() * kind.relation_dim(dim);
        4 * (entities as u64 * dim as u64 + relations as u64)
    }

    /// Fails if the operating system would not even promise the memory for the weights.
    fn check_model_size(&self, graph: &Graph) -> Result<()> {
        let bytes = self.weight_bytes(graph);
        Vec::<u8>::new().try_reserve_exact(bytes as usize).map_err(|_| {
            Error::setting(format_args!(
                "the model's weights take {} MiB, which do not fit in memory; lower dim",
                bytes >> 20
            ))
        })
    }

    fn check_step_size(&self, triples: usize) -> Result<()> {
        // A worker has up to four buffers of a step's size in flight.
        let limit = Limits::default().request_bytes / 8;
        let KgeModel { entities, dim, negatives, .. } = self.model;
        let rows = negatives.count(entities) as u128 + 3 * self.batch_size.min(2 * triples) as u128;
        let bytes = rows * dim as u128 * 4;
        if bytes <= limit.into() {
            return Ok(());
        }
        Err(Error::setting(format_args!(
            "one step would move {} MiB, and the limit is {}; lower the negatives, the batch size or dim",
            bytes >> 20,
            limit >> 20
        )))
    }
}

fn default_workers(device: &Device) -> usize {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    cores.min(if device.is_gpu() { MAX_DEFAULT_GPU_WORKERS } else { MAX_WORKERS })
}

/// A round number that gives about a hundred steps an epoch, within what keeps matrix products efficient.
fn default_batch_size(examples: usize) -> usize {
    const STEPS: usize = 100;
    let size = (examples / STEPS).clamp(100, 1000);
    size - size % 100
}
