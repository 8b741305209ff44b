//! Defines the messages that treat a table as a key-value store: setting, deleting and scanning its values.

use std::sync::Arc;

use super::Gradients;
use crate::base::{MAX_SERVERS, MAX_SHARDS, PushId, TableName, Tensor, Version};

/// A change to one table that bypasses its optimizer.
///
/// An edit applies immediately in every consistency mode, atomically and exactly once like a push, and raises the
/// table's version.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Edit {
    /// A member's sequence number for this edit, from the same series as the member's pushes.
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
    /// Sets a whole tensor, or rows with distinct keys, and resets their optimizer state.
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
        /// The optimizer state for each key, one moment after another, padded to the state size of a whole tile.
        states: Tensor,
        /// The optimizer's step count that goes with this state.
        steps: u64,
    },
    /// Deletes these rows. Keys that are not stored are ignored.
    Delete(Arc<[u64]>),
    /// Deletes every row, and resets the optimizer.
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

    /// Deletes every row.
    pub fn clear(table: impl Into<TableName>) -> Self {
        Self { id: None, table: table.into(), kind: EditKind::Clear }
    }

    /// Deletes the rows of `keys`.
    pub fn delete_rows(table: impl Into<TableName>, keys: impl Into<Arc<[u64]>>) -> Self {
        Self { id: None, table: table.into(), kind: EditKind::Delete(keys.into()) }
    }
}

/// Asks for one page of a row table's stored rows.
///
/// A row that stays stored throughout the scan appears on exactly one page.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scan {
    /// The table.
    pub table: TableName,
    /// Where the previous page ended, or `None` for the first page.
    pub cursor: Option<Cursor>,
    /// The most rows on the page.
    pub limit: usize,
    /// Whether to return only the rows that have [diverged](crate::Weights::diverged).
    pub only_diverged: bool,
    /// Scans the table's frozen copy in this [open view](crate::Request::OpenView). A tensor is then returned as rows
    /// too: one for each tile, keyed by the tile's number. Part of the advanced layer.
    pub view: Option<u64>,
    /// In a view, whether each row is followed by its optimizer state. Part of the advanced layer.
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

    /// Returns only the rows that have diverged.
    #[must_use]
    pub fn only_diverged(self) -> Self {
        Self { only_diverged: true, ..self }
    }
}

/// A position in a scan. A cursor is valid only in the server run that issued it. Any other run refuses the cursor with
/// [`Error::ForeignCursor`](crate::Error::ForeignCursor).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// The low [`STAMP_BITS`] of the issuing run's epoch, or of the group's number if the scan of this server has not
    /// begun.
    stamp: u64,
    pub(crate) shard: usize,
    /// Falls from `usize::MAX` as the shard's rows are scanned.
    pub(crate) end: usize,
    /// Fixes the order of a shard's live rows. It is 0 before the shard's first page, and in a view.
    pub(crate) stripe_bits: u32,
}

/// The width of a cursor's stamp. The remaining bits of the word hold `stripe_bits`, and number the shards of all servers.
const STAMP_BITS: u32 = SHARD_SHIFT - 5;
const SHARD_SHIFT: u32 = u64::BITS - (MAX_SERVERS * MAX_SHARDS).ilog2();

impl Cursor {
    /// Encodes the cursor as two numbers, for sending over a network. Part of the advanced layer.
    pub fn to_words(self) -> [u64; 2] {
        let order = (self.shard as u64) << SHARD_SHIFT | u64::from(self.stripe_bits) << STAMP_BITS;
        [order | self.stamp, self.end as u64]
    }

    /// The reverse of [`to_words`](Self::to_words). Part of the advanced layer.
    pub fn from_words([high, end]: [u64; 2]) -> Self {
        Self::new(high, (high >> SHARD_SHIFT) as usize, end as usize)
            .striped((high >> STAMP_BITS) as u32 % 32)
    }

    /// A cursor stamped with `issuer`, which is an epoch or a group's number.
    pub(crate) fn new(issuer: u64, shard: usize, end: usize) -> Self {
        Self { stamp: issuer & ((1 << STAMP_BITS) - 1), shard, end, stripe_bits: 0 }
    }

    pub(crate) fn striped(self, stripe_bits: u32) -> Self {
        Self { stripe_bits, ..self }
    }

    pub(crate) fn is_from(self, issuer: u64) -> bool {
        self.stamp == Self::new(issuer, 0, 0).stamp
    }

    /// Converts the `cursor` of the server with index `server` into a router's cursor for `group`. `None` stands for
    /// the start of that server's rows.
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

/// One page of a scan: rows of one table version, in no particular order. Any page may be short or empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The rows' keys.
    pub keys: Vec<u64>,
    /// The rows' values, as `[keys, width]`.
    pub values: Tensor,
    /// The table's version.
    pub version: Version,
    /// The cursor of the next page, or `None` if this is the last page.
    pub next: Option<Cursor>,
}

impl Page {
    /// Creates a page from its fields. Part of the advanced layer.
    pub fn new(keys: Vec<u64>, values: Tensor, version: Version, next: Option<Cursor>) -> Self {
        Self { keys, values, version, next }
    }
}
