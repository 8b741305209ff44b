//! The state snapshot: what a checkpoint holds besides the values of the tables. These types are the file format.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{StoredGroup, StoredLog, StoredRound, is_default};
use crate::base::{ClientId, Epoch, Error, Layout, Position, Result, Step, Version, WorkerId};
use crate::protocol::{Lineage, Presence, RoundReport};
use crate::table::{TableCopy, TableId, TableSchema};

/// The state of a [`Sequencer`](crate::advanced::Sequencer) that survives a restart. The default is the state of a new
/// server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StateSnapshot {
    pub(crate) epoch: Epoch,
    /// How many [log records](crate::advanced::LogRecord) the snapshot covers, and so the number of the next record.
    #[serde(rename = "decisions")]
    pub log_len: u64,
    /// The global step at which the snapshot was taken.
    pub step: Step,
    pub(crate) tables: Vec<StoredTable>,
    pub(crate) workers: Vec<StoredWorker>,
    /// The expected workers that have joined at least once.
    pub(crate) arrivals: BTreeSet<WorkerId>,
    /// The deduplication window of each client. Former members come first, oldest first.
    pub(crate) clients: Vec<StoredClient>,
    pub(crate) job: Option<StoredJob>,
    pub(crate) previous_job: Option<StoredJob>,
    /// For each run of the server that changed a table, the position of its last change. Empty in format version 1.
    #[serde(default)]
    pub(crate) changes: Vec<Position>,
    /// The lowest table id that has never been used. Format version 1 lacks it, and the number of tables stands in.
    #[serde(default)]
    pub(crate) next_table: usize,
    #[serde(default)]
    pub(crate) snapshots: Vec<StoredSnapshot>,
    /// Set once a client has written to the server as one of a group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) group: Option<StoredGroup>,
    /// Empty in format version 1, until the next start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) lineage: Lineage,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) rounds: Vec<StoredRound>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredSnapshot {
    pub(crate) name: String,
    /// Identifies the named snapshot's tensors in a checkpoint.
    pub(crate) number: u64,
    pub(crate) step: Step,
    pub(crate) bytes: u64,
    pub(crate) tables: Vec<StoredTable>,
}

impl StateSnapshot {
    /// For each of the [sequencer's tables](crate::advanced::Sequencer::tables), the number of the checkpoint that holds
    /// `copy` whole, or `None` if that is the checkpoint of this snapshot.
    pub fn saved_in(&self, copy: TableCopy) -> Vec<Option<u64>> {
        self.all_tables().map(|table| table.history.saved.of(copy)).collect()
    }

    /// Makes this the start of a new term, which no standby shares yet, and which may lack what was acknowledged.
    pub fn begin_forced_term(&mut self) {
        let Lineage { term, forced_term, standbys, .. } = &mut self.lineage;
        if *term > 0 {
            *term += 1;
            (*forced_term, *standbys) = (*term, Vec::new());
        }
    }

    /// The number of rows of each live table, if the shards have counted them.
    pub fn rows(&self) -> Vec<u64> {
        self.tables.iter().map(|table| table.rows).collect()
    }

    /// On the first server of a group, the log of the follower `server`.
    pub(crate) fn log_of(&self, server: usize) -> Option<&StoredLog> {
        self.group.as_ref()?.logs.get(server.checked_sub(1)?)
    }

    pub(crate) fn all_tables_mut(&mut self) -> impl Iterator<Item = &mut StoredTable> {
        self.tables
            .iter_mut()
            .chain(self.snapshots.iter_mut().flat_map(|snapshot| &mut snapshot.tables))
    }

    fn all_tables(&self) -> impl Iterator<Item = &StoredTable> {
        self.tables.iter().chain(self.snapshots.iter().flat_map(|snapshot| &snapshot.tables))
    }

    /// For each table, whether it has diverged rows that its files do not mark. Format version 1 stored only their
    /// count.
    pub fn has_unmarked_divergence(&self) -> Vec<bool> {
        self.tables
            .iter()
            .map(|table| table.diverged > 0 && matches!(table.schema.layout, Layout::Rows { .. }))
            .collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredTable {
    /// Absent in format version 1, where a table's id is its index in the list.
    #[serde(default)]
    pub(crate) id: Option<TableId>,
    #[serde(rename = "form")]
    pub(crate) schema: TableSchema,
    pub(crate) history: History,
    /// The divergence count of a dense table. A row table's files mark the diverged rows instead.
    pub(crate) diverged: u64,
    /// The number of rows, which the files of an incremental checkpoint do not show.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) rows: u64,
}

/// A table's version counters.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub(crate) version: u64,
    /// How many optimizer steps the current optimizer state has accumulated.
    pub(crate) steps: u64,
    /// The version that the latest optimizer step produced.
    pub(crate) stepped: u64,
    /// The version that the latest restore of a named snapshot produced. Gradients of older versions are refused.
    #[serde(default)]
    pub(crate) restored: u64,
    /// The version of the kept copy.
    pub(crate) kept: Option<u64>,
    pub(crate) kept_bytes: u64,
    /// For each earlier run of the server, oldest first, the last version that was recovered from that run.
    pub(crate) earlier: Vec<Version>,
    /// The clock by which rows are evicted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) clock: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) saved: Saved,
}

/// The numbers of the checkpoints that hold a table's copies whole. Later checkpoints hold only their changes. `None` says
/// that no earlier checkpoint holds the copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub(crate) live: Option<u64>,
    pub(crate) kept: Option<u64>,
    /// The table's version at the last checkpoint.
    pub(crate) version: u64,
}

impl Saved {
    pub(crate) fn of(self, copy: TableCopy) -> Option<u64> {
        match copy {
            TableCopy::Live | TableCopy::Counts => self.live,
            TableCopy::Kept => self.kept,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredWorker {
    pub(crate) worker: WorkerId,
    pub(crate) client: ClientId,
    pub(crate) presence: Presence,
    pub(crate) clock: Step,
    pub(crate) job: Option<u64>,
}

/// One client's deduplication window. A refused push changed nothing, so it is not stored, and is judged afresh if it
/// is resent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredClient {
    pub(crate) client: ClientId,
    /// No push with a lower sequence number is ever applied.
    pub(crate) floor: u64,
    pub(crate) answers: Vec<(u64, Effect)>,
}

/// The result of an applied push or edit, kept to answer the client if it resends the request.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Effect {
    Applied { versions: Vec<Version>, round: Option<RoundReport> },
    Edited(Version),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StoredJob {
    /// Counts the server's jobs from 0.
    pub(crate) number: u64,
    pub(crate) terms: String,
    pub(crate) state: Arc<[u8]>,
    pub(crate) stages: u64,
    pub(crate) stage: u64,
    pub(crate) tasks: u64,
    /// The tasks below this index are done, except those in `open`.
    pub(crate) drawn: u64,
    pub(crate) open: BTreeSet<u64>,
    pub(crate) end: Option<JobEnd>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JobEnd {
    Finished,
    Stopped { worker: WorkerId, cause: String },
}

/// Checks an invariant of stored state. `what` describes the violation, and completes "no server could have stored".
pub(crate) fn ensure(holds: bool, what: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(format!("no server could have stored {what}"))) }
}

/// Whether stored counters are small enough to keep rising without overflow.
pub(crate) fn are_plausible(counters: &[u64]) -> bool {
    counters.iter().all(|&counter| counter < 1 << 62)
}
