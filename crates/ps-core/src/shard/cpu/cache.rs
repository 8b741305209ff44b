//! Divides a shard's share of the memory for rows among its tables, on a server with a disk tier.

use std::mem;
use std::sync::Arc;

use super::rows::Rows;
use crate::base::Result;
use crate::memory::Memory;

#[derive(Debug)]
pub(super) struct CacheShare {
    memory: Arc<Memory>,
    shard: usize,
    shards: u64,
    reported_bytes: u64,
}

impl CacheShare {
    pub(super) fn new(memory: Arc<Memory>, shard: usize, shards: usize) -> Self {
        Self { memory, shard, shards: shards as u64, reported_bytes: 0 }
    }

    /// Moves rows to disk, or back, until `tables` fit the share. The largest tables give way first, so that a small table
    /// stays in memory whole.
    pub(super) fn balance<'a>(&mut self, tables: impl Iterator<Item = &'a mut Rows>) -> Result<()> {
        let Some(space) = self.memory.spill_space() else { return Ok(()) };
        let mut tables: Vec<_> = tables.collect();
        tables.sort_by_key(|rows| rows.bytes()[0]);
        let (mut room, mut taken, mut is_stuck) =
            (self.memory.cache_room() / self.shards, 0, false);
        for (left, rows) in (1..=tables.len() as u64).rev().zip(tables) {
            is_stuck |= !rows.fit(room / left, space)?;
            let [_, bytes] = rows.bytes();
            (room, taken) = (room.saturating_sub(bytes), taken + bytes);
        }
        self.memory.count_cache(
            self.shard,
            taken,
            mem::replace(&mut self.reported_bytes, taken),
            is_stuck,
        );
        Ok(())
    }
}
