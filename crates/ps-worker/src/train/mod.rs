//! Trains a model with one pull and one push for each batch, or on borrowed tables.
//!
//! `training` is the loop. It takes tasks from `task_source`, and builds its calls with `requests` or `borrowing`. The
//! other modules define a worker, its settings, its supervisor, its handle and its results.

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
