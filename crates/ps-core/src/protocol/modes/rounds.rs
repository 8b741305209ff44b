//! Configures a server that trains in rounds, as in federated learning.

use std::time::Duration;

use crate::averaging::Merge;
use crate::base::{Error, MAX_TIMEOUT, Result};
use crate::optimizer::{Optimizer, Sgd};

/// How a server runs rounds. A round is one step, to which each node pushes the result of its local training:
/// `loaded - trained` for each table, and the new values for each buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Rounds {
    /// How many nodes must have joined before the first round can close.
    pub nodes: usize,
    /// How the updates become the next model.
    pub merge: Merge,
    /// The fewest updates with which a round closes. With fewer, the round keeps its updates and waits. Default: 1, but
    /// `2 * faulty + 1` for Krum and a majority of the nodes for the other robust strategies.
    pub quorum: usize,
    /// The time from the start of a round after which the round waits only for its quorum. Default: no deadline.
    pub deadline: Option<Duration>,
    /// How many members are sampled for each round. A sampled member that leaves is replaced. Default: all members.
    pub sample: Option<usize>,
    /// The random seed for sampling. Default: 0.
    pub seed: u64,
    /// After this many rounds, the nodes are told that training has finished. Default: never.
    pub max_rounds: Option<u64>,
    /// If set, a round closes with its first so many updates, however late they are. Default: updates are for one round.
    pub buffer: Option<usize>,
}

impl Rounds {
    /// Rounds that wait for every member.
    pub fn new(nodes: usize, merge: impl Into<Merge>) -> Self {
        let merge = merge.into();
        let majority = if merge.strategy.is_robust() { nodes / 2 + 1 } else { 1 };
        Self {
            nodes,
            merge,
            quorum: merge
                .strategy
                .faulty()
                .map_or(majority, |faulty| faulty.saturating_mul(2).saturating_add(1)),
            deadline: None,
            sample: None,
            seed: 0,
            max_rounds: None,
            buffer: None,
        }
    }

    /// The optimizer that adopts the merged model unchanged: SGD with a learning rate of 1. Create tables with this
    /// optimizer to leave the choice of an outer optimizer to the server.
    pub fn plain_optimizer() -> Optimizer {
        Sgd::new(1.0).into()
    }

    /// Sets the quorum.
    pub fn quorum(self, quorum: usize) -> Self {
        Self { quorum, ..self }
    }

    /// Sets the deadline.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Samples `nodes` members for each round, using `seed`. A larger quorum is lowered to `nodes`.
    pub fn sample(self, nodes: usize, seed: u64) -> Self {
        Self { sample: Some(nodes), seed, quorum: self.quorum.min(nodes.max(1)), ..self }
    }

    /// Sets the number of rounds.
    pub fn max_rounds(self, rounds: u64) -> Self {
        Self { max_rounds: Some(rounds), ..self }
    }

    /// Merges each `updates` updates, whichever rounds they were trained for, as FedBuff does (Nguyen et al. 2022). An update
    /// that is `s` rounds late is scaled by `1 / √(1 + s)`. A larger quorum is lowered to `updates`.
    pub fn buffer(self, updates: usize) -> Self {
        Self { buffer: Some(updates), quorum: self.quorum.min(updates.max(1)), ..self }
    }

    pub(crate) fn check(&self, most_nodes: usize) -> Result<()> {
        self.merge.check()?;
        let most = self.sample.or(self.buffer).unwrap_or(most_nodes);
        let problem = if self.sample.is_some() && self.buffer.is_some() {
            "buffered rounds take whichever nodes come first, so they cannot sample nodes".into()
        } else if self.buffer.is_some_and(|buffer| !(1..=most_nodes).contains(&buffer)) {
            format!("a buffer must hold 1 to {most_nodes} updates, got {most}")
        } else if self.buffer.is_some_and(|buffer| !self.merge.strategy.can_resist(buffer)) {
            format!(
                "the {} of {most} updates resists no faulty node; raise the buffer",
                self.merge.strategy
            )
        } else if !(1..=most).contains(&self.quorum) {
            format!(
                "a round of at most {most} nodes needs a quorum of 1 to {most}, got {}",
                self.quorum
            )
        } else if self.deadline.is_some_and(|deadline| deadline > MAX_TIMEOUT) {
            "a round's deadline can be at most 7 days".into()
        } else if self.max_rounds == Some(0) {
            "max_rounds must be at least 1".into()
        } else {
            return self.merge.check_quorum(self.quorum);
        };
        Err(Error::invalid(problem))
    }
}
