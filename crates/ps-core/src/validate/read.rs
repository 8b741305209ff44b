//! A read that has passed validation, with the memory for its answer.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Part;
use super::destination::Destination;
use crate::base::{Layout, MAX_KEYS, Result, Tensor, Version, Weights, at_most};
use crate::protocol::Read;
use crate::table::{KeysByShard, ShardSet, Table, TableCopy};

/// A [`Read`] that has passed validation.
#[derive(Debug)]
pub struct ValidatedRead {
    pub(crate) table: Arc<Table>,
    pub(crate) kept: bool,
    pub(crate) at_least: Option<u64>,
    with_state: bool,
    pub(crate) shards: ShardSet,
    /// Set by the sequencer when it gives the read its place in history.
    pub(crate) version: Option<Version>,
    destination: Destination,
}

impl ValidatedRead {
    /// The size of the answer, so that an oversized read can be refused before its memory is allocated.
    pub(crate) fn bytes(table: &Table, read: &Read, with_state: bool) -> u64 {
        let records = read.keys.as_ref().map_or(1, |keys| keys.len() as u64);
        let values = if table.is_rows() {
            records.saturating_mul(table.row_len(with_state) as u64)
        } else {
            table.layout.dense_len() as u64
        };
        values.saturating_mul(table.dtype().size() as u64)
    }

    pub(crate) fn new(table: Arc<Table>, read: Read, with_state: bool) -> Result<Self> {
        if with_state && (read.kept || !table.is_rows()) {
            return Err(table.wrong_kind("lent, but for its live rows"));
        }
        let (shards, destination) = match (&table.layout, read.keys) {
            (Layout::Dense { dtype, shape } | Layout::Buffer { dtype, shape }, None) => {
                let ranges = (0..table.shard_count).map(|shard| table.range(shard));
                let tensor = Tensor::recycled(read.spare, *dtype, shape)?;
                (table.shards(), Destination::ranges(tensor, ranges))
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
                (shards, destination)
            }
            (_, Some(_)) => return Err(table.wrong_kind("read by keys")),
            (_, None) => return Err(table.wrong_kind("read without keys")),
        };
        Ok(Self {
            table,
            kept: read.kept,
            at_least: read.at_least,
            with_state,
            shards,
            version: None,
            destination,
        })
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
        self.shards.contains(shard).then(|| self.destination.claim(shard)).flatten()
    }

    pub(crate) fn release_memory(&mut self) {
        self.destination.release_memory();
    }

    pub(crate) fn into_weights(self) -> Weights {
        let (values, found) = self.destination.finish();
        Weights {
            version: self.version.expect("an admitted read has a version"),
            diverged: self.table.diverged() > 0,
            values,
            found,
        }
    }
}
