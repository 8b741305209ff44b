//! What a worker reports of its training.

use std::sync::Arc;

use ps_core::Step;

/// A worker's history: one entry for each of its batches that was applied.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct WorkerLoss {
    /// The steps, in the order in which they were computed.
    pub steps: Vec<StepLoss>,
    /// Its pushes that were refused as late or stale, or for an eviction. Their batches came again.
    pub refused: u64,
    /// How often it was evicted and joined again.
    pub rejoins: u64,
    /// The final state of a shared job, if the worker saw it finish.
    pub job_state: Option<Arc<[u8]>>,
}

/// One applied batch.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct StepLoss {
    /// The step or the round that it was for.
    pub step: Step,
    /// Its epoch, counted from 0.
    pub epoch: u64,
    /// The examples in its batch.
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
