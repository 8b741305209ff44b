//! Knows, on the host, where on the device each record of a table is.

use ps_core::advanced::RowIndex;

use super::records::Place;

/// Records never move on the device. The place of one that is removed goes to the next new one.
#[derive(Debug)]
pub(crate) struct Directory {
    pub(crate) index: RowIndex,
    /// For each slot of the index.
    pub(crate) places: Vec<Place>,
    free: Vec<Place>,
}

impl Directory {
    pub(crate) fn new(index: RowIndex) -> Self {
        Self { index, places: Vec::new(), free: Vec::new() }
    }

    pub(crate) fn find(&self, key: u64) -> Option<Place> {
        self.index.find(key).map(|slot| self.places[slot])
    }

    /// The place of a row that `version` writes, and whether it is new. `grow` gives more places,
    /// and is told how many there are.
    pub(crate) fn write<I>(
        &mut self,
        key: u64,
        version: u64,
        grow: impl FnOnce(usize) -> I,
    ) -> (Place, bool)
    where
        I: DoubleEndedIterator<Item = Place>,
    {
        let (slot, is_new) = self.index.write(key, version);
        if is_new {
            if self.free.is_empty() {
                self.free.extend(grow(self.places.len()).rev());
            }
            self.places.push(self.free.pop().expect("just grown"));
        }
        (self.places[slot], is_new)
    }

    pub(crate) fn set_diverged(&mut self, key: u64, has_diverged: bool) {
        if let Some(slot) = self.index.find(key) {
            self.index.set_diverged(slot, has_diverged);
        }
    }

    pub(crate) fn forget_free_places(&mut self) {
        self.free = Vec::new();
    }

    pub(crate) fn remove(&mut self, slot: usize) {
        self.index.swap_remove(slot);
        self.free.push(self.places.swap_remove(slot));
    }
}
