//! A scan that has passed validation, with the storage for its page.

use std::sync::{Arc, OnceLock};

use bytemuck::{cast_slice, cast_slice_mut, pod_collect_to_vec};

use crate::base::{Epoch, Error, MAX_KEYS, Result, Tensor, Version, at_most};
use crate::protocol::{Cursor, Page, Scan};
use crate::table::{Column, Table, TableCopy};

/// A page has room for this many rows even if the table has fewer, since it may grow before the scan runs.
const LEAST_PAGE_ROWS: usize = 1024;
/// A page of a view holds at most this many bytes of records, but always has room for one record.
const VIEW_PAGE_BYTES: usize = 2 << 20;

/// One page of a [`Scan`], which one shard fills.
///
/// A scan goes through each shard's rows in an order of their hashes, which nothing changes while the server runs. So it
/// meets no row twice, and misses none that stays. A view's rows do not move, and are scanned from the last slot down.
#[derive(Debug)]
pub struct ValidatedScan {
    pub(crate) table: Arc<Table>,
    cursor: Option<Cursor>,
    pub(crate) limit: usize,
    pub(crate) only_diverged: bool,
    /// The view that is scanned, in which case `table` is a frozen copy.
    pub(crate) view: Option<u64>,
    /// The number of values in each row of the page.
    row_len: usize,
    /// The run of the server that has admitted the scan.
    run: Epoch,
    filled: OnceLock<Filled>,
}

#[derive(Debug)]
struct Filled {
    /// The `end` and the `stripe_bits` of the next cursor, if this shard has more rows.
    rest: Option<(usize, u32)>,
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
        Ok(Self {
            table,
            cursor,
            limit,
            only_diverged,
            view,
            row_len,
            run: Epoch::default(),
            filled: OnceLock::new(),
        })
    }

    /// An upper bound on the size of a page of `table` with this `limit`.
    pub(crate) fn page_bytes(table: &Table, limit: usize) -> u64 {
        let row_bytes = table.row_len(table.frozen.is_some()) * table.dtype().size();
        page_rows(table, limit) as u64 * (row_bytes as u64 + 16)
    }

    /// The shard that fills the page. Slots and shards are numbered anew in each run of a server, so this fails unless
    /// the cursor is from `run`.
    pub(crate) fn admit(&mut self, run: Epoch) -> Result<usize> {
        self.run = run;
        self.shard()
    }

    fn shard(&self) -> Result<usize> {
        match self.cursor {
            None => Ok(self.table.shards().iter().next().unwrap_or(0)),
            Some(cursor)
                if cursor.is_from(self.issuer()) && cursor.shard < self.table.shard_count =>
            {
                let own = self.table.shards().iter().find(|&shard| shard >= cursor.shard);
                own.ok_or_else(|| Error::ForeignCursor { table: self.table.name.clone() })
            }
            Some(_) => Err(Error::ForeignCursor { table: self.table.name.clone() }),
        }
    }

    /// The table to scan.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The position at which this page of a live table starts, and the scan's stripe bits, unless it is a shard's first page.
    pub(crate) fn start(&self) -> Option<(u64, u32)> {
        let cursor = self.cursor.filter(|cursor| cursor.stripe_bits > 0)?;
        Some((!(cursor.end as u64), cursor.stripe_bits))
    }

    /// Fills the page of a live table. `next` is the [start](Self::start) of the next page on this shard.
    pub(crate) fn fill(&self, next: Option<(u64, u32)>, keys: Vec<u64>, values: Vec<f32>) {
        let rest = next.map(|(position, bits)| (!position as usize, bits));
        self.filled
            .set(Filled { rest, keys, values: values.into() })
            .expect("one shard fills a page, once");
    }

    fn end(&self) -> usize {
        self.cursor.map_or(usize::MAX, |cursor| cursor.end)
    }

    /// What stamps a cursor. An `alter` that moves rows between shards ends a scan, as a restart does.
    fn issuer(&self) -> u64 {
        self.run.0 ^ u64::from(32 - self.table.placement.bits)
    }

    /// Fills the page from a frozen table. A tile's key is its index in the whole tensor.
    pub(crate) fn fill_from_view(&self, shard: usize) -> Result<()> {
        let (table, columns) = (&self.table, self.table.columns(shard));
        let end = self.end().min(columns.len());
        let (slots, record_bytes) =
            (end.saturating_sub(self.limit)..end, table.record_bytes(TableCopy::Live));
        let records = columns.read::<u8>(TableCopy::Live, Column::Records, &slots, record_bytes)?;
        let mut values = Tensor::zeros(table.dtype(), &[slots.len() * self.row_len]);
        let rows = values.as_mut_bytes().chunks_mut(self.row_len * table.dtype().size());
        for (row, record) in rows.zip(records.chunks(record_bytes)) {
            if table.row_format.is_narrow() {
                table
                    .row_format
                    .read(cast_slice(&pod_collect_to_vec::<_, u32>(record)), cast_slice_mut(row));
            } else {
                row.copy_from_slice(&record[..row.len()]);
            }
        }
        let keys = columns.read::<u64>(TableCopy::Live, Column::Keys, &slots, 1)?.into_iter();
        let first_tile = table.own_tiles().start;
        let filled = Filled {
            rest: (slots.start > 0).then_some((slots.start, 0)),
            keys: keys.map(|key| first_tile + key).collect(),
            values,
        };
        self.filled.set(filled).expect("one shard fills a page, once");
        Ok(())
    }

    pub(crate) fn into_page(self, version: Version) -> Page {
        let (shard, issuer) = (self.shard().expect("it has been admitted"), self.issuer());
        let Filled { rest, keys, values } = self.filled.into_inner().expect("the shard has run");
        let later_shard = self.table.shards().iter().find(|&next| next > shard);
        let next = match rest {
            None => later_shard.map(|next| Cursor::new(issuer, next, usize::MAX)),
            Some((end, bits)) => Some(Cursor::new(issuer, shard, end).striped(bits)),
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
