//! Reads one consistent version of tables over many calls, while training continues.

use ps_core::{Error, Page, Request, Response, Result, Scan, TableName, TableStats, Tensor};

use crate::client::{Client, answer_as};

/// A version of some tables that the server preserves until this is dropped.
pub(super) struct ReadView<'a> {
    client: &'a Client,
    number: u64,
    pub(super) tables: Vec<TableStats>,
}

impl<'a> ReadView<'a> {
    /// Opens a view of `tables`, or of all tables.
    pub(super) fn open(client: &'a Client, tables: Option<Vec<TableName>>) -> Result<Self> {
        let number = getrandom::u64().map_err(Error::system("draw a name for a view"))?;
        let mut this = Self { client, number, tables: Vec::new() };
        let request = Request::OpenView { view: number, tables };
        this.tables =
            client.start(request, answer_as!(Response::Stats(stats) => stats.tables)).wait()?;
        Ok(this)
    }

    /// Scans a table: each row exactly once, or each tile of a dense table with the tile's number as its key.
    pub(super) fn pages(
        &self,
        table: &TableName,
        with_state: bool,
    ) -> impl Iterator<Item = Result<Page>> {
        let mut scan = Scan::new(table, None, ps_core::limits::MAX_KEYS);
        (scan.view, scan.with_state) = (Some(self.number), with_state);
        self.client.pages(scan)
    }

    /// Fills `whole` with the values of a dense table or a buffer.
    pub(super) fn read_tensor(&self, table: &TableName, whole: &mut Tensor) -> Result<()> {
        for page in self.pages(table, false) {
            let Page { keys, values, .. } = page?;
            let tile_bytes = values.as_bytes().len() / keys.len();
            for (&number, tile) in keys.iter().zip(values.as_bytes().chunks(tile_bytes)) {
                let target = whole
                    .as_mut_bytes()
                    .chunks_mut(tile_bytes)
                    .nth(number as usize)
                    .ok_or_else(mismatch)?;
                target.copy_from_slice(&tile[..target.len()]);
            }
        }
        Ok(())
    }
}

impl Drop for ReadView<'_> {
    fn drop(&mut self) {
        drop(self.client.start(Request::CloseView(self.number), |_| Some(())));
    }
}

pub(super) fn mismatch() -> Error {
    Error::unknown("the server's pages do not fit their table")
}
