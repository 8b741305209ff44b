//! Defines the messages between a replica and the server that it follows. They travel as JSON, and only paramserve's own
//! servers read them. The replica makes every call, as any client would, so the link has a client's token and TLS.

use serde::{Deserialize, Serialize};

use super::{Holdings, Rules, ServerId, ServerInfo};
use crate::base::{Epoch, Position, Step, Tensor};

/// A call from one server to another. Each is safe to send twice.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Replicate {
    /// Asks for the next log records, and waits briefly if there are none. The answer is a batch, or a gap.
    Fetch(Fetch),
    /// A standby has a batch, and all before it, durably.
    Confirm(Confirm),
    /// A standby is stopping, and asks the primary to go on without it.
    Leave {
        /// The standby.
        replica: ServerId,
        /// The standby's run.
        session: Epoch,
        /// The latest batch that this run has received.
        seen: BatchId,
    },
    /// Asks what the server holds.
    Describe,
    /// Asks for a copy of the whole state. The answer names the copy.
    Copy {
        /// Whether the replica is a standby, for which the server drops an earlier copy if it has too many.
        is_standby: bool,
    },
    /// Asks for the manifest of a copy.
    Manifest {
        /// The copy's number.
        copy: u64,
        /// Whether to include the key of the server's group, which a standby needs and a reader must not learn.
        with_key: bool,
    },
    /// Asks for the next bytes of one of a copy's files.
    Piece {
        /// The copy's number.
        copy: u64,
        /// The file's name.
        file: String,
        /// Where the piece starts.
        offset: u64,
    },
    /// Tells a primary of an earlier term that it no longer leads.
    Fence {
        /// The history that is meant.
        origin: Epoch,
        /// The successor's term.
        term: u64,
        /// The server that has taken over.
        successor: ServerInfo,
    },
}

impl Replicate {
    /// Whether a client with the read-only token may make this call.
    pub fn only_reads(&self) -> bool {
        match self {
            Self::Fetch(fetch) => !fetch.is_standby,
            Self::Manifest { with_key, .. } => !with_key,
            Self::Copy { is_standby } => !is_standby,
            Self::Describe | Self::Piece { .. } => true,
            Self::Confirm(_) | Self::Leave { .. } | Self::Fence { .. } => false,
        }
    }
}

/// See [`Replicate::Fetch`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fetch {
    /// The replica.
    pub replica: ServerInfo,
    /// The replica's run.
    pub session: Epoch,
    /// Whether the replica is a standby, which also gets the records that are not acknowledged yet.
    pub is_standby: bool,
    /// The end of what the replica has received.
    pub after: Position,
    /// The latest batch that the replica has received.
    pub seen: Option<BatchId>,
}

/// See [`Replicate::Confirm`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Confirm {
    /// The standby.
    pub replica: ServerId,
    /// The batch.
    pub batch: BatchId,
    /// How many records the standby has with that batch.
    pub log_len: u64,
}

/// Names a batch. A standby that confirms a batch had not been promoted when that batch was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchId {
    /// The run of the server that sent the batch.
    pub run: Epoch,
    /// Counts the batches that this run has sent to any replica, from 1.
    pub number: u64,
}

/// Consecutive log records. There may be none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogBatch {
    /// The batch's name.
    pub id: BatchId,
    /// The position before the first record.
    pub after: Position,
    /// The position after the last record.
    pub next: Position,
    /// The [encoded](crate::advanced::EncodedRecord) records.
    #[serde(skip)]
    pub records: Vec<Tensor>,
    /// How many records the replica could have by now.
    pub end: u64,
    /// The sender's global step.
    pub step: Step,
    /// The sender's term.
    pub term: u64,
    /// The sender's rules.
    pub rules: Rules,
    /// Whether the replica, once it has this batch, has all that was acknowledged, and is waited for from then on.
    pub is_in_step: bool,
}

/// The answer to a [`Replicate`] call that has something to report.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shipment {
    /// Answers a fetch.
    Batch(LogBatch),
    /// Answers a fetch whose position the server's log does not continue, or no longer keeps.
    Gap,
    /// Answers `Describe`.
    Holdings(Holdings),
    /// Answers `Copy`.
    Copy {
        /// The copy's number.
        number: u64,
        /// A position at or before the copy's, from which the replica must fetch while it loads the copy.
        from: Position,
    },
    /// Answers `Manifest`, with `None` while the copy is being written.
    Manifest(Option<String>),
    /// Answers `Piece` with one array of bytes.
    Piece(#[serde(skip)] Vec<Tensor>),
}

impl Shipment {
    /// The arrays that travel beside the JSON, if this kind of answer has any.
    pub fn arrays_mut(&mut self) -> Option<&mut Vec<Tensor>> {
        match self {
            Self::Batch(LogBatch { records: arrays, .. }) | Self::Piece(arrays) => Some(arrays),
            Self::Gap | Self::Holdings(_) | Self::Copy { .. } | Self::Manifest(_) => None,
        }
    }
}
