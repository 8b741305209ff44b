//! Keeps a table within its `max_rows`, by giving each partition a quota and evicting its lowest scores.
//!
//! Time is a clock that advances with the rows that are pushed to the table. Under LRU, a row's score is the time of its
//! last use. Under LFU, it is that time plus the logarithm of the row's decayed count of uses then. Since all counts decay
//! at the same rate, scores stay comparable without ever being updated.

use std::ops::Range;

use super::directory::Directory;
use super::ranking::Ranking;
use crate::table::{Eviction, Table, share};

/// A half-life is `1 << HALF_LIFE_BITS` ticks of the clock.
const HALF_LIFE_BITS: u32 = 28;
/// A half-life passes while this many times `max_rows` rows are pushed, as in Einziger et al. 2017.
const TURNOVERS: u128 = 10;
/// A count stops at 2 to this power, which bounds how long a row that was hot can stay.
const MOST_DOUBLINGS: i64 = 8;

/// How far writing `rows` rows advances the clock of `table`. A single flood of keys ages the others only so much.
pub(crate) fn ticks(table: &Table, rows: usize) -> u64 {
    let Some(max_rows) = table.schema.own_max_rows() else { return 0 };
    let ticks = ((rows as u128) << HALF_LIFE_BITS) / (TURNOVERS * u128::from(max_rows.max(1)));
    ticks.clamp(1, 1 << (HALF_LIFE_BITS - 2)) as u64
}

#[derive(Debug)]
pub(super) struct Quotas {
    pub(super) ranking: Ranking,
    policy: Eviction,
    /// For each partition, how many more rows it may hold.
    room: Vec<i64>,
    /// The shard's partitions.
    own: Range<usize>,
}

impl Quotas {
    pub(super) fn new(table: &Table, shard: usize) -> Option<Self> {
        let (max_rows, partitions) = (table.schema.own_max_rows()?, 1 << table.placement.bits);
        let quota =
            |partition| i64::try_from(share(max_rows, partition, partitions)).unwrap_or(i64::MAX);
        Some(Self {
            ranking: Ranking::new(partitions),
            policy: table.options().evict.unwrap_or_default(),
            room: (0..partitions).map(quota).collect(),
            own: table.placement.partitions(shard),
        })
    }

    pub(super) fn push(&mut self, score: u64, key: u64) {
        self.room[self.ranking.partition_of(key)] -= 1;
        self.ranking.push(score, key);
    }

    #[inline]
    pub(super) fn touch(&mut self, slot: usize, now: u64) {
        let score = &mut self.ranking.scores.get_mut::<u64>(slot)[0];
        let raised = match self.policy {
            Eviction::Lru => now,
            Eviction::Lfu => now.saturating_add(one_more(score.wrapping_sub(now).cast_signed())),
        };
        *score = raised.max(*score);
    }

    pub(super) fn swap_remove(&mut self, slot: usize, key: u64) {
        self.room[self.ranking.partition_of(key)] += 1;
        self.ranking.scores.swap_remove(slot);
    }

    /// The slot of a row to evict, if a partition is over its quota. The caller must remove that row.
    pub(super) fn take_surplus(&mut self, rows: &Directory) -> Option<usize> {
        let partition = self.own.clone().find(|&partition| self.room[partition] < 0)?;
        Some(self.ranking.take_any(partition, rows))
    }

    pub(super) fn maintain(&mut self, changed: usize, rows: &Directory) {
        let each = rows.len() / self.own.len().max(1);
        let is_nearly_full =
            self.room[self.own.clone()].iter().any(|&room| room.unsigned_abs() <= each as u64 / 8);
        self.ranking.maintain(changed, is_nearly_full, rows);
    }
}

/// `log2(1 + count)`, given `log2(count)`, both in ticks.
///
/// The bits of a float are a piecewise linear logarithm of its value (Mitchell 1962). With those, every platform computes
/// the same result.
#[inline]
fn one_more(log_count: i64) -> u64 {
    const SHIFT: u32 = f64::MANTISSA_DIGITS - 1 - HALF_LIFE_BITS;
    let (one, most) = (1.0_f64.to_bits(), MOST_DOUBLINGS << HALF_LIFE_BITS);
    let count = f64::from_bits(one.wrapping_add_signed(log_count.clamp(-4 * most, most) << SHIFT));
    (((count + 1.0).to_bits() - one) >> SHIFT).min(most as u64)
}
