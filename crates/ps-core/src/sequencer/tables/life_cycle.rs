//! Admits the actions on whole tables, and implements dropping, renaming and altering.

use std::sync::Arc;

use super::{Entry, Tables, stamp};
use crate::base::{Error, Result, Step, TableName};
use crate::format::Saved;
use crate::memory::Reservation;
use crate::protocol::TableAction;
use crate::shard::{Conversion, Replacement, TableMutation};
use crate::table::{Alteration, Table, TableCopy, TableSchema};

/// The shards' work for an action, and a memory reservation for the rows that it adds until the shards count them.
pub(super) type Plan = (Vec<Replacement>, Reservation);

impl Tables {
    /// Admits `action` at the global `step`.
    pub(crate) fn manage(
        &mut self,
        action: TableAction,
        step: Step,
    ) -> Result<(TableMutation, Reservation)> {
        let (replacements, reservation) = match &action {
            TableAction::Drop(name) => {
                (vec![self.remove(self.catalog.get(name)?)], Reservation::default())
            }
            TableAction::Rename(from, to) => self.rename(from, to).map(|()| Plan::default())?,
            TableAction::Alter(name, alteration) => self.alter(name, *alteration)?,
            TableAction::Snapshot(name) => {
                (self.take_snapshot(name, step)?, Reservation::default())
            }
            TableAction::Restore(name) => self.restore(name)?,
            TableAction::DropSnapshot(name) => (self.drop_snapshot(name)?, Reservation::default()),
        };
        Ok((TableMutation::Manage(action, replacements), reservation))
    }

    fn remove(&mut self, table: Arc<Table>) -> Replacement {
        self.catalog.remove(&table.name);
        let entry = self.live.remove(&table.id).expect("a live table");
        self.memory.count_tables(0, entry.own_bytes());
        Replacement::Remove(table)
    }

    fn rename(&mut self, from: &TableName, to: &TableName) -> Result<()> {
        let old = self.catalog.get(from)?;
        if self.catalog.get(to).is_ok() {
            return Err(Error::invalid(format!(
                "table {from:?} cannot be renamed to {to:?}, which exists; drop that first"
            )));
        }
        let origin = old.schema.origin.as_ref().unwrap_or(from);
        let origin = (origin != to).then(|| origin.clone());
        let schema = TableSchema { name: to.clone(), origin, ..old.schema.clone() };
        self.supersede(old.relabelled(schema));
        self.catalog.remove(from);
        Ok(())
    }

    fn alter(&mut self, name: &TableName, alteration: Alteration) -> Result<Plan> {
        let old = self.catalog.get(name)?;
        let schema = old.schema.altered(alteration)?;
        if schema == old.schema {
            return Ok(Plan::default());
        }
        let (before, after) =
            old.optimizer.zip(schema.optimizer).expect("a buffer has no option to change");
        let sources = after.moments_from(&before);
        if schema.options == old.schema.options
            && sources.iter().copied().eq((0..before.moments().len()).map(Some))
        {
            self.supersede(old.relabelled(schema));
            return Ok(Plan::default());
        }
        let new = old.successor(schema);
        let (room, waits_on_disk) = self.room_to_convert(&old, &new)?;
        new.inherit_rows(remaining_rows(&old, &new));
        let new = self.supersede(new);
        let history = self.history_mut(&new);
        if !sources.is_empty() && sources.iter().all(Option::is_none) {
            history.steps = 0;
        }
        history.saved = Saved::default();
        let conversion = Conversion::new(old, new, stamp(history), waits_on_disk);
        Ok((vec![Replacement::Convert(conversion.into())], room))
    }

    /// The memory for converting `old` to `new`, and whether its rows wait on disk meanwhile.
    pub(super) fn room_to_convert(
        &mut self,
        old: &Table,
        new: &Table,
    ) -> Result<(Reservation, bool)> {
        self.capabilities.check(new)?;
        let (rows, waiting) =
            (remaining_rows(old, new), old.tiered_bytes(old.rows(), TableCopy::Live));
        // Rows that wait on disk take their room there until the last has been converted.
        let waits_on_disk = self.memory.is_better_on_disk(waiting);
        self.memory.check_values(
            new.tiered_bytes(rows, TableCopy::Live) + if waits_on_disk { waiting } else { 0 },
        )?;
        let room =
            self.reserve_copies(new.live_bytes(rows).saturating_sub(old.live_bytes(old.rows())))?;
        Ok((room, waits_on_disk))
    }

    /// Replaces the live table of the same id with `table`, and advances its version.
    fn supersede(&mut self, table: Table) -> Arc<Table> {
        let (mut history, table) = (self.history(&table).clone(), Arc::new(table));
        history.version += 1;
        self.insert(Entry { table: table.clone(), history });
        table
    }
}

fn remaining_rows(old: &Table, new: &Table) -> u64 {
    old.rows().min(new.schema.own_max_rows().unwrap_or(u64::MAX))
}
