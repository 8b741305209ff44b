//! The messages that treat a table as a store: setting, deleting and listing its values.

use std::sync::Arc;

use super::Gradients;
use crate::base::{MAX_SERVERS, MAX_SHARDS, PushId, TableName, Tensor, Version};

/// A change to one table that bypasses its optimizer.
///
/// It applies at once in every mode, whole and once like a push, and raises the table's version.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Edit {
    /// A member's number for it, from the same series as its pushes.
    pub id: Option<PushId>,
    /// The table.
    pub table: TableName,
    /// The change.
    pub kind: EditKind,
}

/// What an [`Edit`] does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EditKind {
    /// Sets a whole tensor, or rows with distinct keys. Their optimizer state starts afresh.
    Assign(Gradients),
    /// Sets a whole tensor, or rows with distinct keys, and keeps their optimizer state.
    Overwrite {
        /// The new weights.
        values: Gradients,
        /// If this is set, the edit is refused as too stale unless the table is still at this version.
        expected: Option<Version>,
    },
    /// Sets optimizer state, and keeps the weights. Part of the advanced layer.
    SetState {
        /// Distinct keys of rows, or numbers of a tensor's tiles.
        keys: Arc<[u64]>,
        /// The state of each, one moment after another, padded to the size of a whole tile's.
        states: Tensor,
        /// How many steps the table's state is from.
        steps: u64,
    },
    /// Forgets these rows, where they are stored.
    Delete(Arc<[u64]>),
    /// Forgets every row. The optimizer starts afresh.
    Clear,
}

impl Edit {
    /// Sets a dense table or a buffer.
    pub fn assign(table: impl Into<TableName>, values: impl Into<Tensor>) -> Self {
        Self {
            id: None,
            table: table.into(),
            kind: EditKind::Assign(Gradients::Dense(values.into())),
        }
    }

    /// Sets one row for each of `keys`.
    pub fn assign_rows(
        table: impl Into<TableName>,
        keys: impl Into<Arc<[u64]>>,
        rows: impl Into<Tensor>,
    ) -> Self {
        Self { id: None, table: table.into(), kind: EditKind::Assign(Gradients::rows(keys, rows)) }
    }

    /// An edit of any kind.
    pub fn new(table: impl Into<TableName>, kind: EditKind) -> Self {
        Self { id: None, table: table.into(), kind }
    }

    /// Forgets every row.
    pub fn clear(table: impl Into<TableName>) -> Self {
        Self { id: None, table: table.into(), kind: EditKind::Clear }
    }

    /// Forgets rows.
    pub fn delete_rows(table: impl Into<TableName>, keys: impl Into<Arc<[u64]>>) -> Self {
        Self { id: None, table: table.into(), kind: EditKind::Delete(keys.into()) }
    }
}

/// Asks for one page of a row table's stored rows.
///
/// A row that is stored from the first page to the last is on at least one of them, and on exactly
/// one unless rows are deleted or expire meanwhile.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scan {
    /// The table.
    pub table: TableName,
    /// Where the previous page ended, or `None` for the first.
    pub cursor: Option<Cursor>,
    /// The most rows on the page.
    pub limit: usize,
    /// Whether to list only the rows that have [diverged](crate::Weights::diverged).
    pub only_diverged: bool,
    /// Lists the table as an [open view](crate::Request::OpenView) has it. A tensor's rows are then its tiles,
    /// under their numbers. Part of the advanced layer.
    pub view: Option<u64>,
    /// In a view, has each row followed by its optimizer state. Part of the advanced layer.
    pub with_state: bool,
}

impl Scan {
    /// Asks for at most `limit` rows from `cursor` on, or from the start.
    pub fn new(table: impl Into<TableName>, cursor: Option<Cursor>, limit: usize) -> Self {
        Self {
            table: table.into(),
            cursor,
            limit,
            only_diverged: false,
            view: None,
            with_state: false,
        }
    }

    /// Lists only the rows that have diverged.
    #[must_use]
    pub fn only_diverged(self) -> Self {
        Self { only_diverged: true, ..self }
    }
}

/// A place in a scan. Only the run of the server that gave it understands it, and any other refuses it with
/// [`Error::ForeignCursor`](crate::Error::ForeignCursor).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// The low [`STAMP_BITS`] of that run's epoch, or of the group if no row of the server has been listed yet.
    stamp: u64,
    pub(crate) shard: usize,
    /// The shard's slots from here up have been listed.
    pub(crate) end: usize,
}

/// The other bits of a word number the shards of all servers.
const STAMP_BITS: u32 = u64::BITS - (MAX_SERVERS * MAX_SHARDS).ilog2();

impl Cursor {
    /// As two numbers, to carry it over a wire. Part of the advanced layer.
    pub fn to_words(self) -> [u64; 2] {
        [(self.shard as u64) << STAMP_BITS | self.stamp, self.end as u64]
    }

    /// The reverse of [`to_words`](Self::to_words). Part of the advanced layer.
    pub fn from_words([high, end]: [u64; 2]) -> Self {
        Self::new(high, (high >> STAMP_BITS) as usize, end as usize)
    }

    /// A place that `issuer`, which is an epoch or a group, gives out.
    pub(crate) fn new(issuer: u64, shard: usize, end: usize) -> Self {
        Self { stamp: issuer & ((1 << STAMP_BITS) - 1), shard, end }
    }

    pub(crate) fn is_from(self, issuer: u64) -> bool {
        self == Self::new(issuer, self.shard, self.end)
    }

    /// The same place, or the start, as a router gives it out for the server with this index in `group`.
    pub(crate) fn on_server(group: u64, server: usize, cursor: Option<Self>) -> Self {
        let cursor = cursor.unwrap_or(Self::new(group, 0, usize::MAX));
        Self { shard: server * MAX_SHARDS + cursor.shard, ..cursor }
    }

    /// The reverse of [`on_server`](Self::on_server).
    pub(crate) fn split_server(self, group: u64) -> (usize, Option<Self>) {
        let own = Self { shard: self.shard % MAX_SHARDS, ..self };
        (self.shard / MAX_SHARDS, Some(own).filter(|&own| own != Self::on_server(group, 0, None)))
    }
}

/// Some rows of one version, in no particular order. Any page may be short or empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// Their keys.
    pub keys: Vec<u64>,
    /// Their values, as `[keys, width]`.
    pub values: Tensor,
    /// The table's version.
    pub version: Version,
    /// Where to go on, unless this is the last page.
    pub next: Option<Cursor>,
}

impl Page {
    /// From its fields. Part of the advanced layer.
    pub fn new(keys: Vec<u64>, values: Tensor, version: Version, next: Option<Cursor>) -> Self {
        Self { keys, values, version, next }
    }
}
