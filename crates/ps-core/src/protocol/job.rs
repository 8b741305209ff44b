//! Defines the messages of the task ledger, through which workers share one job.
//!
//! A job is a series of stages, such as passes over a data set. A stage has numbered tasks, each completed by one
//! applied push, and then one review, which decides what comes next. The server does not interpret the task numbers.

use std::sync::Arc;

use crate::base::{Step, TableName, Task};

/// A job to start, or to attach to if it has been started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobSpec {
    /// A description of everything that the job's workers must agree on. Different terms mean a different job.
    pub terms: String,
    /// The number of tasks in the first stage.
    pub tasks: u64,
    /// The most stages that the job runs. Workers must agree on this number too, except that the first worker to attach
    /// after a server restart may change it, even if the job has ended.
    pub stages: u64,
    /// The job's own state, which the server hands out and never reads.
    pub state: Arc<[u8]>,
}

impl JobSpec {
    /// A job whose first stage has `tasks` tasks, and which runs until a review ends it.
    pub fn new(terms: impl Into<String>, tasks: u64, state: impl Into<Arc<[u8]>>) -> Self {
        Self { terms: terms.into(), tasks, stages: u64::MAX, state: state.into() }
    }
}

/// A worker's request for a task.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Lease {
    /// The tasks that the worker knows it holds. If the ledger shows the worker holding any other task, the response
    /// that granted that task was lost, and the server grants the task again.
    pub holding: Vec<Task>,
    /// Whether to wait for a task, rather than be told [`Assignment::Idle`].
    pub wait: bool,
}

impl Lease {
    /// Creates a request from its fields. Part of the advanced layer.
    pub fn new(holding: Vec<Task>, wait: bool) -> Self {
        Self { holding, wait }
    }
}

/// The answer to a [`Lease`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assignment {
    /// The worker should compute this task's gradient, and name the task in its push.
    Train {
        /// The task.
        task: Task,
        /// The job's state, as the last review left it.
        state: Arc<[u8]>,
    },
    /// Every task of the stage is applied. The worker should evaluate the weights, and send a [`Verdict`].
    Review {
        /// The task.
        task: Task,
        /// The job's state, as the last review left it.
        state: Arc<[u8]>,
    },
    /// The server runs rounds, and the round with this number wants an update from the caller.
    Round(Step),
    /// No task is open at the moment, or a round has closed and the next round has not sampled the caller.
    Idle,
    /// A review ended the job, or its last stage or the last round is over.
    Finished {
        /// The job's state, as the last review left it.
        state: Arc<[u8]>,
    },
}

/// The outcome of a stage's review, which the server applies atomically.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// The review task that this verdict finishes.
    pub task: Task,
    /// The job's new state.
    pub state: Arc<[u8]>,
    /// Tables whose weights the server copies aside, to be read with [`Read::kept`](crate::Read::kept).
    pub keep: Vec<TableName>,
    /// Row tables whose rows and optimizer state are deleted after that copy, to train again from the start.
    pub clear: Vec<TableName>,
    /// The number of tasks in the next stage, or `None` to end the job.
    pub next_tasks: Option<u64>,
}

impl Verdict {
    /// A verdict that keeps and clears nothing.
    pub fn new(task: Task, state: impl Into<Arc<[u8]>>, next_tasks: Option<u64>) -> Self {
        Self { task, state: state.into(), keep: Vec::new(), clear: Vec::new(), next_tasks }
    }
}
