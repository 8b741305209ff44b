//! Defines the hook that runs between the epochs of a shared job, for validation and early stopping.

use std::sync::Arc;

use ps_core::TableName;

use crate::client::Client;
use crate::model::BoxError;

/// Reviews each epoch of a shared job, and adapts the model to the outcome of the review.
///
/// Every worker has its own supervisor, and any worker may be given an epoch's review. So a supervisor must keep
/// everything that it needs to remember in the job's state, which the server stores.
pub trait Supervisor<M>: Send + 'static {
    /// The job's state before the first epoch.
    fn first_state(&self) -> Vec<u8>;

    /// Prepares `model` from the job's `state`, before this worker's first batch of an epoch.
    fn begin_epoch(&mut self, model: &mut M, state: &[u8]) -> Result<(), BoxError>;

    /// Evaluates the weights once every batch of an epoch has been applied. The job's workers push nothing meanwhile.
    fn review(&mut self, client: &Client, end: EpochEnd<'_>) -> Result<Decision, BoxError>;
}

/// The epoch that a [`Supervisor`] reviews.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EpochEnd<'a> {
    /// The epoch, counted from 0.
    pub epoch: u64,
    /// The job's state as the previous review left it.
    pub state: &'a [u8],
}

/// What a [`Supervisor`] decided.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decision {
    /// The job's new state.
    pub state: Arc<[u8]>,
    /// The tables whose weights the server should keep a copy of, for instance as the best model so far.
    pub keep: Vec<TableName>,
    /// The row tables to reset to their initial values, after the copies are made.
    pub clear: Vec<TableName>,
    /// Whether to end the job early.
    pub stop: bool,
}

impl Decision {
    /// A decision to continue training with this job state.
    pub fn new(state: impl Into<Arc<[u8]>>) -> Self {
        Self { state: state.into(), keep: Vec::new(), clear: Vec::new(), stop: false }
    }
}
