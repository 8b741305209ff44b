//! Defines the losses and counts that a worker reports.

use std::sync::Arc;

use ps_core::Step;

/// A worker's training history, with one entry for each of its batches that the server applied.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct WorkerLoss {
    /// The steps, in the order in which they were computed.
    pub steps: Vec<StepLoss>,
    /// How many pushes were refused as late or stale, or because of an eviction. Their batches were trained again.
    pub refused: u64,
    /// How many times the worker was evicted and rejoined.
    pub rejoins: u64,
    /// The final state of a shared job, if the worker saw it finish.
    pub job_state: Option<Arc<[u8]>>,
}

/// The loss of one applied batch.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct StepLoss {
    /// The training step or the round that the batch belonged to.
    pub step: Step,
    /// The batch's epoch, counted from 0.
    pub epoch: u64,
    /// The number of examples in the batch.
    pub examples: usize,
    /// The loss that the model returned.
    pub loss: f64,
}

impl WorkerLoss {
    /// The loss of each step.
    pub fn losses(&self) -> impl DoubleEndedIterator<Item = f64> + ExactSizeIterator {
        self.steps.iter().map(|step| step.loss)
    }

    /// The loss of the last step.
    pub fn last(&self) -> Option<f64> {
        self.losses().next_back()
    }
}
