//! A read that has passed validation, with the memory for its answer.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Part;
use super::destination::Destination;
use crate::base::{Layout, MAX_KEYS, Result, Tensor, Version, Weights, at_most};
use crate::memory::{Memory, Reservation};
use crate::protocol::Read;
use crate::table::{KeysByShard, ShardSet, Table, TableCopy};
use crate::values::Rounded;

/// What a read is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Pull,
    /// Each row comes with its optimizer state.
    Loan,
    /// The model that a round makes, which all of the round's nodes may ask for.
    NextRound,
}

impl Purpose {
    /// Whether `read` takes the same tensor as the equal reads that are answered with it.
    pub(crate) fn shares(self, read: &Read) -> bool {
        self == Self::NextRound
            && read.keys.is_none()
            && !read.spare.as_ref().is_some_and(Tensor::is_foreign)
    }
}

/// A [`Read`] that has passed validation.
#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct ValidatedRead {
    pub(crate) table: Arc<Table>,
    pub(crate) kept: bool,
    pub(crate) at_least: Option<u64>,
    with_state: bool,
    rounded: bool,
    /// Whether equal reads of one [`ShardWork`](crate::advanced::ShardWork) get the same tensor.
    pub(crate) is_shared: bool,
    pub(crate) shards: ShardSet,
    /// Set by the sequencer when it gives the read its place in history.
    pub(crate) version: Option<Version>,
    /// A shared read has none until it is [given one](Self::allocate).
    destination: Option<Destination>,
    /// The memory of a shared read that is answered alone.
    room: Option<Reservation>,
}

impl ValidatedRead {
    /// The size of the answer, so that an oversized read can be refused before its memory is allocated.
    pub(crate) fn bytes(table: &Table, read: &Read, purpose: Purpose) -> u64 {
        let records = read.keys.as_ref().map_or(1, |keys| keys.len() as u64);
        let values = if table.is_rows() {
            records.saturating_mul(table.row_len(purpose == Purpose::Loan) as u64)
        } else {
            table.layout.dense_len() as u64
        };
        values.saturating_mul(table.dtype().size() as u64)
    }

    pub(crate) fn new(table: Arc<Table>, read: Read, purpose: Purpose) -> Result<Self> {
        let (with_state, is_shared) = (purpose == Purpose::Loan, purpose.shares(&read));
        if read.rounded && table.is_rows() {
            return Err(table.wrong_kind("read rounded"));
        }
        if with_state && (read.kept || !table.is_rows()) {
            return Err(table.wrong_kind("lent, but for its live rows"));
        }
        let (shards, destination) = match (&table.layout, read.keys) {
            (Layout::Dense { dtype, shape } | Layout::Buffer { dtype, shape }, None) => {
                let tensor = (!is_shared).then(|| Tensor::recycled(read.spare, *dtype, shape));
                (table.shards(), tensor.transpose()?.map(|tensor| by_shard(&table, tensor)))
            }
            (Layout::Rows { .. }, Some(keys)) => {
                let width = table.row_len(with_state);
                at_most("keys in a read", keys.len(), MAX_KEYS)?;
                let routes = KeysByShard::new(&keys, table.placement);
                let tensor = Tensor::recycled(read.spare, table.dtype(), &[keys.len(), width])?;
                let (shards, mut destination) =
                    (routes.shards(), Destination::rows(tensor, routes, width));
                destination
                    .found
                    .resize_with(if read.lookup { keys.len() } else { 0 }, AtomicBool::default);
                (shards, Some(destination))
            }
            (_, Some(_)) => return Err(table.wrong_kind("read by keys")),
            (_, None) => return Err(table.wrong_kind("read without keys")),
        };
        Ok(Self {
            table,
            kept: read.kept,
            at_least: read.at_least,
            with_state,
            rounded: read.rounded,
            is_shared,
            shards,
            version: None,
            destination,
            room: None,
        })
    }

    /// Whether both reads are shared, and have the same answer.
    pub(crate) fn shares_with(&self, other: &Self) -> bool {
        let key = |read: &Self| (read.is_shared, read.table.id, read.kept, read.rounded);
        self.is_shared && key(self) == key(other) && self.version == other.version
    }

    /// Reserves the memory for a shared read that has no round to share with. Returns whether there is room.
    pub(crate) fn reserve(&mut self, memory: &Arc<Memory>) -> bool {
        if self.is_shared {
            let bytes = self.table.layout.dense_len() * self.table.dtype().size();
            self.room = memory.reserve_request(bytes as u64).ok();
        }
        !self.is_shared || self.room.is_some()
    }

    /// Gives a shared read the memory for its answer.
    pub(crate) fn allocate(&mut self) {
        if let (None, Layout::Dense { dtype, shape } | Layout::Buffer { dtype, shape }) =
            (&self.destination, &self.table.layout)
        {
            self.destination = Some(by_shard(&self.table, Tensor::zeros(*dtype, shape)));
        }
    }

    /// The table to read.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Which copy of the table to read.
    pub fn copy(&self) -> TableCopy {
        if self.kept { TableCopy::Kept } else { TableCopy::Live }
    }

    /// The number of values in each row of the answer: the weights, and for a loan the optimizer state too.
    pub fn row_len(&self) -> usize {
        self.table.row_len(self.with_state)
    }

    /// The part of the answer that `shard` must fill, or `None` if the shard has no part or has claimed it already.
    pub fn claim(&self, shard: usize) -> Option<Part<'_>> {
        self.shards.contains(shard).then(|| self.destination.as_ref()?.claim(shard)).flatten()
    }

    pub(crate) fn release_memory(&mut self) {
        self.destination.iter_mut().for_each(Destination::release_memory);
    }

    pub(crate) fn into_weights(self) -> Weights {
        let (mut values, found) = self.destination.expect("an admitted read has memory").finish();
        if let Some(rounded) = self.rounded.then(|| Rounded::of(&values)).flatten() {
            values = rounded.to_tensor(Some(values)).expect("the answer has its memory");
        }
        Weights {
            version: self.version.expect("an admitted read has a version"),
            diverged: self.table.diverged() > 0,
            values,
            found,
        }
    }
}

fn by_shard(table: &Table, tensor: Tensor) -> Destination {
    Destination::ranges(tensor, (0..table.shard_count).map(|shard| table.range(shard)))
}
