//! A scan that has passed validation, with the storage for its page.

use std::sync::{Arc, OnceLock};

use crate::base::{Epoch, Error, MAX_KEYS, Result, Tensor, Version, at_most};
use crate::protocol::{Cursor, Page, Scan};
use crate::table::{Column, Table, TableCopy};

/// A page has room for this many rows even if the table has fewer, since it may grow before the scan runs.
const LEAST_PAGE_ROWS: usize = 1024;
/// A page of a view holds at most this many bytes of records, but always has room for one record.
const VIEW_PAGE_BYTES: usize = 2 << 20;

/// One page of a [`Scan`], which one shard fills.
///
/// A scan goes through each shard's slots from the highest down. Removing a row moves the highest row into its slot, so
/// a row that has not been scanned yet can only move further down, and is never missed.
#[derive(Debug)]
pub struct ValidatedScan {
    pub(crate) table: Arc<Table>,
    cursor: Option<Cursor>,
    limit: usize,
    only_diverged: bool,
    /// The view that is scanned, in which case `table` is a frozen copy.
    pub(crate) view: Option<u64>,
    /// The number of values in each row of the page.
    row_len: usize,
    filled: OnceLock<Filled>,
}

#[derive(Debug)]
struct Filled {
    /// The slots below this index are still to be scanned.
    rest: usize,
    keys: Vec<u64>,
    values: Tensor,
}

impl ValidatedScan {
    pub(crate) fn new(table: Arc<Table>, scan: &Scan) -> Result<Self> {
        if scan.view.is_none() && (scan.with_state || !table.is_rows()) {
            return Err(table.wrong_kind("listed by rows"));
        }
        at_most("rows on a page", scan.limit, MAX_KEYS)?;
        if scan.limit == 0 {
            return Err(Error::invalid("a scan needs a limit of at least 1"));
        }
        let (limit, &Scan { cursor, only_diverged, view, with_state, .. }) =
            (page_rows(&table, scan.limit), scan);
        let row_len = table.row_len(with_state);
        Ok(Self { table, cursor, limit, only_diverged, view, row_len, filled: OnceLock::new() })
    }

    /// An upper bound on the size of a page of `table` with this `limit`.
    pub(crate) fn page_bytes(table: &Table, limit: usize) -> u64 {
        let copy = if table.frozen.is_some() { TableCopy::Live } else { TableCopy::Kept };
        page_rows(table, limit) as u64 * (table.record_bytes(copy) as u64 + 16)
    }

    /// The shard that fills the page. Slots and shards are numbered anew in each run of a server, so this fails unless
    /// the cursor is from `epoch`.
    pub(crate) fn shard(&self, epoch: Epoch) -> Result<usize> {
        match self.cursor {
            None => Ok(self.table.shards().iter().next().unwrap_or(0)),
            Some(cursor) if cursor.is_from(epoch.0) && cursor.shard < self.table.shard_count => {
                Ok(cursor.shard)
            }
            Some(_) => Err(Error::ForeignCursor { table: self.table.name.clone() }),
        }
    }

    /// The table to scan.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The slots on this page, in rising order, for a shard that has `rows` slots.
    pub(crate) fn slots(&self, rows: usize, has_diverged: impl Fn(usize) -> bool) -> Vec<usize> {
        let end = self.cursor.map_or(usize::MAX, |cursor| cursor.end).min(rows);
        let wanted = (0..end).rev().filter(|&slot| !self.only_diverged || has_diverged(slot));
        let mut slots: Vec<_> = wanted.take(self.limit).collect();
        slots.reverse();
        slots
    }

    /// Fills the page with the `keys` and `values` of the rows that [`slots`](Self::slots) chose.
    pub(crate) fn fill(&self, slots: &[usize], keys: Vec<u64>, values: Vec<f32>) {
        let rest = if slots.len() == self.limit { slots[0] } else { 0 };
        self.filled
            .set(Filled { rest, keys, values: values.into() })
            .expect("one shard fills a page, once");
    }

    /// Fills the page from a frozen table. A tile's key is its index in the whole tensor.
    pub(crate) fn fill_from_view(&self, shard: usize) {
        let (table, columns) = (&self.table, self.table.columns(shard));
        let end = self.cursor.map_or(usize::MAX, |cursor| cursor.end).min(columns.len());
        let (slots, record_bytes) =
            (end.saturating_sub(self.limit)..end, table.record_bytes(TableCopy::Live));
        let records = columns.read::<u8>(TableCopy::Live, Column::Records, &slots, record_bytes);
        let mut values = Tensor::zeros(table.dtype(), &[slots.len() * self.row_len]);
        let rows = values.as_mut_bytes().chunks_mut(self.row_len * table.dtype().size());
        for (row, record) in rows.zip(records.chunks(record_bytes)) {
            row.copy_from_slice(&record[..row.len()]);
        }
        let keys = columns.read::<u64>(TableCopy::Live, Column::Keys, &slots, 1).into_iter();
        let first_tile = table.own_tiles().start;
        let filled =
            Filled { rest: slots.start, keys: keys.map(|key| first_tile + key).collect(), values };
        self.filled.set(filled).expect("one shard fills a page, once");
    }

    pub(crate) fn into_page(self, version: Version) -> Page {
        let epoch = version.epoch().expect("the server issued it");
        let (shard, Epoch(epoch)) = (self.shard(epoch).expect("it has been admitted"), epoch);
        let Filled { rest, keys, values } = self.filled.into_inner().expect("the shard has run");
        let later_shard = self.table.shards().iter().find(|&next| next > shard);
        let next = match rest {
            0 => later_shard.map(|next| Cursor::new(epoch, next, usize::MAX)),
            end => Some(Cursor::new(epoch, shard, end)),
        };
        let values = values.reshape([keys.len(), self.row_len]).expect("a row for each key");
        Page { keys, values, version, next }
    }
}

fn page_rows(table: &Table, limit: usize) -> usize {
    if table.frozen.is_some() {
        return limit.min((VIEW_PAGE_BYTES / table.record_bytes(TableCopy::Live)).max(1));
    }
    limit.min(LEAST_PAGE_ROWS.max(table.rows() as usize))
}
