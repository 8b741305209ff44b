//! Defines the errors that end a worker early.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ps_core::advanced::panic_message;
use ps_core::{Step, TableName};

use crate::model::BoxError;

/// Why a [`Worker`](crate::Worker) ended early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WorkerError {
    /// The settings or a request were refused, a call timed out, or another worker stopped the job.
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

    /// The server refused a gradient because of its values, such as NaN.
    #[error(
        "{0}; check the data for bad values, or try a lower learning rate or a lighter penalty"
    )]
    BadGradient(ps_core::Error),

    /// This table's weights have diverged: the optimizer could not keep them finite.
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

    /// Wraps an error from a model or a supervisor. Membership errors from a supervisor's own calls stay
    /// [`Self::Server`], so that the training loop can rejoin or stop cleanly, and so do GPU failures.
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
