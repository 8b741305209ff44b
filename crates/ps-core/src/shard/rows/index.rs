//! Gives each key a slot: a dense number under which its record is stored.

use super::RowStorage;
use super::expiry::ExpiryQueue;
use super::slot_map::SlotMap;
use crate::memory::{Block, Slabs};
use crate::table::{Column, RowCounts, Sink, Table, TableCopy};
use crate::validate::ValidatedScan;

/// The keys of one shard's rows of a table, and their ages if rows expire. Slots count from 0 without gaps, so that a
/// backend can keep each row's data in an array.
#[derive(Debug)]
pub struct RowIndex {
    slots: SlotMap,
    keys: Slabs,
    expiry_queue: Option<ExpiryQueue>,
    /// For each slot, whether its row has diverged: a step left some weights unchanged to keep them finite. Slots past
    /// the end have not diverged.
    diverged: Vec<bool>,
    diverged_count: u64,
}

impl RowIndex {
    /// An empty index for one copy of `table`. `seed` varies the hashing.
    pub fn new(table: &Table, copy: TableCopy, seed: u64) -> Self {
        let expiry = table.options().expire_after.filter(|_| copy == TableCopy::Live);
        Self {
            slots: SlotMap::new(seed),
            keys: Slabs::of_words(),
            expiry_queue: expiry.map(ExpiryQueue::new),
            diverged: Vec::new(),
            diverged_count: 0,
        }
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The numbers of stored and diverged rows, for [`Table::count_rows`].
    pub fn counts(&self) -> RowCounts {
        RowCounts { stored: self.len() as u64, diverged: self.diverged_count }
    }

    /// Whether the row in `slot` has diverged since its values were last set.
    pub fn has_diverged(&self, slot: usize) -> bool {
        self.diverged.get(slot) == Some(&true)
    }

    /// Marks or unmarks the row in `slot` as diverged.
    pub fn set_diverged(&mut self, slot: usize, has_diverged: bool) {
        if self.has_diverged(slot) == has_diverged {
            return;
        }
        self.diverged.resize(self.diverged.len().max(slot + 1), false);
        self.diverged[slot] = has_diverged;
        self.diverged_count =
            if has_diverged { self.diverged_count + 1 } else { self.diverged_count - 1 };
        if self.diverged_count == 0 {
            self.diverged = Vec::new();
        }
    }

    /// The key in `slot`.
    #[inline]
    pub fn key(&self, slot: usize) -> u64 {
        self.keys.word(slot)
    }

    /// The slot of `key`.
    #[inline]
    pub fn find(&self, key: u64) -> Option<usize> {
        self.slots.get(key)
    }

    /// The slot of each of `keys`. Look-ups are prefetched, so that their cache misses overlap.
    pub fn find_all(
        &self,
        keys: impl Iterator<Item = u64> + Clone,
    ) -> impl Iterator<Item = Option<usize>> {
        const AHEAD: usize = 32;
        let mut coming = keys.clone();
        coming.by_ref().take(AHEAD).for_each(|key| self.slots.prefetch(key));
        keys.map(move |key| {
            coming.next().inspect(|&key| self.slots.prefetch(key));
            self.find(key)
        })
    }

    /// Records that `version` writes `key`. Returns the key's slot, and whether the key is new. A new key takes the
    /// next slot of `storage`.
    pub fn write<'a>(
        &mut self,
        table: &Table,
        key: u64,
        version: u64,
        storage: &mut impl RowStorage<'a>,
    ) -> (usize, bool) {
        let known = self.find(key);
        let slot = known.unwrap_or(self.len());
        if known.is_none() {
            self.slots.insert(key, slot);
            self.keys.push()[0] = key;
            storage.push(table);
        }
        self.touch(slot, version);
        (slot, known.is_none())
    }

    /// Removes the key in `slot`, and gives its slot to the last key.
    pub(super) fn swap_remove(&mut self, slot: usize) {
        let last = self.len() - 1;
        self.set_diverged(slot, self.has_diverged(last));
        self.set_diverged(last, false);
        self.slots.insert(self.key(last), slot);
        self.slots.remove(self.key(slot));
        self.keys.swap_remove(slot);
        if let Some(expiry_queue) = &mut self.expiry_queue {
            expiry_queue.swap_remove(slot);
        }
    }

    /// A slot whose row has expired at `version`, if there is one.
    pub(super) fn expired(&mut self, version: u64) -> Option<usize> {
        self.expiry_queue.as_mut()?.expired(version)
    }

    /// Fills one page of `scan`. `read` returns the weights of the rows in the slots that it is given.
    pub fn list<E>(
        &self,
        scan: &ValidatedScan,
        read: impl FnOnce(&[usize]) -> Result<Vec<f32>, E>,
    ) -> Result<(), E> {
        let slots = scan.slots(self.len(), |slot| self.has_diverged(slot));
        read(&slots).map(|values| {
            scan.fill(&slots, slots.iter().map(|&slot| self.key(slot)).collect(), values)
        })
    }

    /// Gives `sink` every column but the records.
    pub fn save(&mut self, table: &Table, copy: TableCopy, sink: &mut dyn Sink) {
        let written = self
            .expiry_queue
            .as_mut()
            .map(|expiry_queue| (Column::Written, &mut expiry_queue.versions));
        for (column, slabs) in [(Column::Keys, &mut self.keys)].into_iter().chain(written) {
            for block in slabs.lend(sink.budget()) {
                sink.put(table, copy, column, block);
            }
        }
        if self.diverged_count > 0 {
            let fill = |out: &mut [u8]| {
                out.iter_mut().zip(&self.diverged).for_each(|(out, &mark)| *out = mark.into())
            };
            sink.put(table, copy, Column::Diverged, Block::filled(sink.budget(), self.len(), fill));
        }
    }

    #[inline]
    pub(crate) fn touch(&mut self, slot: usize, version: u64) {
        if let Some(expiry_queue) = &mut self.expiry_queue {
            expiry_queue.touch(slot, version);
        }
    }
}
