//! Defines the messages with which a worker borrows row tables, trains a run of tasks on its own hardware, and returns
//! the result.
//!
//! A loan locks nothing. The return is refused if a table has changed since it was lent, or if another worker has taken
//! one of the tasks, so a run is applied completely and exactly once, or not at all.

use std::sync::Arc;

use super::Read;
use crate::base::{TableName, Task, Tensor, Version, Weights};

/// Asks for rows with their optimizer state, and for how many consecutive tasks are available from `task` on.
#[derive(Clone, Debug)]
pub struct Borrow {
    /// A task that the worker has leased.
    pub task: Task,
    /// The rows to lend. A read of no keys gives only the table's version.
    pub reads: Vec<Read>,
}

/// The answer to a [`Borrow`].
#[derive(Clone, Debug)]
pub struct Loan {
    /// How many consecutive tasks, starting with the leased task, are neither done nor held by another worker.
    pub tasks: u64,
    /// One entry for each read. Each row is followed by its optimizer state.
    pub records: Vec<Weights>,
}

/// Replaces rows and their optimizer state, and marks a run of tasks as done, in one atomic edit.
///
/// Each task counts as one step of each table.
#[derive(Clone, Debug)]
pub struct Return {
    /// The leased task with which the run starts.
    pub first: Task,
    /// How many consecutive tasks were trained.
    pub tasks: u64,
    /// At most one entry for each table.
    pub tables: Vec<ReturnedRows>,
}

/// One table's part of a [`Return`].
#[derive(Clone, Debug)]
pub struct ReturnedRows {
    /// The table.
    pub table: TableName,
    /// The version from which the run started.
    pub version: Version,
    /// Distinct keys.
    pub keys: Arc<[u64]>,
    /// For each key, its row and then its optimizer state.
    pub records: Tensor,
}
