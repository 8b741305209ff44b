//! What happens between the epochs of a shared job.

use std::sync::Arc;

use ps_core::TableName;

use crate::client::Client;
use crate::model::BoxError;

/// Judges each epoch of a shared job, and adapts the model to what it decided.
///
/// Every worker has one, and whichever leases an epoch's review runs it. So all that it must
/// remember belongs in the job's state, which the server keeps.
pub trait Supervisor<M>: Send + 'static {
    /// The job's state before the first epoch.
    fn first_state(&self) -> Vec<u8>;

    /// Sets up `model` for an epoch, before this worker's first batch of it.
    fn begin_epoch(&mut self, model: &mut M, state: &[u8]) -> Result<(), BoxError>;

    /// Judges the weights once every batch of an epoch is applied. Nothing changes them meanwhile.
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
    /// Tables whose weights the server copies aside, such as the best so far.
    pub keep: Vec<TableName>,
    /// Row tables that then start again from their first values.
    pub clear: Vec<TableName>,
    /// Whether to end the job early.
    pub stop: bool,
}

impl Decision {
    /// Goes on with this state.
    pub fn new(state: impl Into<Arc<[u8]>>) -> Self {
        Self { state: state.into(), keep: Vec::new(), clear: Vec::new(), stop: false }
    }
}
