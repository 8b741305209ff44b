//! What a checkpoint holds besides the values of the tables. These types are the file format.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{
    ClientId, Epoch, Error, Layout, Position, Result, Step, TableName, Version, WorkerId,
};
use crate::protocol::{Presence, RoundReport, Stage};
use crate::table::{TableId, TableSchema};

/// All of a [`Sequencer`](crate::sequencer::Sequencer) that outlives a restart. The default is a new server's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StateSnapshot {
    pub(crate) epoch: Epoch,
    /// How many [decisions](crate::format::log::LogRecord) it holds, and so the number of the next.
    pub decisions: u64,
    /// How many steps it holds.
    pub step: Step,
    pub(crate) tables: Vec<StoredTable>,
    pub(crate) workers: Vec<StoredWorker>,
    /// Those of the expected workers who have joined at some time.
    pub(crate) arrivals: BTreeSet<WorkerId>,
    /// The former members come first, oldest first.
    pub(crate) clients: Vec<StoredClient>,
    pub(crate) job: Option<StoredJob>,
    pub(crate) previous_job: Option<StoredJob>,
    /// For each run that changed a table, the last such change. Format version 1 has none.
    #[serde(default)]
    pub(crate) changes: Vec<Position>,
    /// No table has had a number from this one up. In format version 1 it is the number of tables.
    #[serde(default)]
    pub(crate) next_table: usize,
    #[serde(default)]
    pub(crate) snapshots: Vec<StoredSnapshot>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredSnapshot {
    pub(crate) name: String,
    /// Names its tensors in a checkpoint.
    pub(crate) number: u64,
    pub(crate) step: Step,
    pub(crate) bytes: u64,
    pub(crate) tables: Vec<StoredTable>,
}

impl StateSnapshot {
    /// For each table, whether it has rows that have diverged and that its files do not mark. Format version 1
    /// only counted them.
    pub fn has_unmarked_divergence(&self) -> Vec<bool> {
        self.tables
            .iter()
            .map(|table| table.diverged > 0 && matches!(table.form.layout, Layout::Rows { .. }))
            .collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredTable {
    /// Format version 1 numbers the tables by their places.
    #[serde(default)]
    pub(crate) id: Option<TableId>,
    pub(crate) form: TableSchema,
    pub(crate) history: History,
    /// Of a tensor. A row table's files say which rows have diverged.
    pub(crate) diverged: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub(crate) version: u64,
    /// The optimizer steps behind the current state.
    pub(crate) steps: u64,
    /// The version that the latest of them made.
    pub(crate) stepped: u64,
    /// The version that the latest restore made. Gradients from before it are refused.
    #[serde(default)]
    pub(crate) restored: u64,
    /// The version of the kept copy.
    pub(crate) kept: Option<u64>,
    pub(crate) kept_bytes: u64,
    /// The version up to which each earlier run of the server was restored, oldest first.
    pub(crate) earlier: Vec<Version>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredWorker {
    pub(crate) worker: WorkerId,
    pub(crate) client: ClientId,
    pub(crate) presence: Presence,
    pub(crate) clock: Step,
    pub(crate) job: Option<u64>,
}

/// A refused push changed nothing, so it is not among the answers: a repeat is judged afresh.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredClient {
    pub(crate) client: ClientId,
    /// No push below this is ever applied.
    pub(crate) floor: u64,
    pub(crate) answers: Vec<(u64, Effect)>,
}

/// What a push or an edit has done.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Effect {
    Applied { versions: Vec<Version>, round: Option<RoundReport> },
    Edited(Version),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredJob {
    pub(crate) number: u64,
    pub(crate) terms: String,
    pub(crate) state: Arc<[u8]>,
    pub(crate) stages: u64,
    pub(crate) stage: u64,
    pub(crate) tasks: u64,
    /// The tasks below this are done, but for those that are `open`.
    pub(crate) drawn: u64,
    pub(crate) open: BTreeSet<u64>,
    pub(crate) end: Option<JobEnd>,
    #[serde(default)]
    pub(crate) verdict: StoredVerdict,
}

/// What a job's latest review did to the tables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredVerdict {
    pub(crate) keep: Vec<TableName>,
    pub(crate) clear: Vec<TableName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JobEnd {
    Finished,
    Stopped { worker: WorkerId, cause: String },
}

impl JobEnd {
    /// The [serial](Stage::serial) of a job's stage. A review that ends the job leaves its stage as it is.
    pub(crate) fn serial(end: Option<&Self>, job: u64, stage: u64) -> u64 {
        Stage::serial(job, stage + u64::from(matches!(end, Some(Self::Finished))))
    }
}

impl StoredJob {
    /// What a server that follows keeps in place of a job: one endless stage of the tasks that it has applied.
    pub(crate) fn following(serial: u64) -> Self {
        Self {
            number: 0,
            terms: String::new(),
            state: Arc::default(),
            stages: u64::MAX,
            stage: serial,
            tasks: u64::MAX,
            drawn: 0,
            open: BTreeSet::new(),
            end: None,
            verdict: StoredVerdict::default(),
        }
    }
}

/// Fails unless something holds that always does in what a server stores.
pub(crate) fn ensure(holds: bool, what: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(format!("no server could have stored {what}"))) }
}

/// Whether counters are so far from their limit that they can go on rising.
pub(crate) fn are_plausible(counters: &[u64]) -> bool {
    counters.iter().all(|&counter| counter < 1 << 62)
}
