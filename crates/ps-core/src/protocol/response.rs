//! Everything that a server can answer.

use std::time::Duration;

use super::{Assignment, Consistency, Loan, Page, ParameterServerStats, RoundReport, Stage};
use crate::base::{Step, Version, Weights};

/// The answer to a [`Request`](crate::Request) that succeeded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Response {
    /// To a request with nothing to report.
    Done,
    /// To `Join`.
    Joined(Joined),
    /// To `CreateTable` and `Edit`: the table's version afterwards. To `Manage`: the global step.
    Version(Version),
    /// To `Pull`.
    Pulled(Pulled),
    /// To `Push`, and to the return of a loan.
    Pushed(Pushed),
    /// To `Scan`.
    Page(Page),
    /// To `Lease`.
    Assigned(Assignment),
    /// To `Lease` and `Review`, from the first of several servers. Its router has the others follow.
    /// Part of the advanced layer.
    Staged(Stage, Assignment),
    /// To `Borrow`. Part of the advanced layer.
    Lent(Loan),
    /// To `Checkpoint`.
    Checkpointed(Checkpointed),
    /// To `Stats`.
    Stats(Box<ParameterServerStats>),
}

/// A checkpoint that is safely on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checkpointed {
    /// Counts the checkpoints of its folder from 1.
    pub number: u64,
    /// How many steps it holds.
    pub step: Step,
    /// The size of its tensors' files.
    pub bytes: u64,
}

impl Checkpointed {
    /// For a server's answer. Part of the advanced layer.
    pub fn new(number: u64, step: Step, bytes: u64) -> Self {
        Self { number, step, bytes }
    }
}

/// What a new member needs to know.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Joined {
    /// The member's clock: the step of its next push.
    pub step: Step,
    /// The server's mode.
    pub consistency: Consistency,
    /// How long the member may be silent before it is evicted.
    pub lease: Duration,
}

/// The answer to a pull.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pulled {
    /// The step that the weights are for.
    pub step: Step,
    /// One entry for each read, in order.
    pub weights: Vec<Weights>,
}

/// The answer to a push that was applied.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pushed {
    /// The worker's clock: the step of its next push.
    pub next_step: Step,
    /// For each update, in order, the version of its table that first holds it.
    pub versions: Vec<Version>,
    /// If the server runs rounds, the one that took it.
    pub round: Option<RoundReport>,
    /// One entry for each read of [`Push::then_pull`](crate::Push::then_pull), in order.
    pub weights: Vec<Weights>,
}

impl Joined {
    /// From its fields. Part of the advanced layer.
    pub fn new(step: Step, consistency: Consistency, lease: Duration) -> Self {
        Self { step, consistency, lease }
    }
}

impl Pulled {
    /// From its fields. Part of the advanced layer.
    pub fn new(step: Step, weights: Vec<Weights>) -> Self {
        Self { step, weights }
    }
}

impl Pushed {
    /// From its fields. Part of the advanced layer.
    pub fn new(
        next_step: Step,
        versions: Vec<Version>,
        round: Option<RoundReport>,
        weights: Vec<Weights>,
    ) -> Self {
        Self { next_step, versions, round, weights }
    }
}
