//! The result and the statistics of a communication round.

use std::time::Duration;

use ps_core::{Error, Tensor, WorkerId};

/// The outcome of [`communication_round`](crate::DistributedCoordinator::communication_round).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CommunicationResult {
    /// How many rounds have been merged, which is also the number of the open round.
    pub round: u64,
    /// Whether this call merged a round. If not, the round is below its quorum and keeps its updates.
    pub merged: bool,
    /// The global model, from which the nodes continue training.
    pub global_parameters: Vec<Tensor>,
    /// `‖new - old‖ / ‖old‖` over the parameters, or infinity if nothing was merged.
    pub convergence_metric: f64,
    /// Whether `convergence_metric` is below the threshold, and no weight has diverged in this round.
    pub converged: bool,
    /// Whether the model has not converged and rounds are left.
    pub should_continue: bool,
    /// The nodes whose updates were merged, or are waiting for the quorum.
    pub participants: Vec<WorkerId>,
    /// The node and the error of each update that this call refused, in the order given.
    pub refused: Vec<(WorkerId, Error)>,
    /// The round's statistics.
    pub stats: RoundStats,
}

/// The statistics of one round.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct RoundStats {
    /// How many more updates the round needs for its quorum.
    pub missing_updates: usize,
    /// The sum of the participants' averaging weights.
    pub weight: f64,
    /// The longest compute time that a participant reported.
    pub slowest: Option<Duration>,
    /// The participants whose changes were clipped.
    pub clipped: Vec<WorkerId>,
    /// The participants whom Krum left out.
    pub left_out: Vec<WorkerId>,
    /// How many weights the outer optimizer left unchanged to keep them finite.
    pub diverged: u64,
}
