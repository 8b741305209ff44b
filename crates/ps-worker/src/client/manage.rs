//! A client's calls that drop, rename and alter tables, and that take and restore snapshots.

use ps_core::{Alteration, Request, Response, Result, TableAction, TableName};

use super::Client;

impl Client {
    /// Removes a table, and frees its memory. Snapshots keep their copies of it.
    pub fn drop(&self, table: impl Into<TableName>) -> Result<()> {
        self.manage(TableAction::Drop(table.into()))
    }

    /// Gives a table a name that is free.
    pub fn rename(&self, from: impl Into<TableName>, to: impl Into<TableName>) -> Result<()> {
        self.manage(TableAction::Rename(from.into(), to.into()))
    }

    /// Changes a table's options, and keeps its weights.
    pub fn alter(&self, table: impl Into<TableName>, alteration: Alteration) -> Result<()> {
        self.manage(TableAction::Alter(table.into(), alteration))
    }

    /// Keeps all tables with their optimizer state, at one moment, in place of any snapshot of this name.
    pub fn snapshot(&self, name: impl Into<String>) -> Result<()> {
        self.manage(TableAction::Snapshot(name.into()))
    }

    /// Goes back to exactly the tables of a snapshot, which stays. Gradients of earlier weights are then refused
    /// with [`Error::TableChanged`](ps_core::Error::TableChanged).
    pub fn restore(&self, name: impl Into<String>) -> Result<()> {
        self.manage(TableAction::Restore(name.into()))
    }

    /// The names of the snapshots, in their order.
    pub fn snapshots(&self) -> Result<Vec<String>> {
        Ok(self.stats()?.snapshots.into_iter().map(|snapshot| snapshot.name).collect())
    }

    /// Removes a snapshot, and frees its memory.
    pub fn drop_snapshot(&self, name: impl Into<String>) -> Result<()> {
        self.manage(TableAction::DropSnapshot(name.into()))
    }

    /// Takes one action of any kind.
    pub fn manage(&self, action: TableAction) -> Result<()> {
        self.start(Request::Manage(action.clone().into()), answer_as!(Response::Version(_) => ()))
            .wait()?;
        match (&self.feedback, action) {
            (Some(feedback), TableAction::Drop(table) | TableAction::Rename(table, _)) => {
                feedback.forget(Some(&table))
            }
            (Some(feedback), TableAction::Restore(_)) => feedback.forget(None),
            _ => {}
        }
        Ok(())
    }
}
