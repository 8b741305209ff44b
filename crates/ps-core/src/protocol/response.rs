//! Defines the responses that a server can send.

use std::time::Duration;

use super::{
    Assignment, Consistency, GroupAnswer, GroupOutcome, Loan, Page, ParameterServerStats,
    RoundReport, Shipment,
};
use crate::base::{Error, Result, Step, Version, Weights};

/// The answer to a [`Request`](crate::Request) that succeeded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Response {
    /// Answers a request that has nothing to report.
    Done,
    /// Answers `Join`.
    Joined(Joined),
    /// Answers `CreateTable` and `Edit` with the table's resulting version, and `Manage` with the global step.
    Version(Version),
    /// Answers `Pull`.
    Pulled(Pulled),
    /// Answers `Push` and `Return`.
    Pushed(Pushed),
    /// Answers `Scan`.
    Page(Page),
    /// Answers `Lease`.
    Assigned(Assignment),
    /// Answers a call that has a [`group`](crate::Call::group): the response to its request, and what the router must
    /// know. Part of the advanced layer.
    InGroup(Box<Response>, GroupAnswer),
    /// Answers `Borrow`. Part of the advanced layer.
    Lent(Loan),
    /// Answers `Checkpoint`.
    Checkpointed(Checkpointed),
    /// Answers `Stats` and `Promote`.
    Stats(Box<ParameterServerStats>),
    /// Answers `Replicate`. Part of the advanced layer.
    Shipped(Box<Shipment>),
}

impl Response {
    /// The weights that the response carries, if it is of a kind that does. Part of the advanced layer.
    pub fn weights_mut(&mut self) -> Option<&mut Vec<Weights>> {
        match self {
            Self::Pulled(Pulled { weights, .. })
            | Self::Pushed(Pushed { weights, .. })
            | Self::Lent(Loan { records: weights, .. }) => Some(weights),
            Self::InGroup(response, _) => response.weights_mut(),
            Self::Done
            | Self::Joined(_)
            | Self::Version(_)
            | Self::Page(_)
            | Self::Assigned(_)
            | Self::Checkpointed(_)
            | Self::Shipped(_)
            | Self::Stats(_) => None,
        }
    }

    /// The weights that a response carries, or the error of a late update. Part of the advanced layer.
    pub fn weights_in(answer: &mut Result<Self>) -> Option<&mut Vec<Weights>> {
        match answer {
            Ok(response) => response.weights_mut(),
            Err(Error::LateUpdate { weights, .. }) => Some(weights),
            Err(_) => None,
        }
    }

    pub(crate) fn with(self, outcome: GroupOutcome) -> Self {
        Self::InGroup(self.into(), GroupAnswer(outcome))
    }
}

/// A checkpoint that is safely on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checkpointed {
    /// The checkpoint's number in its storage folder, counted from 1.
    pub number: u64,
    /// The global step at which the checkpoint was taken.
    pub step: Step,
    /// The total size of the checkpoint's tensor files.
    pub bytes: u64,
}

impl Checkpointed {
    /// Creates a response from its fields. Part of the advanced layer.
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
    /// The server's consistency mode.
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
    /// For each update, in order, the first version of its table that includes the update.
    pub versions: Vec<Version>,
    /// If the server runs rounds, the round that accepted the push.
    pub round: Option<RoundReport>,
    /// One entry for each read of [`Push::then_pull`](crate::Push::then_pull), in order.
    pub weights: Vec<Weights>,
}

impl Joined {
    /// Creates a response from its fields. Part of the advanced layer.
    pub fn new(step: Step, consistency: Consistency, lease: Duration) -> Self {
        Self { step, consistency, lease }
    }
}

impl Pulled {
    /// Creates a response from its fields. Part of the advanced layer.
    pub fn new(step: Step, weights: Vec<Weights>) -> Self {
        Self { step, weights }
    }
}

impl Pushed {
    /// Creates a response from its fields. Part of the advanced layer.
    pub fn new(
        next_step: Step,
        versions: Vec<Version>,
        round: Option<RoundReport>,
        weights: Vec<Weights>,
    ) -> Self {
        Self { next_step, versions, round, weights }
    }
}
