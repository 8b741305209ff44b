//! Tracks the version that last wrote each row, so that expired rows are found without a scan.

use foldhash::HashMap;

use super::ranking::Ranking;
use crate::table::Table;

#[derive(Debug)]
pub(super) struct Expiry {
    /// A row's score is the version that last wrote it.
    pub(super) ranking: Ranking,
    /// By how many rows each version's count has changed since the last report.
    ages: HashMap<u64, i64>,
}

impl Expiry {
    pub(super) fn new() -> Self {
        Self { ranking: Ranking::new(1), ages: HashMap::default() }
    }

    pub(super) fn push(&mut self, version: u64, key: u64) {
        self.ranking.push(version, key);
        self.count(version, 1);
    }

    pub(super) fn replace(&mut self, slot: usize, version: u64, key: u64) {
        self.count(self.ranking.scores.word(slot), -1);
        self.ranking.replace(slot, version, key);
        self.count(version, 1);
    }

    /// After an `alter`, a row may count as written at a version that is still to come.
    pub(super) fn touch(&mut self, slot: usize, version: u64) {
        let before = self.ranking.scores.word(slot);
        if before < version {
            self.ranking.scores.get_mut(slot)[0] = version;
            self.count(before, -1);
            self.count(version, 1);
        }
    }

    pub(super) fn swap_remove(&mut self, slot: usize) {
        self.count(self.ranking.scores.word(slot), -1);
        self.ranking.scores.swap_remove(slot);
    }

    /// Tells the table about the rows' ages, from which the sequencer sees what an early expiry would free.
    pub(super) fn report(&mut self, table: &Table) {
        table.count_ages(std::mem::take(&mut self.ages).into_iter());
    }

    fn count(&mut self, version: u64, change: i64) {
        *self.ages.entry(version).or_default() += change;
    }
}
