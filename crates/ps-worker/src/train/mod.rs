//! Trains a model on worker threads: feeding batches, exchanging gradients and restarting workers.

mod borrowing;
mod config;
mod error;
mod handle;
mod loss;
mod requests;
mod supervisor;
mod task_source;
mod training;
mod worker;

pub use self::borrowing::{Borrower, Recall, Run, TrainedRun};
pub use self::config::WorkerConfig;
pub use self::error::WorkerError;
pub(crate) use self::handle::StopSignal;
pub use self::handle::WorkerHandle;
pub use self::loss::{StepLoss, WorkerLoss};
pub use self::supervisor::{Decision, EpochEnd, Supervisor};
pub(crate) use self::training::Training;
pub use self::worker::Worker;
