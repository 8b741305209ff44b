//! The entries of a group's log, and what a server stores of its group. These types are the file format.
//!
//! An entry holds descriptions, never values. It names tables, since the servers of a group may number them differently.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::averaging::AveragingStrategy;
use crate::base::{Epoch, Place, Position, Step, TableName};
use crate::optimizer::Rates;
use crate::protocol::{CallId, GroupKey, Sealable, Sealed, TableAction};
use crate::table::TableSchema;

/// One entry of the log that the first server keeps for a follower.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GroupEntry {
    pub(crate) server: usize,
    /// The position before this entry.
    pub(crate) after: Position,
    /// The run of the first server that decided the entry.
    pub(crate) run: Epoch,
    /// The global step after the entry.
    pub(crate) step: Step,
    /// The reads whose place is just before the entry.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) reads: Vec<CallId>,
    /// Set if the first server took a checkpoint just before the entry: the positions of the earlier ones to keep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) checkpoint: Option<Vec<u64>>,
    /// For each slot of a step, or for the one call of another entry, the part that it has staged on the follower. The
    /// entry uses these up, so an entry without changes drops them.
    pub(crate) parts: Vec<Option<CallId>>,
    pub(crate) changes: Vec<GroupChange>,
    /// The strategy of a robust round, with the weight and the clipping factor of each slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) merge: Option<(AveragingStrategy, Vec<f64>, Vec<f64>)>,
    /// Whether the first server has made Krum's choice already.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub(crate) is_chosen: bool,
}

impl Sealable for GroupEntry {
    const KIND: u8 = b'e';
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum GroupChange {
    Create(TableSchema),
    Step {
        table: TableName,
        rates: Rates,
        /// Each term's slot and scale.
        terms: Vec<(usize, f64)>,
        #[serde(default, skip_serializing_if = "is_default")]
        expire_through: u64,
    },
    /// The staged edit. Without a part, the edit has no row on this follower.
    Edit(TableName),
    Expire(TableName, u64),
    Clear(TableName),
    Keep(TableName),
    Manage(TableAction),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredGroup {
    pub(crate) place: Place,
    pub(crate) key: GroupKey,
    /// On the first server, the log of each follower.
    pub(crate) logs: Vec<StoredLog>,
    /// On a follower, how far it has applied its log.
    pub(crate) position: Position,
    /// On a follower, the positions of the checkpoints that its group may go back to, oldest first.
    pub(crate) checkpoints: Vec<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StoredLog {
    /// How far the follower is known to have come.
    pub(crate) applied: Position,
    /// The later entries, each with the run that decided it.
    pub(crate) entries: VecDeque<(Epoch, Sealed)>,
    /// The positions of the latest checkpoints that all servers have taken, oldest first.
    pub(crate) common: Vec<u64>,
}

impl StoredLog {
    pub(crate) fn end(&self) -> Position {
        let log_len = self.applied.log_len + self.entries.len() as u64;
        self.entries.back().map_or(self.applied, |&(epoch, _)| Position { epoch, log_len })
    }
}
