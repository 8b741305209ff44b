//! Why a worker ended early.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ps_core::advanced::panic_message;
use ps_core::{Step, TableName};

use crate::model::BoxError;

/// Why a [`Worker`](crate::Worker) ended early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WorkerError {
    /// The settings or a request were refused, a wait ran out, or another worker stopped the job.
    #[error(transparent)]
    Server(#[from] ps_core::Error),

    /// The model or the supervisor returned this error.
    #[error(transparent)]
    Model(BoxError),

    /// The model or the supervisor panicked with this message.
    #[error("the worker panicked: {0}")]
    Panicked(String),

    /// The loss of this step is NaN or infinite.
    #[error("training diverged: the loss of step {0} is not finite; try a lower learning rate")]
    LossNotFinite(Step),

    /// The server refused a gradient for its values.
    #[error(
        "{0}; check the data for bad values, or try a lower learning rate or a lighter penalty"
    )]
    BadGradient(ps_core::Error),

    /// The server could not keep this table's weights finite.
    #[error(
        "training diverged: the weights of table {0:?} grew without bound; try a lower learning rate"
    )]
    Diverged(TableName),
}

impl WorkerError {
    /// Runs `work`, and turns a panic into [`Self::Panicked`].
    pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T, Self>) -> Result<T, Self> {
        catch_unwind(AssertUnwindSafe(work))
            .map_err(|panic| Self::Panicked(panic_message(&*panic).into()))?
    }

    /// A supervisor's own calls to the server may fail in ways that the worker can recover from. The failure
    /// of a device keeps its type too.
    pub(crate) fn model(error: impl Into<BoxError>) -> Self {
        let error = error.into();
        match error.downcast_ref() {
            Some(
                refusal @ (ps_core::Error::Evicted { .. }
                | ps_core::Error::NotMember { .. }
                | ps_core::Error::Device { .. }),
            ) => Self::Server(refusal.clone()),
            _ => Self::Model(error),
        }
    }
}
