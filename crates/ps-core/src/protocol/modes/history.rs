//! Defines what nodes report in rounds, and what a server tells of the rounds that have closed.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::{Error, MAX_METRICS, Result, Step, WorkerId, at_most, check_name};

/// Figures that nodes report, such as a loss, by name.
pub type Metrics = BTreeMap<String, f64>;

/// A round that has closed, as its nodes are told.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RoundReport {
    /// The round's number, counted from 0.
    pub round: Step,
    /// The nodes whose updates the round accepted, sorted by name.
    pub participants: Arc<[WorkerId]>,
    /// For each metric, its mean over the updates that had it, by their weights.
    pub metrics: Arc<Metrics>,
}

/// Metrics are finite.
impl Eq for RoundReport {}

impl RoundReport {
    /// Creates a report from its fields. Part of the advanced layer.
    pub fn new(round: Step, participants: Arc<[WorkerId]>, metrics: Metrics) -> Self {
        Self { round, participants, metrics: metrics.into() }
    }
}

/// A round in a server's history. In old rounds the names are [dropped](crate::limits::MAX_HISTORY_NAMES).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RoundRecord {
    /// The round's number, counted from 0.
    pub round: Step,
    /// How many updates the round accepted.
    pub updates: usize,
    /// The nodes of those updates.
    pub participants: Arc<[WorkerId]>,
    /// The participants whose updates Krum did not use, since they were the farthest from the others.
    pub left_out: Vec<WorkerId>,
    /// The nodes that sat the round out.
    pub sat_out: Vec<WorkerId>,
    /// The nodes that had sent nothing when the round's deadline passed.
    pub missing: Vec<WorkerId>,
    /// Each node that had an update refused while the round was open, with the latest reason.
    pub refused: BTreeMap<WorkerId, String>,
    /// As in [`RoundReport::metrics`].
    pub metrics: Arc<Metrics>,
    /// The weighted means of the [evaluations](Evaluation) of the model that the round made.
    pub evaluation: Metrics,
}

/// What a node has measured of the global model, on its own data. It replaces the node's earlier evaluation of that model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Evaluation {
    /// The step at which the model was pulled. The round before it has made the model.
    pub step: Step,
    /// The node's weight in the means, such as its number of test examples.
    pub weight: f64,
    /// The figures.
    pub metrics: Metrics,
}

impl Evaluation {
    /// An evaluation with these fields.
    pub fn new(step: Step, weight: f64, metrics: Metrics) -> Self {
        Self { step, weight, metrics }
    }
}

/// Refuses too many metrics, and any whose weighted sum might not be finite.
pub(crate) fn check_metrics(metrics: &Metrics) -> Result<()> {
    at_most("metrics in a report", metrics.len(), MAX_METRICS)?;
    metrics.iter().try_for_each(|(name, value)| match check_name(name) {
        Ok(()) if !(-1e100..=1e100).contains(value) => Err(Error::invalid(format!(
            "metric {name:?} must be from -1e100 to 1e100, got {value:e}"
        ))),
        checked => checked,
    })
}

/// The weighted mean of each metric over the `reports` that have it. If there are too many names, the rarest are dropped.
pub(crate) fn weighted_means<'a>(reports: impl Iterator<Item = (f64, &'a Metrics)>) -> Metrics {
    let mut sums = BTreeMap::<_, (usize, f64, f64)>::new();
    for (weight, metrics) in reports {
        for (name, value) in metrics {
            let (count, total_weight, sum) = sums.entry(name).or_default();
            (*count, *total_weight, *sum) =
                (*count + 1, *total_weight + weight, *sum + weight * value);
        }
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, (count, ..))| usize::MAX - count);
    sums.truncate(MAX_METRICS);
    sums.into_iter().map(|(name, (_, weight, sum))| (name.clone(), sum / weight)).collect()
}
