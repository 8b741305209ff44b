//! Finds the memory for a change: from what is free, from views, from rows that expire early, or on disk.

use std::collections::BTreeMap;

use super::Tables;
use crate::base::{Error, Result};
use crate::memory::Reservation;
use crate::sequencer::state::Room;
use crate::shard::{TableMutation, TableStep};
use crate::table::TableId;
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
