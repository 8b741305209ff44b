//! The advanced layer: training on tables that a worker has borrowed from the server, many batches at a time.
//!
//! `ps-kge` builds its GPU training on this module. It may change in any release, with a line in the changelog.

pub use crate::train::{Borrower, Recall, Run, TrainedRun};
