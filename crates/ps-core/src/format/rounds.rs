//! The record of a closed round, as the journal and checkpoints hold it, and the JSON forms of the history of rounds.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::base::{Step, WorkerId};
use crate::protocol::{Metrics, RoundRecord, RoundReport};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredRound {
    pub(crate) report: RoundReport,
    pub(crate) updates: usize,
    pub(crate) left_out: LeftOut,
    pub(crate) sat_out: Vec<WorkerId>,
    pub(crate) missing: Vec<WorkerId>,
    pub(crate) refused: BTreeMap<WorkerId, String>,
    /// Each node's weight and metrics, of which `evaluation` is the mean.
    pub(crate) evaluations: BTreeMap<WorkerId, (f64, Metrics)>,
    pub(crate) evaluation: Metrics,
}

/// The places, among a round's participants, of those that its strategy did not use.
///
/// Clones share the list. The merge sets it after the sequencer has committed the round, and before the round's record, or any
/// later checkpoint, is written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<usize>", into = "Vec<usize>")]
pub(crate) struct LeftOut(pub(crate) Arc<OnceLock<Vec<usize>>>);

impl From<Vec<usize>> for LeftOut {
    fn from(places: Vec<usize>) -> Self {
        Self(Arc::new(places.into()))
    }
}

impl From<LeftOut> for Vec<usize> {
    fn from(places: LeftOut) -> Self {
        places.0.get().cloned().unwrap_or_default()
    }
}

serialize_as! {
    RoundReport => RoundReportFormat,
    RoundRecord => RoundRecordFormat,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RoundReport")]
struct RoundReportFormat {
    round: Step,
    participants: Arc<[WorkerId]>,
    #[serde(default, skip_serializing_if = "is_default")]
    metrics: Arc<Metrics>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RoundRecord")]
struct RoundRecordFormat {
    round: Step,
    updates: usize,
    participants: Arc<[WorkerId]>,
    left_out: Vec<WorkerId>,
    sat_out: Vec<WorkerId>,
    missing: Vec<WorkerId>,
    refused: BTreeMap<WorkerId, String>,
    metrics: Arc<Metrics>,
    evaluation: Metrics,
}
