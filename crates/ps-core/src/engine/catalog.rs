//! Finds tables by name. Only the sequencer adds to it; validators read it from any thread.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::Table;
use crate::{Error, Result, TableName};

#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog(Arc<RwLock<HashMap<TableName, Arc<Table>>>>);

impl Catalog {
    pub(crate) fn get(&self, name: &TableName) -> Result<Arc<Table>> {
        self.0.read().get(name).cloned().ok_or_else(|| Error::UnknownTable { table: name.clone() })
    }

    pub(crate) fn len(&self) -> usize {
        self.0.read().len()
    }

    pub(crate) fn insert(&self, table: Arc<Table>) {
        self.0.write().insert(table.name.clone(), table);
    }
}
