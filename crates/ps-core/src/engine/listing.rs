//! A scan that has passed validation, with the place for its page.

use std::sync::{Arc, OnceLock};

use super::{RowIndex, Table};
use crate::limits::{MAX_KEYS, at_most};
use crate::{Cursor, Epoch, Error, Layout, Page, Result, Scan, Tensor, Version};

/// A page has room for this many rows even in a smaller table, which may grow before it is listed.
const LEAST_PAGE_ROWS: usize = 1024;

/// One page of a [`Scan`], which one shard fills.
///
/// A scan goes through each shard's slots from the top down. Removing a row moves the top one into
/// its slot, so a row that has not been listed can only move further down, and is never missed.
#[derive(Debug)]
pub struct Listing {
    pub(crate) table: Arc<Table>,
    cursor: Option<Cursor>,
    limit: usize,
    only_diverged: bool,
    filled: OnceLock<Filled>,
}

#[derive(Debug)]
struct Filled {
    /// The slots below this are still to be listed.
    rest: usize,
    keys: Vec<u64>,
    values: Vec<f32>,
}

impl Listing {
    pub(crate) fn new(table: Arc<Table>, scan: &Scan) -> Result<Self> {
        let Layout::Rows { .. } = table.layout else { return Err(table.wrong_kind("scanned")) };
        at_most("rows on a page", scan.limit, MAX_KEYS)?;
        if scan.limit == 0 {
            return Err(Error::invalid("a scan needs a limit of at least 1"));
        }
        let (limit, &Scan { cursor, only_diverged, .. }) = (page_rows(&table, scan.limit), scan);
        Ok(Self { table, cursor, limit, only_diverged, filled: OnceLock::new() })
    }

    /// The most bytes of a page of `table` with this `limit`.
    pub(crate) fn page_bytes(table: &Table, limit: usize) -> u64 {
        page_rows(table, limit) as u64 * (4 * table.record_len() as u64 + 16)
    }

    /// The shard that fills it. Slots and shards are numbered anew in each run of a server, so this fails
    /// unless the cursor is from `epoch`.
    pub(crate) fn shard(&self, epoch: Epoch) -> Result<usize> {
        match self.cursor {
            None => Ok(0),
            Some(cursor) if cursor.is_from(epoch.0) && cursor.shard < self.table.shard_count => {
                Ok(cursor.shard)
            }
            Some(_) => Err(Error::ForeignCursor { table: self.table.name.clone() }),
        }
    }

    /// The table to list.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The slots to list, in rising order, if the shard's rows are those of `index`.
    pub fn slots(&self, index: &RowIndex) -> Vec<usize> {
        let end = self.cursor.map_or(usize::MAX, |cursor| cursor.end).min(index.len());
        let wanted = (0..end).rev().filter(|&slot| !self.only_diverged || index.has_diverged(slot));
        let mut slots: Vec<_> = wanted.take(self.limit).collect();
        slots.reverse();
        slots
    }

    /// Answers with `values`, the rows in those [`slots`](Self::slots).
    pub fn fill(&self, index: &RowIndex, slots: &[usize], values: Vec<f32>) {
        let filled = Filled {
            rest: if slots.len() == self.limit { slots[0] } else { 0 },
            keys: slots.iter().map(|&slot| index.key(slot)).collect(),
            values,
        };
        self.filled.set(filled).expect("one shard fills a page, once");
    }

    pub(crate) fn into_page(self, version: Version) -> Page {
        let Filled { rest, keys, values } = self.filled.into_inner().expect("the shard has run");
        let (shard, Epoch(epoch)) = (
            self.cursor.map_or(0, |cursor| cursor.shard),
            version.epoch().expect("the server issued it"),
        );
        let next = match rest {
            0 => (shard + 1 < self.table.shard_count)
                .then(|| Cursor::new(epoch, shard + 1, usize::MAX)),
            end => Some(Cursor::new(epoch, shard, end)),
        };
        let values = Tensor::from(values)
            .reshape([keys.len(), self.table.record_len()])
            .expect("a row for each key");
        Page { keys, values, version, next }
    }
}

fn page_rows(table: &Table, limit: usize) -> usize {
    limit.min(LEAST_PAGE_ROWS.max(table.rows() as usize))
}
