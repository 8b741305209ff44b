//! Divides a worker's samples into shuffled batches.

use std::sync::Arc;

use ps_core::advanced::prefetch;
use ps_core::{Step, Task, seed};

use super::shuffle::Shuffle;

/// The examples of one training step. The examples and the batch's seed depend only on the training seed, the epoch and
/// the batch's number, so any worker of a job builds the same batch.
#[derive(Debug)]
pub struct Batch<S> {
    samples: Arc<[S]>,
    /// Example `e` is view `e % views` of sample `e / views`.
    examples: Vec<usize>,
    views: usize,
    seed: u64,
    /// The batch's number, counted from 0 over all epochs.
    pub(crate) number: Step,
}

impl<S> Batch<S> {
    /// Makes a batch of all `views` views of every sample, in order, to call a model without a worker.
    pub fn new(samples: impl Into<Arc<[S]>>, views: usize, seed: u64) -> Self {
        let samples = samples.into();
        Self {
            examples: (0..samples.len() * views).collect(),
            samples,
            views,
            seed,
            number: Step(0),
        }
    }

    /// The number of examples. A worker never makes an empty batch.
    pub fn len(&self) -> usize {
        self.examples.len()
    }

    /// Whether there are no examples.
    pub fn is_empty(&self) -> bool {
        self.examples.is_empty()
    }

    /// The sample of each example.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = &S> + Clone {
        self.examples().map(|(sample, _)| sample)
    }

    /// Each example as its sample and its [view](crate::Model::VIEWS) of that sample.
    pub fn examples(&self) -> impl ExactSizeIterator<Item = (&S, usize)> + Clone {
        self.examples
            .iter()
            .map(|example| (&self.samples[example / self.views], example % self.views))
    }

    /// The seed for the model's random draws in this batch, such as negative samples or dropout.
    pub fn seed(&self) -> u64 {
        self.seed
    }
}

/// Builds any batch of any epoch on demand, with a different shuffle for each epoch.
#[derive(Debug)]
pub(crate) struct Batches<S> {
    pub(crate) samples: Arc<[S]>,
    pub(crate) views: usize,
    pub(crate) batch_size: usize,
    pub(crate) seed: u64,
}

impl<S> Batches<S> {
    pub(crate) fn examples(&self) -> usize {
        self.samples.len() * self.views
    }

    pub(crate) fn per_epoch(&self) -> u64 {
        self.examples().div_ceil(self.batch_size) as u64
    }

    /// The batch for `task`, whose stage is the epoch and whose index is the batch's number in that epoch.
    pub(crate) fn get(&self, task: Task) -> Batch<S> {
        let epoch_seed = seed::derive(self.seed, task.stage);
        let shuffle = Shuffle::new(self.examples(), seed::derive_named(epoch_seed, "order"));
        let positions =
            (task.index as usize * self.batch_size..self.examples()).take(self.batch_size);
        let examples = positions
            .map(|position| shuffle.get(position))
            .inspect(|example| prefetch::line(&self.samples, example / self.views));
        Batch {
            samples: self.samples.clone(),
            examples: examples.collect(),
            views: self.views,
            seed: seed::derive(epoch_seed, task.index),
            number: Step(task.stage * self.per_epoch() + task.index),
        }
    }
}
