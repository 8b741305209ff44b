//! A scan that has passed validation, with the place for its page.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::{RowIndex, Table};
use crate::limits::{MAX_KEYS, at_most};
use crate::{Cursor, Error, Layout, Page, Result, Scan, Tensor, Version};

/// One page of a [`Scan`], which one shard fills.
///
/// A scan goes through each shard's slots from the top down. Removing a row moves the top one into
/// its slot, so a row that has not been listed can only move further down, and is never missed.
#[derive(Debug)]
pub struct Listing {
    pub(crate) table: Arc<Table>,
    pub(crate) cursor: Cursor,
    limit: usize,
    filled: OnceLock<Filled>,
}

#[derive(Debug)]
struct Filled {
    first_slot: usize,
    keys: Vec<u64>,
    values: Vec<f32>,
}

impl Listing {
    pub(crate) fn new(table: Arc<Table>, scan: &Scan) -> Result<Self> {
        let Layout::Rows { .. } = table.layout else { return Err(table.wrong_kind("scanned")) };
        at_most("rows on a page", scan.limit, MAX_KEYS)?;
        let cursor = scan.cursor.unwrap_or(Cursor::start_of(0));
        if scan.limit == 0 || cursor.shard >= table.shard_count {
            return Err(Error::invalid(
                "a scan needs a limit of at least 1, and a cursor from this server",
            ));
        }
        Ok(Self { table, cursor, limit: scan.limit, filled: OnceLock::new() })
    }

    /// The most bytes of its page.
    pub(crate) fn bytes(&self) -> u64 {
        self.limit as u64 * (4 * self.table.record_len() as u64 + 8)
    }

    /// The table to list.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The slots to list, if the shard's rows are those of `index`.
    pub fn slots(&self, index: &RowIndex) -> Range<usize> {
        let end = self.cursor.end.min(index.len());
        end.saturating_sub(self.limit)..end
    }

    /// Answers with `values`, the rows in those [slots](Self::slots).
    pub fn fill(&self, index: &RowIndex, values: Vec<f32>) {
        let slots = self.slots(index);
        let filled = Filled {
            first_slot: slots.start,
            keys: slots.map(|slot| index.key(slot)).collect(),
            values,
        };
        self.filled.set(filled).expect("one shard fills a page, once");
    }

    pub(crate) fn into_page(self, version: Version) -> Page {
        let Filled { first_slot, keys, values } =
            self.filled.into_inner().expect("the shard has run");
        let shard = self.cursor.shard;
        let next = match first_slot {
            0 => (shard + 1 < self.table.shard_count).then(|| Cursor::start_of(shard + 1)),
            end => Some(Cursor { shard, end }),
        };
        let values = Tensor::from(values)
            .reshape([keys.len(), self.table.record_len()])
            .expect("a row for each key");
        Page { keys, values, version, next }
    }
}
