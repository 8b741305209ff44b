//! Finds tables by name. On a server only the sequencer changes the catalog; validators read it from any thread.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::base::{Error, Result, TableName, seed};
use crate::protocol::{Request, Scan};
use crate::table::Table;

type ByName = HashMap<TableName, Arc<Table>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    live: Arc<RwLock<ByName>>,
    views: Arc<RwLock<HashMap<u64, ByName>>>,
}

impl Catalog {
    pub(crate) fn get(&self, name: &TableName) -> Result<Arc<Table>> {
        find(&self.live.read(), name)
    }

    /// The table that `scan` reads: the live table, or its frozen copy in a view.
    pub(crate) fn scanned(&self, scan: &Scan) -> Result<Arc<Table>> {
        let Some(view) = scan.view else { return self.get(&scan.table) };
        let ended = || Error::ForeignCursor { table: scan.table.clone() };
        find(self.views.read().get(&view).ok_or_else(ended)?, &scan.table)
    }

    /// A digest of the schema fields that decide how a router splits `request` among servers, or `None` if a table is
    /// unknown.
    pub(crate) fn schema(&self, request: &Request) -> Option<u64> {
        request.tables().try_fold(0, |digest, name| {
            let schema = &self.get(name).ok()?.schema;
            let sizes =
                [schema.layout.dense_len(), schema.record_len(), schema.home.unwrap_or(usize::MAX)];
            let facts = sizes.into_iter().map(|size| size as u64).chain([schema.name_seed()]);
            Some(facts.fold(digest, seed::derive))
        })
    }

    pub(crate) fn all(&self) -> Vec<Arc<Table>> {
        self.live.read().values().cloned().collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.live.read().len()
    }

    /// Adds a table, replacing any table of the same name.
    pub(crate) fn insert(&self, table: Arc<Table>) {
        self.live.write().insert(table.name.clone(), table);
    }

    pub(crate) fn remove(&self, name: &TableName) {
        self.live.write().remove(name);
    }

    pub(crate) fn open_view(&self, view: u64, tables: impl Iterator<Item = Arc<Table>>) {
        self.views.write().insert(view, tables.map(|table| (table.name.clone(), table)).collect());
    }

    pub(crate) fn close_view(&self, view: u64) {
        // The binding frees the tables only after the lock is released.
        let _tables = self.views.write().remove(&view);
    }
}

fn find(tables: &ByName, name: &TableName) -> Result<Arc<Table>> {
    tables.get(name).cloned().ok_or_else(|| Error::UnknownTable { table: name.clone() })
}
