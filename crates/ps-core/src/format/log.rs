//! The log record: what the journal stores for one `ShardWork`. These types are the file format.
//!
//! A log record holds results, never requests: each gradient of a step with its final factor, after any merge. So it
//! replays to the same bits under any settings, and over any number of shards.

use serde::{Deserialize, Serialize};

use super::{GroupEntry, StoredJob, StoredRound, is_default};
use crate::base::{ClientId, Epoch, Place, PushId, Step, Task, Version, WorkerId};
use crate::optimizer::Rates;
use crate::protocol::{CallId, GroupKey, Lineage, Metrics, Presence, Sealed, TableAction};
use crate::table::{TableId, TableSchema};

/// One atomic change in a server's history. Its tensor values follow it in the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRecord {
    /// The run of the server whose history the record continues.
    pub(crate) epoch: Epoch,
    pub(crate) changes: Vec<Entry>,
    #[serde(rename = "notes")]
    pub(crate) events: Vec<ControlEvent>,
}

/// A mutation of one table. `rows` counts keys, and is 0 for a dense table or a buffer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    Create(TableSchema),
    Step {
        table: TableId,
        rates: Rates,
        terms: Vec<TermEntry>,
        #[serde(default, skip_serializing_if = "is_default")]
        clock: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        expire_through: u64,
    },
    Assign {
        table: TableId,
        rows: usize,
    },
    Overwrite {
        table: TableId,
        rows: usize,
    },
    SetState {
        table: TableId,
        rows: usize,
        steps: u64,
    },
    Trained {
        table: TableId,
        rows: usize,
        steps: u64,
    },
    Delete {
        table: TableId,
        rows: usize,
    },
    Clear {
        table: TableId,
    },
    Expire {
        table: TableId,
        through: u64,
    },
    Keep {
        table: TableId,
    },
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
        /// A round's entry in the history. Format version 1 has none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        round: Option<Box<StoredRound>>,
    },
    Evaluated {
        worker: WorkerId,
        step: Step,
        weight: f64,
        metrics: Metrics,
    },
    Edited {
        client: ClientId,
        id: PushId,
        version: Version,
    },
    /// A worker has returned borrowed rows, and completed a run of consecutive tasks.
    Returned {
        worker: WorkerId,
        first: Task,
        tasks: u64,
    },
    /// A job has started, has finished a review, or has been stopped or resumed.
    Job(StoredJob),
    Attached {
        worker: WorkerId,
        job: u64,
    },
    /// The server has taken its place in a group.
    Enlisted {
        place: Place,
        key: GroupKey,
    },
    /// The first server has added an entry to the log of a follower, which was known to have `applied` so many.
    Ordered {
        server: usize,
        entry: Sealed,
        applied: u64,
    },
    /// A follower holds a part of a write. The part's values follow the record.
    Staged(StoredPart),
    /// A follower has applied an entry, with the values of parts that it had staged.
    Followed(GroupEntry),
    /// The server has been promoted, or its standbys have changed.
    Led(Lineage),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredPart {
    pub(crate) id: CallId,
    pub(crate) changes: Vec<Entry>,
}

/// One push of a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contribution {
    pub(crate) worker: WorkerId,
    /// The key for deduplication. A guest's push has none.
    pub(crate) id: Option<(ClientId, PushId)>,
    pub(crate) task: Option<Task>,
    /// The worker's clock after the step.
    pub(crate) clock: Step,
    pub(crate) versions: Vec<Version>,
}
