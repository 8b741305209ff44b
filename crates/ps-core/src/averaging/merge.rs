//! Configures how a round's updates become the next model: clipping, an averaging strategy and an outer optimizer.

use super::AveragingStrategy;
use crate::base::{Error, Result, positive};
use crate::optimizer::{Adagrad, Adam, Optimizer, Sgd};

/// How a round's updates become the next model. Any [`AveragingStrategy`] converts into a `Merge`.
///
/// ```
/// use ps_core::{AveragingStrategy, Merge};
///
/// let robust_diloco = Merge::diloco().strategy(AveragingStrategy::Median).max_change(10.0);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Merge {
    /// How the nodes' models are combined.
    pub strategy: AveragingStrategy,
    /// The largest L2 norm of a node's change to the parameters. A larger change is scaled down to this norm before
    /// merging (Sun et al. 2019).
    pub max_change: Option<f64>,
    /// The outer optimizer, which updates the parameters with `global - merged` as the gradient. Buffers are only
    /// merged.
    pub outer: Option<Optimizer>,
}

impl Merge {
    /// Whether the merge needs sums over a whole update, which no single server of a group can compute.
    pub(crate) fn needs_whole_sums(&self) -> bool {
        self.max_change.is_some() || self.strategy.faulty().is_some()
    }

    /// FedAvgM (Hsu, Qi and Brown 2019): SGD with momentum.
    pub fn fed_avg_m(learning_rate: f64, momentum: f64) -> Self {
        Self::default().outer(Sgd::new(learning_rate).momentum(momentum))
    }

    /// FedAdam (Reddi et al. 2021) with the paper's β₂ of 0.99 and τ of 0.001. Unlike the paper, this applies bias
    /// correction to the moments.
    pub fn fed_adam(learning_rate: f64) -> Self {
        Self::default().outer(Adam::new(learning_rate).beta2(0.99).epsilon(1e-3))
    }

    /// FedAdagrad (Reddi et al. 2021) with a τ of 0.001.
    pub fn fed_adagrad(learning_rate: f64) -> Self {
        Self::default().outer(Adagrad::new(learning_rate).epsilon(1e-3))
    }

    /// DiLoCo (Douillard et al. 2023): Nesterov momentum of 0.9 at a learning rate of 0.7.
    pub fn diloco() -> Self {
        Self::default().outer(Sgd::new(0.7).momentum(0.9).nesterov(true))
    }

    /// Sets the strategy.
    pub fn strategy(self, strategy: AveragingStrategy) -> Self {
        Self { strategy, ..self }
    }

    /// Clips each node's change to this L2 norm.
    pub fn max_change(self, norm: f64) -> Self {
        Self { max_change: Some(norm), ..self }
    }

    /// Sets the outer optimizer.
    pub fn outer(self, optimizer: impl Into<Optimizer>) -> Self {
        Self { outer: Some(optimizer.into()), ..self }
    }

    /// Refuses options that are out of range, or that contradict each other.
    pub fn check(&self) -> Result<()> {
        self.strategy.check()?;
        self.max_change.map_or(Ok(()), |norm| positive("max_change", norm))?;
        if self.outer.is_some() && self.strategy.optimizer().is_some() {
            return Err(Error::invalid(format!(
                "{} is an outer optimizer itself, so it takes no other",
                self.strategy
            )));
        }
        self.outer.as_ref().map_or(Ok(()), Optimizer::check)
    }

    /// Refuses a quorum so small that Krum's faulty nodes could make up half of it. Part of the advanced layer.
    pub fn check_quorum(&self, quorum: usize) -> Result<()> {
        match self.strategy.faulty() {
            Some(faulty) if quorum <= faulty.saturating_mul(2) => Err(Error::invalid(format!(
                "{} needs more than twice as many updates in each round, and the quorum is {quorum}",
                self.strategy
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn optimizer(&self) -> Option<Optimizer> {
        self.outer.or(self.strategy.optimizer())
    }
}

impl From<AveragingStrategy> for Merge {
    fn from(strategy: AveragingStrategy) -> Self {
        Self::default().strategy(strategy)
    }
}
