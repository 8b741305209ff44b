//! The global model, and the updates that wait for their round's quorum.

use std::collections::{BTreeMap, HashMap};

use ps_core::limits::MAX_NODES;
use ps_core::{Error, Float, Merge, Merged, Merger, NodeUpdate, Result, Step, Tensor, WorkerId};
use ps_thread::ScopedThreads;

use super::{CommunicationResult, RoundStats};

/// Updates by node number, which fixes the order of summation.
type Updates = BTreeMap<usize, NodeUpdate>;

/// The model of a [`DistributedCoordinator`](crate::DistributedCoordinator), and its open round.
#[derive(Clone, Debug)]
pub struct RoundState<T> {
    merge: Merge,
    numbers: HashMap<WorkerId, usize>,
    quorum: usize,
    merger: Option<Merger<T>>,
    /// The open round's updates, all of which have been validated.
    pending: Updates,
    pub(super) threads: ScopedThreads,
}

impl<T: Float> RoundState<T> {
    /// The global model. It is empty until the coordinator is initialized.
    pub fn global_parameters(&self) -> &[Tensor] {
        self.merger.as_ref().map_or(&[], Merger::model)
    }

    /// How many rounds have been merged, which is also the number of the open round.
    pub fn round(&self) -> u64 {
        self.merger.as_ref().map_or(0, Merger::rounds)
    }

    /// The updates that the open round holds.
    pub fn pending(&self) -> impl ExactSizeIterator<Item = &NodeUpdate> {
        self.pending.values()
    }

    /// Validates an update and adds it to the open round. Never merges the round.
    pub fn submit(&mut self, update: NodeUpdate) -> Result<()> {
        self.admit(vec![update])?.pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Takes a node's update out of the open round, so that the node can send another.
    pub fn withdraw(&mut self, node: impl Into<WorkerId>) -> Option<NodeUpdate> {
        self.pending.remove(self.numbers.get(&node.into())?)
    }

    pub(super) fn new(
        merge: Merge,
        nodes: impl Iterator<Item = WorkerId>,
        quorum: usize,
    ) -> Result<Self> {
        merge.check()?;
        let mut numbers = HashMap::new();
        for (number, node) in nodes.enumerate() {
            if number == MAX_NODES {
                return Err(Error::invalid(format!(
                    "a coordinator can have at most {MAX_NODES} nodes"
                )));
            }
            if numbers.insert(node.clone(), number).is_some() {
                return Err(Error::invalid(format!("node {node:?} is named twice")));
            }
        }
        if !(1..=numbers.len()).contains(&quorum) {
            return Err(Error::invalid(format!(
                "a round must expect at least 1 update, and no more than its {} nodes, got {quorum}",
                numbers.len()
            )));
        }
        merge.check_quorum(quorum)?;
        Ok(Self {
            merge,
            numbers,
            quorum,
            merger: None,
            pending: Updates::new(),
            threads: ScopedThreads::default(),
        })
    }

    pub(super) fn start(&mut self, model: Vec<Tensor>, buffers: &[usize]) -> Result<()> {
        self.merger = Some(Merger::new(self.merge, model, buffers)?);
        self.pending.clear();
        Ok(())
    }

    /// Adds `updates`, and merges the round if it has its quorum. The caller decides whether the model has converged.
    pub(super) fn take(&mut self, updates: Vec<NodeUpdate>) -> Result<CommunicationResult> {
        if updates.is_empty() && self.pending.is_empty() {
            return Err(Error::invalid("a round needs at least one update"));
        }
        // A merge validates values as it reads them, so a round with no invalid update needs one pass over memory.
        let mut all = self.pending.clone();
        if updates.iter().all(|update| self.place(&mut all, update.clone()).is_ok())
            && let Ok(Some(merged)) = self.merge(&all)
        {
            self.pending.clear();
            return Ok(self.result(&all, Some(merged), Vec::new()));
        }
        let refused = self.admit(updates)?;
        let all = self.pending.clone();
        let merged = self.merge(&all)?.inspect(|_| self.pending.clear());
        Ok(self.result(&all, merged, refused))
    }

    /// Adds the valid updates to the open round, and returns the errors of the others.
    fn admit(&mut self, updates: Vec<NodeUpdate>) -> Result<Vec<(WorkerId, Error)>> {
        let verdicts = self.merger.as_ref().ok_or_else(no_model)?.check(&updates, &self.threads);
        let (mut pending, mut refused) = (std::mem::take(&mut self.pending), Vec::new());
        for (update, verdict) in updates.into_iter().zip(verdicts) {
            let node = update.node.clone();
            if let Err(error) = verdict.and_then(|()| self.place(&mut pending, update)) {
                refused.push((node, error));
            }
        }
        self.pending = pending;
        Ok(refused)
    }

    /// Files an update under its node, unless the node is unknown, already has an update, or names another round.
    fn place(&self, updates: &mut Updates, update: NodeUpdate) -> Result<()> {
        let (worker, open) = (update.node.clone(), Step(self.round()));
        let round = update.round.map_or(open, Step);
        match self.numbers.get(&worker) {
            None => Err(Error::NotInRound { worker, round }),
            Some(_) if round > open => Err(Error::NotInRound { worker, round }),
            Some(_) if round < open => Err(Error::LateUpdate { worker, open, weights: Vec::new() }),
            Some(number) if updates.contains_key(number) => {
                Err(Error::SlotFilled { worker, step: open })
            }
            Some(&number) => {
                updates.insert(number, update);
                Ok(())
            }
        }
    }

    /// Merges `updates` into the model. Returns `None` if they are fewer than the quorum.
    fn merge(&mut self, updates: &Updates) -> Result<Option<Merged>> {
        let merger = self.merger.as_mut().ok_or_else(no_model)?;
        let updates: Vec<_> = updates.values().cloned().collect();
        (updates.len() >= self.quorum).then(|| merger.merge(&updates, &self.threads)).transpose()
    }

    fn result(
        &self,
        updates: &Updates,
        merged: Option<Merged>,
        refused: Vec<(WorkerId, Error)>,
    ) -> CommunicationResult {
        let mut result = CommunicationResult {
            round: self.round(),
            merged: merged.is_some(),
            global_parameters: self.global_parameters().into(),
            convergence_metric: f64::INFINITY,
            converged: false,
            should_continue: true,
            participants: updates.values().map(|update| update.node.clone()).collect(),
            refused,
            stats: RoundStats {
                missing_updates: self.quorum.saturating_sub(updates.len()),
                weight: updates.values().map(|update| update.weight).sum(),
                slowest: updates.values().filter_map(|update| update.compute_time).max(),
                ..RoundStats::default()
            },
        };
        if let Some(Merged { relative_change, left_out, clipped, diverged, .. }) = merged {
            result.convergence_metric = relative_change;
            result.stats = RoundStats { clipped, left_out, diverged, ..result.stats };
        }
        result
    }
}

fn no_model() -> Error {
    Error::invalid("the coordinator has no model yet; call initialize first")
}
