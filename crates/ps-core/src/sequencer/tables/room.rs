//! Finds the memory for a change: from what is free, from views, from rows that expire early, or on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Tables;
use crate::base::{Error, Result, at_most};
use crate::memory::Reservation;
use crate::protocol::TableAction;
use crate::sequencer::state::Room;
use crate::shard::{TableMutation, TableStep};
use crate::table::{Table, TableCopy, TableId};
use crate::validate::EditOp;

impl Tables {
    /// Reserves memory for tables. Training has priority over exports, so views give up their reservations if needed.
    pub(crate) fn reserve(&mut self, bytes: u64) -> Result<Reservation> {
        self.memory.reserve_tables(bytes).or_else(|_| {
            self.views.give_up_room();
            self.memory.reserve_tables(bytes)
        })
    }

    /// Like `reserve`, but for copies of tables, which no request's footprint has counted.
    pub(super) fn reserve_copies(&mut self, bytes: u64) -> Result<Reservation> {
        self.memory.reserve_copies(bytes).or_else(|_| {
            self.views.give_up_room();
            self.memory.reserve_copies(bytes)
        })
    }

    pub(crate) fn room_for_table(&mut self, table: &Table, kept_bytes: u64) -> Result<Reservation> {
        at_most("tables", self.live.len() + 1, self.limit)?;
        self.reserve(table.fixed_bytes() + kept_bytes)
    }

    pub(crate) fn room_for_edit(
        &mut self,
        table: &Table,
        operation: &EditOp,
    ) -> Result<Reservation> {
        let new_rows = if table.is_rows() { operation.rows_written() } else { 0 };
        self.reserve(table.most_new_bytes(new_rows as u64))
    }

    /// The memory by which new kept copies of `tables` exceed their old ones.
    pub(crate) fn room_to_keep(&mut self, tables: &[Arc<Table>]) -> Result<Reservation> {
        let values = |table: &Arc<Table>| table.tiered_bytes(table.rows(), TableCopy::Kept);
        self.memory.check_values(tables.iter().map(values).sum())?;
        let before: u64 = tables.iter().map(|table| self.history(table).kept_bytes).sum();
        self.reserve_copies(
            tables.iter().map(|table| table.copy_bytes()).sum::<u64>().saturating_sub(before),
        )
    }

    /// Fails unless this server could carry out `action` now.
    pub(crate) fn room_for_action(&mut self, action: &TableAction) -> Result<Reservation> {
        match action {
            TableAction::Alter(name, alteration) => {
                let old = self.catalog.get(name)?;
                let new = old.successor(old.schema.altered(*alteration)?);
                self.room_to_convert(&old, &new).map(|(room, _)| room)
            }
            TableAction::Snapshot(name) => self.room_for_snapshot(name).map(|(room, ..)| room),
            TableAction::Restore(name) => self.room_to_restore(name),
            TableAction::Drop(_) | TableAction::Rename(..) | TableAction::DropSnapshot(_) => {
                Ok(Reservation::default())
            }
        }
    }

    /// Whether a frozen copy of `bytes` should go to disk.
    pub(super) fn freezes_to_disk(&self, bytes: u64) -> bool {
        // Recovery reads the snapshots' descriptions before the server has its disk.
        self.memory.is_better_on_disk(bytes)
            && self.memory.spill_space().is_none_or(|space| space.check_room(bytes).is_ok())
    }

    /// Like `reserve`, for a push. If memory is full and there is no disk, the rows that are nearest to expiring make room.
    ///
    /// The shards may be behind. That errs on the safe side, since each push that they have yet to apply is counted as if
    /// all its rows were new.
    pub(crate) fn make_room(&mut self, bytes: u64) -> Result<Room> {
        let (refusal, mut missing) = match self.reserve(bytes) {
            Ok(reservation) => return Ok(Room { reservation, early_expiries: Vec::new() }),
            Err(refusal @ Error::OutOfMemory { needed, used, limit })
                if !self.memory.has_disk_tier() =>
            {
                (refusal, (needed + used).saturating_sub(limit))
            }
            Err(refusal) => return Err(refusal),
        };
        let mut groups = Vec::new();
        for table in self.all() {
            let Some(lifetime) = table.options().expire_after else { continue };
            for (written, rows) in table.oldest_rows(missing.div_ceil(table.row_bytes())) {
                let share_of_life =
                    self.history(table).version.saturating_sub(written) as f64 / lifetime as f64;
                groups.push((share_of_life, table, written, rows * table.row_bytes()));
            }
        }
        groups.sort_by(|first, second| second.0.total_cmp(&first.0));
        let mut through = BTreeMap::new();
        for (_, table, written, bytes) in groups {
            through.insert(table.id, (table.clone(), written));
            missing = missing.saturating_sub(bytes);
            if missing == 0 {
                let early_expiries = through.into_values().collect();
                return Ok(Room { reservation: self.memory.count_growth(bytes), early_expiries });
            }
        }
        Err(refusal)
    }

    /// Admits the early expiries of a step's `rooms`: as a part of `steps`, or else as edits, which it returns.
    pub(crate) fn expire_early<'a>(
        &mut self,
        rooms: impl Iterator<Item = &'a Room>,
        steps: &mut BTreeMap<TableId, TableStep>,
    ) -> Vec<TableMutation> {
        let mut edits = Vec::new();
        for (table, through) in rooms.flat_map(|room| &room.early_expiries) {
            if self.check_current(table).is_err() {
                continue;
            }
            match steps.get_mut(&table.id) {
                Some(step) => step.expire_through = step.expire_through.max(*through),
                None => {
                    edits.push(self.edit(table.clone(), EditOp::Expire { through: *through }).0)
                }
            }
        }
        edits
    }
}
