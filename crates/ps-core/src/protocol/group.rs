//! Defines the messages by which a router has the servers of a group act as one. They travel as JSON, and only
//! paramserve's own routers and servers read them.
//!
//! The servers have no links between them. What one tells another is [`Sealed`] with a key that readers never learn, and
//! any client carries it.

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::base::{ClientId, Epoch, Error, Position, TableName, WorkerId};
use crate::table::TableSchema;

/// A random number that names one attempt at a call on all servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct CallId(pub(crate) u64);

/// What a router adds to a [`Call`](crate::Call). Part of the advanced layer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupCall {
    pub(crate) role: Role,
    /// A digest of the table schemas by which the router split the request.
    pub(crate) schema: u64,
    /// The server that is to hold a small tensor, if the request creates one.
    pub(crate) home: Option<usize>,
}

/// What a server does with the request.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    /// Checks this part of a write, keeps it until the log applies or drops it, and answers with a [`Receipt`].
    Stage(CallId),
    /// Holds this part of a read until the log reaches its place.
    Await(CallId),
    /// On a replica: serves this part of a read at the replica's own place in the log.
    Read,
    /// Answers at once, which shows that the calls before this one have arrived.
    Barrier,
    /// On the first server: judges the whole call, and answers with [`News`].
    Commit(Commit),
    /// On the first server: takes in [`Report`]s, and answers with [`News`] for these `servers`.
    Settle {
        reports: Vec<Sealed>,
        servers: Vec<usize>,
        /// A call whose parts on those servers will never be committed.
        abandoned: Option<CallId>,
    },
    /// On a follower: applies a batch, serves the awaited read at the batch's end, and answers with a [`Report`].
    Deliver(Batch, Option<CallId>),
    /// On a follower: refuses an awaited read.
    Cancel(CallId),
    /// Forms a group. The first server gets no key, and answers with the key for the others.
    Enlist(Option<GroupKey>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub(crate) id: CallId,
    /// The caller's previous commit, if that is unanswered. If it has to be tried again, so has this one.
    pub(crate) after: Option<CallId>,
    /// One for each staged part. If the first server's own part is among them, the request holds only the push's label.
    pub(crate) receipts: Vec<Sealed>,
    /// The followers on which a read awaits its place.
    pub(crate) readers: Vec<usize>,
    pub(crate) reports: Vec<Sealed>,
    /// Why the router or another server has refused this push.
    pub(crate) refusal: Option<Error>,
}

impl GroupCall {
    /// Whether a call with this role is safe to resend, or `None` if its request decides that.
    pub fn is_repeatable(&self) -> Option<bool> {
        match self.role {
            // The log may have passed the read's place meanwhile.
            Role::Await(_) => Some(false),
            Role::Commit(_) => None,
            Role::Stage(_)
            | Role::Read
            | Role::Barrier
            | Role::Settle { .. }
            | Role::Deliver(..)
            | Role::Cancel(_)
            | Role::Enlist(_) => Some(true),
        }
    }

    /// Whether a read-only client may make a call with this role, if it may make the request.
    pub fn only_reads(&self) -> bool {
        match &self.role {
            Role::Stage(_) | Role::Enlist(_) => false,
            Role::Commit(commit) => commit.receipts.is_empty(),
            Role::Settle { abandoned, .. } => abandoned.is_none(),
            Role::Await(_) | Role::Read | Role::Barrier | Role::Deliver(..) | Role::Cancel(_) => {
                true
            }
        }
    }
}

/// What a server adds to its answer to a [`GroupCall`]. Part of the advanced layer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupAnswer(pub(crate) Outcome);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Receipt(Sealed),
    /// The place in its log at which a follower has served a read.
    ReadAt(Position),
    News(Box<News>),
    /// A [`Report`], and whether that names an overdue part.
    Report(Sealed, bool),
    /// `None` if the group has formed already.
    Key(Option<GroupKey>),
}

/// What the first server wants a router to know and to deliver.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct News {
    pub(crate) batches: Vec<(usize, Batch)>,
    /// The followers that have not shown this run of the first server that they are in step.
    pub(crate) unverified: Vec<usize>,
    /// Whether the group has yet to make its first change.
    pub(crate) is_new: bool,
    /// Whether the call's reads have their place at the end of the batches.
    pub(crate) has_placed_reads: bool,
    /// The table that the call has created or attached to.
    pub(crate) table: Option<TableSchema>,
}

/// The end of the log that the first server keeps for one follower.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Batch {
    /// The run of the first server.
    pub(crate) run: Epoch,
    /// A position that the follower is known to have reached. The entries lead from there to `end`.
    pub(crate) start: u64,
    pub(crate) entries: Vec<Sealed>,
    pub(crate) end: Position,
    /// A [`CheckpointMark`], if the first server has taken a checkpoint at `end`.
    pub(crate) checkpoint: Option<Sealed>,
}

/// Asks a follower for a checkpoint at one position of its log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CheckpointMark {
    pub(crate) server: usize,
    pub(crate) position: Position,
    /// The positions of the earlier checkpoints to keep, which all servers of the group have.
    pub(crate) common: Vec<u64>,
}

/// A server's word that it holds a part, durably if it is a follower with a journal, and has room to apply it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(crate) id: CallId,
    pub(crate) server: usize,
    pub(crate) run: Epoch,
    /// How many entries the server had applied.
    pub(crate) applied: u64,
    /// For some tables, the version through which rows must expire to make that room.
    pub(crate) early_expiries: Vec<(TableName, u64)>,
    /// In rounds that need whole-model sums, the part's dot products with itself and with the parts staged before it. Each
    /// has one sum over the tables with an optimizer, and one over the buffers.
    pub(crate) products: Vec<(CallId, [f64; 2])>,
}

/// How far a follower has applied its log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) server: usize,
    pub(crate) run: Epoch,
    /// The run of the first server whose batch this answers.
    pub(crate) answers: Epoch,
    pub(crate) position: Position,
    /// The position of the last checkpoint that the first server asked for.
    pub(crate) checkpoint: Option<u64>,
    /// The oldest parts that still wait for their commit.
    pub(crate) waiting: Vec<WaitingPart>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WaitingPart {
    pub(crate) id: CallId,
    pub(crate) member: Option<(WorkerId, ClientId)>,
    /// Whether its call's timeout has passed.
    pub(crate) is_overdue: bool,
}

/// The secret that the servers of one group share. Part of the advanced layer.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupKey(pub [u64; 4]);

impl GroupKey {
    fn tag<T: Sealable>(self, text: &RawValue) -> u128 {
        let mut hasher = blake3::Hasher::new_keyed(&bytemuck::cast(self.0));
        let hash = hasher.update(&[T::KIND]).update(text.get().as_bytes()).finalize();
        bytemuck::pod_read_unaligned(&hash.as_bytes()[..size_of::<u128>()])
    }
}

impl fmt::Debug for GroupKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupKey").finish_non_exhaustive()
    }
}

/// A kind of message from one server to another.
pub(crate) trait Sealable: Serialize + DeserializeOwned {
    /// Differs for each kind and is part of the seal, so that no message can be passed off as one of another kind.
    const KIND: u8;
}

impl Sealable for Receipt {
    const KIND: u8 = b'r';
}

impl Sealable for Report {
    const KIND: u8 = b'p';
}

impl Sealable for CheckpointMark {
    const KIND: u8 = b'c';
}

/// A message from one server to another, with its keyed BLAKE3 hash.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sealed {
    text: Arc<RawValue>,
    tag: u128,
}

impl Sealed {
    /// Without a key, the result is never [opened](Self::open).
    pub(crate) fn new<T: Sealable>(message: &T, key: Option<GroupKey>) -> Self {
        let text = to_raw_value(message).expect("plain data");
        Self { tag: key.map_or(0, |key| key.tag::<T>(&text)), text: text.into() }
    }

    /// The message, if it was sealed with `key` and is a `T`.
    pub(crate) fn open<T: Sealable>(&self, key: Option<GroupKey>) -> Option<T> {
        (key?.tag::<T>(&self.text) == self.tag).then(|| self.unchecked())?
    }

    /// The message, which anyone may have written.
    pub(crate) fn unchecked<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.text.get()).ok()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.text.get().len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Anything {}

    impl Sealable for Anything {
        const KIND: u8 = 0;
    }

    #[test]
    fn a_message_opens_only_unchanged_as_its_own_kind_and_with_its_key() {
        let key = Some(GroupKey([1; 4]));
        let mark =
            |server| CheckpointMark { server, position: Position::default(), common: Vec::new() };
        let sealed = Sealed::new(&mark(1), key);
        assert!(
            sealed.open::<CheckpointMark>(key).is_some()
                && sealed.unchecked::<Anything>().is_some()
        );
        assert!(sealed.open::<Anything>(key).is_none());
        assert!(sealed.open::<CheckpointMark>(Some(GroupKey([2; 4]))).is_none());
        let forged = Sealed { tag: sealed.tag, ..Sealed::new(&mark(2), None) };
        assert!([key, None].into_iter().all(|key| forged.open::<CheckpointMark>(key).is_none()));
    }
}
