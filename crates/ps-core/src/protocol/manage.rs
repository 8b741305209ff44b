//! The messages that drop, rename and alter tables, and that take and restore snapshots.

use crate::base::{PushId, Result, TableName, check_name};
use crate::optimizer::Optimizer;
use crate::table::{Alteration, RowInit};

/// A change of which tables there are, or of their options.
///
/// It applies at once in every mode, whole and once like a push. Requests for a table that it changes fail with
/// [`Error::TableChanged`](crate::Error::TableChanged) if they were already in progress.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Manage {
    /// A member's number for it, from the same series as its pushes.
    pub id: Option<PushId>,
    /// The change.
    pub action: TableAction,
}

impl From<TableAction> for Manage {
    fn from(action: TableAction) -> Self {
        Self { id: None, action }
    }
}

/// What a [`Manage`] does.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum TableAction {
    /// Removes a table, and frees its memory. Snapshots keep their copies of it.
    Drop(TableName),
    /// Gives the first table the second name, which must be free. Rows that are not stored read as before.
    Rename(TableName, TableName),
    /// Changes a table's options, and keeps its weights.
    Alter(TableName, Alteration),
    /// Keeps all tables with their optimizer state under this name, in place of any earlier snapshot of that name.
    Snapshot(String),
    /// Replaces all tables by those of this snapshot, which stays.
    Restore(String),
    /// Removes a snapshot, and frees its memory.
    DropSnapshot(String),
}

impl TableAction {
    /// Refuses names and options that no server would take. Part of the advanced layer.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Drop(table) => check_name(table.as_str()),
            Self::Rename(from, to) => check_name(from.as_str()).and(check_name(to.as_str())),
            Self::Alter(table, Alteration { optimizer, init, .. }) => {
                check_name(table.as_str())?;
                optimizer.as_ref().map_or(Ok(()), Optimizer::check)?;
                init.map_or(Ok(()), RowInit::check)
            }
            Self::Snapshot(name) | Self::Restore(name) | Self::DropSnapshot(name) => {
                check_name(name)
            }
        }
    }
}
