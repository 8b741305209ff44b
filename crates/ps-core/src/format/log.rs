//! What the journal records of one order. These types are the file format.
//!
//! A decision holds results, and never requests: the terms of a step as they were weighted, clipped
//! and merged. So it replays to the same bits under any settings, and over any number of shards.

use serde::{Deserialize, Serialize};

use super::StoredJob;
use crate::base::{ClientId, Epoch, PushId, Step, Task, Version, WorkerId};
use crate::optimizer::Rates;
use crate::protocol::{Presence, TableAction};
use crate::table::{TableId, TableSchema};

/// One moment of a server's history, without its values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRecord {
    /// The run whose history it continues.
    pub(crate) epoch: Epoch,
    pub(crate) changes: Vec<Entry>,
    #[serde(rename = "notes")]
    pub(crate) events: Vec<ControlEvent>,
}

/// A change of one table. `rows` counts keys, and is 0 for a tensor.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    Create(TableSchema),
    Step { table: TableId, rates: Rates, terms: Vec<TermEntry> },
    Assign { table: TableId, rows: usize },
    Overwrite { table: TableId, rows: usize },
    SetState { table: TableId, rows: usize, steps: u64 },
    Trained { table: TableId, rows: usize, steps: u64 },
    Delete { table: TableId, rows: usize },
    Clear { table: TableId },
    Keep { table: TableId },
    Manage(TableAction),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct TermEntry {
    pub(crate) scale: f64,
    pub(crate) rows: usize,
}

/// A change of the sequencer's own state.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ControlEvent {
    Started {
        epoch: Epoch,
    },
    Joined {
        worker: WorkerId,
        client: ClientId,
        next_sequence: u64,
        clock: Step,
    },
    Removed {
        worker: WorkerId,
        presence: Presence,
    },
    Stepped {
        pushes: Vec<Contribution>,
        is_round: bool,
    },
    Edited {
        client: ClientId,
        id: PushId,
        version: Version,
    },
    /// A borrower has returned a run of tasks.
    Returned {
        worker: WorkerId,
        first: Task,
        tasks: u64,
    },
    /// A job has started, has finished a review, or has been stopped or taken up again.
    Job(StoredJob),
    Attached {
        worker: WorkerId,
        job: u64,
    },
}

/// One push of a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contribution {
    pub(crate) worker: WorkerId,
    /// A guest has none.
    pub(crate) id: Option<(ClientId, PushId)>,
    pub(crate) task: Option<Task>,
    /// The worker's clock afterwards.
    pub(crate) clock: Step,
    pub(crate) versions: Vec<Version>,
}
