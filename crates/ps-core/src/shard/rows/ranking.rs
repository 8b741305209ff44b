//! Finds the rows with the lowest scores, at almost no cost to a push that only raises scores.
//!
//! A row's rank is its score and then its key, so the lowest row depends on nothing but the rows themselves. That is why
//! any number of shards, and a restarted server, remove the same rows.
//!
//! Only the lowest eighth or so of the rows are queued, and a queued rank may be out of date until it comes up. When the
//! queues run low, a sweep over the scores queues the next eighth, a part with each push.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::directory::Directory;
use crate::base::seed;
use crate::memory::Slabs;
use crate::table::{FEW_ROWS, leading_bits};

pub(super) type Rank = (u64, u64);

const HIGHEST: Rank = (u64::MAX, u64::MAX);
/// A sweep estimates its bound from this many rows.
const SAMPLES: usize = 256;
/// A sweep looks at this many rows for each row that a push writes or removes.
const SWEPT_A_ROW: usize = 64;

#[derive(Debug)]
pub(super) struct Ranking {
    /// For each slot. A score never falls while its row stays.
    pub(super) scores: Slabs,
    /// For each partition. There are as many as a power of two.
    queues: Vec<BinaryHeap<Reverse<Rank>>>,
    /// Every row below this rank is queued, under its rank or an earlier one.
    covered: Rank,
    /// The sweep under way: what `covered` becomes, and how many slots from the lowest on are still to be looked at.
    sweep: Option<(Rank, usize)>,
}

impl Ranking {
    pub(super) fn new(partitions: usize) -> Self {
        Self {
            scores: Slabs::of_words(),
            queues: vec![BinaryHeap::new(); partitions],
            covered: (0, 0),
            sweep: None,
        }
    }

    pub(super) fn partition_of(&self, key: u64) -> usize {
        leading_bits(key, self.queues.len().ilog2())
    }

    /// Adds the next slot.
    pub(super) fn push(&mut self, score: u64, key: u64) {
        self.scores.push()[0] = score;
        self.offer((score, key));
    }

    /// Sets the score of a stored row, which may fall.
    pub(super) fn replace(&mut self, slot: usize, score: u64, key: u64) {
        self.scores.get_mut(slot)[0] = score;
        self.offer((score, key));
    }

    /// Call this after the directory has swapped the slots.
    pub(super) fn swap(&mut self, first: usize, second: usize, rows: &Directory) {
        self.scores.swap_words(first, second);
        // A row that the sweep has not seen may have moved behind it.
        if let Some((_, left)) = self.sweep
            && (first < left) != (second < left)
        {
            self.look_at(first.max(second), rows);
        }
    }

    /// The slot of the lowest row of `partition`, if its rank is below `bound`. The caller must remove that row.
    pub(super) fn take_lowest(
        &mut self,
        partition: usize,
        bound: Rank,
        rows: &Directory,
    ) -> Option<usize> {
        loop {
            while let Some(&Reverse(queued @ (_, key))) = self.queues[partition].peek()
                && queued < bound.min(self.covered)
            {
                self.queues[partition].pop();
                self.queues[partition]
                    .peek()
                    .inspect(|Reverse((_, next))| rows.slots.prefetch(*next));
                let Some(slot) = rows.slots.get(key) else { continue };
                match (self.scores.word(slot), key) {
                    rank if rank == queued => return Some(slot),
                    rank => self.offer(rank),
                }
            }
            if self.covered >= bound {
                return None;
            }
            self.start_sweep(rows);
            self.advance_sweep(usize::MAX, rows);
        }
    }

    /// The slot of the lowest row of `partition`, which must have one. The caller must remove that row.
    pub(super) fn take_any(&mut self, partition: usize, rows: &Directory) -> usize {
        self.take_lowest(partition, HIGHEST, rows).expect("the partition has a row")
    }

    /// Keeps the queues filled and bounded, with work in proportion to the `changed` rows of a push.
    pub(super) fn maintain(&mut self, changed: usize, will_be_asked: bool, rows: &Directory) {
        let queued: usize = self.queues.iter().map(BinaryHeap::len).sum();
        if queued > rows.len() / 3 + 2 * FEW_ROWS {
            self.queues.fill(BinaryHeap::new());
            (self.covered, self.sweep) = ((0, 0), None);
        } else if will_be_asked && queued < rows.len() / 16 && self.covered < HIGHEST {
            self.start_sweep(rows);
        }
        self.advance_sweep(FEW_ROWS + SWEPT_A_ROW * changed, rows);
    }

    fn offer(&mut self, rank @ (_, key): Rank) {
        if rank < self.sweep.map_or(self.covered, |(bound, _)| bound) {
            let partition = self.partition_of(key);
            self.queues[partition].push(Reverse(rank));
        }
    }

    fn start_sweep(&mut self, rows: &Directory) {
        if self.sweep.is_some() {
            return;
        }
        let draws = 0..if rows.len() > FEW_ROWS { SAMPLES as u64 } else { 0 };
        let slots = draws.map(|draw| seed::derive(self.covered.1, draw) as usize % rows.len());
        let mut ranks: Vec<_> =
            slots.map(|slot| (self.scores.word(slot), rows.key(slot))).collect();
        ranks.retain(|&rank| rank > self.covered);
        ranks.sort_unstable();
        self.sweep = Some((ranks.get(SAMPLES / 8).copied().unwrap_or(HIGHEST), rows.len()));
    }

    /// A sweep goes down from the highest slot. A removal moves the highest row down, so the sweep cannot miss it.
    fn advance_sweep(&mut self, slots: usize, rows: &Directory) {
        let Some((bound, left)) = self.sweep else { return };
        let end = left.min(rows.len());
        let start = end.saturating_sub(slots);
        for slot in start..end {
            if self.scores.word(slot) <= bound.0 {
                self.look_at(slot, rows);
            }
        }
        (self.covered, self.sweep) =
            if start == 0 { (bound, None) } else { (self.covered, Some((bound, start))) };
    }

    fn look_at(&mut self, slot: usize, rows: &Directory) {
        let rank = (self.scores.word(slot), rows.key(slot));
        if rank >= self.covered {
            self.offer(rank);
        }
    }
}
