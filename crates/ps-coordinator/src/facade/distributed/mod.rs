//! Model averaging in rounds, as plain function calls, for programs that transport the models themselves.

mod result;
mod state;

use std::num::NonZero;

use ps_core::{Error, Float, Merge, NodeUpdate, Result, Tensor, WorkerId};
use ps_thread::ScopedThreads;

pub use self::result::{CommunicationResult, RoundStats};
pub use self::state::RoundState;

/// Merges the models of known nodes round after round, with master weights in `T`.
///
/// ```
/// use ps_coordinator::{AveragingStrategy, DistributedCoordinator, NodeUpdate};
///
/// let mut coordinator = DistributedCoordinator::<f32>::new(AveragingStrategy::Federated, 2, 2, 10)?;
/// coordinator.initialize([vec![0.0_f32]])?;
/// let result = coordinator.communication_round([
///     NodeUpdate::new(0, [vec![1.0_f32]]).weight(300.0),
///     NodeUpdate::new(1, [vec![5.0_f32]]).weight(100.0),
/// ])?;
/// assert_eq!(result.global_parameters[0].as_slice::<f32>()?, [2.0]);
/// assert!(result.should_continue);
/// # Ok::<(), ps_coordinator::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DistributedCoordinator<T = f32> {
    state: RoundState<T>,
    max_rounds: u64,
    threshold: f64,
}

impl<T: Float> DistributedCoordinator<T> {
    /// Creates a coordinator for the nodes 0 to `num_nodes - 1`. A round is merged once it has at least
    /// `expected_updates_per_round` valid updates, and the merge includes every update that it has.
    pub fn new(
        strategy: impl Into<Merge>,
        num_nodes: usize,
        expected_updates_per_round: usize,
        max_rounds: u64,
    ) -> Result<Self> {
        Self::with_nodes(strategy, 0..num_nodes, expected_updates_per_round, max_rounds)
    }

    /// Like [`new`](Self::new), for nodes with these names. Updates are summed in the order of `nodes`.
    pub fn with_nodes(
        strategy: impl Into<Merge>,
        nodes: impl IntoIterator<Item = impl Into<WorkerId>>,
        expected_updates_per_round: usize,
        max_rounds: u64,
    ) -> Result<Self> {
        if max_rounds == 0 {
            return Err(Error::invalid("max_rounds must be at least 1"));
        }
        let nodes = nodes.into_iter().map(Into::into);
        let state = RoundState::new(strategy.into(), nodes, expected_updates_per_round)?;
        Ok(Self { state, max_rounds, threshold: 1e-6 })
    }

    /// Starts at round 0 from this model. Integer tensors are treated as buffers.
    pub fn initialize(
        &mut self,
        params: impl IntoIterator<Item = impl Into<Tensor>>,
    ) -> Result<()> {
        self.initialize_with_buffers(params, &[])
    }

    /// Like [`initialize`](Self::initialize). The tensors numbered in `buffers`, such as a batch
    /// norm's statistics, are merged but never clipped or optimized.
    pub fn initialize_with_buffers(
        &mut self,
        params: impl IntoIterator<Item = impl Into<Tensor>>,
        buffers: &[usize],
    ) -> Result<()> {
        self.state.start(params.into_iter().map(Into::into).collect(), buffers)
    }

    /// Adds updates to the open round, and merges the round if it then has its quorum.
    ///
    /// An invalid update is listed in the result, and does not affect the others. The call itself fails only if there
    /// is no model yet, no update at all, or no round left.
    pub fn communication_round(
        &mut self,
        node_updates: impl IntoIterator<Item = NodeUpdate>,
    ) -> Result<CommunicationResult> {
        if self.state.round() >= self.max_rounds {
            return Err(Error::invalid(format!("all {} rounds have been merged", self.max_rounds)));
        }
        let mut result = self.state.take(node_updates.into_iter().collect())?;
        result.converged = result.convergence_metric < self.threshold && result.stats.diverged == 0;
        result.should_continue = !result.converged && result.round < self.max_rounds;
        Ok(result)
    }

    /// Sets the relative change below which the model counts as converged. 0 turns the test off. Default: 1e-6.
    pub fn set_convergence_threshold(&mut self, threshold: f64) -> Result<()> {
        if !(0.0..f64::INFINITY).contains(&threshold) {
            return Err(Error::invalid(format!(
                "a convergence threshold must be finite and at least 0, got {threshold:?}"
            )));
        }
        self.threshold = threshold;
        Ok(())
    }

    /// Sets how many threads share a large merge. The number never changes a result. Default: one for each core.
    pub fn set_threads(&mut self, threads: NonZero<usize>) {
        self.state.threads = ScopedThreads(threads);
    }

    /// The global model and the open round.
    pub fn parameter_server(&self) -> &RoundState<T> {
        &self.state
    }

    /// Mutable access to the open round, to submit updates one by one or to withdraw them.
    pub fn parameter_server_mut(&mut self) -> &mut RoundState<T> {
        &mut self.state
    }
}
