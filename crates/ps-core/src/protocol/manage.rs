//! Defines the messages that drop, rename and alter tables, and that take and restore snapshots.

use crate::base::{PushId, Result, TableName, check_name};
use crate::optimizer::Optimizer;
use crate::table::{Alteration, RowInit};

/// A change to the set of tables or snapshots, or to a table's options.
///
/// The change applies immediately in every consistency mode, atomically and exactly once like a push. Requests in
/// progress for a changed table fail with [`Error::TableChanged`](crate::Error::TableChanged).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Manage {
    /// A member's sequence number for this request, from the same series as the member's pushes.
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
    /// Removes a table, and frees its memory. Snapshots keep their copies of the table.
    Drop(TableName),
    /// Renames a table from the first name to the second, which must be unused. Rows that are not stored keep their
    /// initial values.
    Rename(TableName, TableName),
    /// Changes a table's options, and keeps its weights.
    Alter(TableName, Alteration),
    /// Saves all tables with their optimizer state under this name, replacing any earlier snapshot of that name.
    Snapshot(String),
    /// Replaces all tables with the tables of this snapshot. The snapshot is kept.
    Restore(String),
    /// Removes a snapshot, and frees its memory.
    DropSnapshot(String),
}

impl TableAction {
    /// Refuses names and options that are invalid on any server. Part of the advanced layer.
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
