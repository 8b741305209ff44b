//! A client's calls that use a table as a key-value store: lookups, assignments, deletions and scans.

use std::sync::Arc;

use ps_core::{
    Edit, Page, Read, Request, Response, Result, Scan, TableName, Tensor, Version, Weights,
};

use super::{Client, Ticket};

const DIVERGED_PAGE_ROWS: usize = 1024;

impl Client {
    /// Like [`pull_rows`](Self::pull_rows), and also reports in [`Weights::found`] which rows are stored.
    pub fn lookup_rows(
        &self,
        table: impl Into<TableName>,
        keys: impl Into<Arc<[u64]>>,
    ) -> Result<Weights> {
        self.read(Read::lookup(table, keys))
    }

    /// Sets the values of a dense table or a buffer, and resets the table's optimizer state.
    pub fn assign(
        &self,
        table: impl Into<TableName>,
        values: impl Into<Tensor>,
    ) -> Result<Version> {
        self.edit(Edit::assign(table, values))
    }

    /// Sets one row for each of `keys`, which must be distinct, and resets the optimizer state of those rows.
    pub fn assign_rows(
        &self,
        table: impl Into<TableName>,
        keys: impl Into<Arc<[u64]>>,
        rows: impl Into<Tensor>,
    ) -> Result<Version> {
        self.edit(Edit::assign_rows(table, keys, rows))
    }

    /// Deletes rows and frees their memory. A deleted row reads as its initial value.
    pub fn delete_rows(
        &self,
        table: impl Into<TableName>,
        keys: impl Into<Arc<[u64]>>,
    ) -> Result<Version> {
        self.edit(Edit::delete_rows(table, keys))
    }

    /// Deletes every row of a row table, and resets the table's optimizer state.
    pub fn clear(&self, table: impl Into<TableName>) -> Result<Version> {
        self.edit(Edit::clear(table))
    }

    /// Iterates over the stored rows of a table, in pages of at most `page_rows`. Training continues between pages.
    ///
    /// A row that is stored throughout the scan appears exactly once. A restart of the server fails the scan, and so
    /// does an `alter` of `max_rows` or `admit_after` that moves the rows. The iterator ends after an error.
    pub fn scan<T: Into<TableName>>(
        &self,
        table: T,
        page_rows: usize,
    ) -> impl Iterator<Item = Result<Page>> + use<'_, T> {
        self.pages(Scan::new(table, None, page_rows))
    }

    /// The keys of the rows that have [diverged](Weights::diverged). Assign or delete them to repair the table.
    pub fn diverged_rows(&self, table: impl Into<TableName>) -> Result<Vec<u64>> {
        let pages = self.pages(Scan::new(table, None, DIVERGED_PAGE_ROWS).only_diverged());
        let mut keys = pages.map(|page| Ok(page?.keys)).collect::<Result<Vec<_>>>()?.concat();
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }

    pub(crate) fn pages(&self, first: Scan) -> impl Iterator<Item = Result<Page>> + use<'_> {
        let mut next = Some(first);
        let pages = std::iter::from_fn(move || {
            let mut scan = next.take()?;
            let page = self.page(scan.clone());
            scan.cursor = page.as_ref().ok().and_then(|page| page.next);
            next = scan.cursor.is_some().then_some(scan);
            Some(page)
        });
        pages.filter(|page| !page.as_ref().is_ok_and(|page| page.keys.is_empty()))
    }

    /// Fetches one page of a [scan](Self::scan).
    pub fn page(&self, scan: Scan) -> Result<Page> {
        self.start(Request::Scan(scan), answer_as!(Response::Page(page) => page)).wait()
    }

    /// Applies any [`Edit`], and returns the table's new version.
    pub fn edit(&self, edit: Edit) -> Result<Version> {
        self.start_edit(edit).wait()
    }

    /// Like [`edit`](Self::edit), but returns without waiting.
    pub fn start_edit(&self, edit: Edit) -> Ticket<Version> {
        self.start(Request::Edit(edit), answer_as!(Response::Version(version) => version))
    }
}
