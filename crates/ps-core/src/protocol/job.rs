//! The messages of the task ledger, through which workers share one job.
//!
//! A job is a series of stages, such as passes over a data set. A stage has numbered tasks, each
//! done by one applied push, and then one review, which decides what comes next. The server gives
//! the numbers no meaning.

use std::sync::Arc;

use crate::base::{Step, TableName, Task};

/// A job to start, or to attach to if it has been started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobSpec {
    /// Everything that its workers must agree on. Different terms are a different job.
    pub terms: String,
    /// The tasks of its first stage.
    pub tasks: u64,
    /// The most stages that it runs. Its workers must agree on this too, except that the first to
    /// attach after a restart of the server may change it, even if the job has ended.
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
    /// The tasks that the worker knows it holds. If it holds another, the answer that granted it
    /// was lost, and it is granted again.
    pub holding: Vec<Task>,
    /// Whether to wait for a task, rather than be told [`Assignment::Idle`].
    pub wait: bool,
}

impl Lease {
    /// From its fields. Part of the advanced layer.
    pub fn new(holding: Vec<Task>, wait: bool) -> Self {
        Self { holding, wait }
    }
}

/// The answer to a [`Lease`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assignment {
    /// Compute this task, and name it in a push.
    Train {
        /// The task.
        task: Task,
        /// The job's state, as the last review left it.
        state: Arc<[u8]>,
    },
    /// Every task of the stage is applied. Judge the weights, and send a [`Verdict`].
    Review {
        /// The task.
        task: Task,
        /// The job's state, as the last review left it.
        state: Arc<[u8]>,
    },
    /// The server runs rounds, and this one wants an update from the caller.
    Round(Step),
    /// No task is open at the moment, or a round has closed and the next has not drawn the caller.
    Idle,
    /// A review ended the job, or its last stage or the last round is over.
    Finished {
        /// The job's state, as the last review left it.
        state: Arc<[u8]>,
    },
}

/// The outcome of a stage's review. All of it takes effect at once, or none of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// The review that this finishes.
    pub task: Task,
    /// The job's new state.
    pub state: Arc<[u8]>,
    /// Tables whose weights the server copies aside, to be read with [`Read::kept`](crate::Read::kept).
    pub keep: Vec<TableName>,
    /// Row tables that then forget their rows and optimizer state, to train again from the start.
    pub clear: Vec<TableName>,
    /// The tasks of the next stage, or `None` to end the job.
    pub next_tasks: Option<u64>,
}

impl Verdict {
    /// A verdict that keeps and clears nothing.
    pub fn new(task: Task, state: impl Into<Arc<[u8]>>, next_tasks: Option<u64>) -> Self {
        Self { task, state: state.into(), keep: Vec::new(), clear: Vec::new(), next_tasks }
    }
}

/// How far the jobs on the first of several servers have come. A router takes it to the others.
/// Part of the advanced layer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stage {
    /// The job's number times 2³², plus how many of its reviews are finished.
    pub serial: u64,
    /// What the latest of those reviews kept.
    pub keep: Vec<TableName>,
    /// What it cleared.
    pub clear: Vec<TableName>,
}

impl Stage {
    const STAGE_BITS: u32 = 32;

    /// From its fields.
    pub fn new(serial: u64, keep: Vec<TableName>, clear: Vec<TableName>) -> Self {
        Self { serial, keep, clear }
    }

    pub(crate) fn serial(job: u64, stage: u64) -> u64 {
        (job << Self::STAGE_BITS).saturating_add(stage)
    }

    pub(crate) fn job(&self) -> u64 {
        self.serial >> Self::STAGE_BITS
    }
}
