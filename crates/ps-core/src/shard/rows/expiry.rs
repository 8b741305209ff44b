//! Orders a shard's rows by their last write, so that expired rows are found without a scan.

use crate::memory::Slabs;

const NONE: u32 = u32::MAX;

/// A doubly linked list through the slots, oldest first.
#[derive(Debug)]
pub(super) struct ExpiryQueue {
    lifetime: u64,
    links: Vec<Link>,
    /// The version that last wrote each slot.
    pub(super) versions: Slabs,
    oldest: u32,
    newest: u32,
    /// Whether the list is in order of age. Loading breaks the order, since rows arrive in any order.
    is_sorted: bool,
}

#[derive(Clone, Copy, Debug)]
struct Link {
    older: u32,
    newer: u32,
}

impl ExpiryQueue {
    pub(super) fn new(lifetime: u64) -> Self {
        Self {
            lifetime,
            links: Vec::new(),
            versions: Slabs::of_words(),
            oldest: NONE,
            newest: NONE,
            is_sorted: true,
        }
    }

    /// Marks `slot` as the most recently written. It must be an existing slot, or the next new slot.
    pub(super) fn touch(&mut self, slot: usize, version: u64) {
        self.is_sorted &=
            self.newest == NONE || self.versions.word(self.newest as usize) <= version;
        if slot < self.links.len() {
            self.unlink(slot);
        } else {
            if self.links.len() == self.links.capacity() {
                self.links.reserve_exact(1 + self.links.len() / 8);
            }
            self.links.push(Link { older: NONE, newer: NONE });
            self.versions.push::<u64>();
        }
        self.versions.get_mut(slot)[0] = version;
        self.append(slot as u32);
    }

    /// A slot whose row has expired at `version`, if there is one.
    pub(super) fn expired(&mut self, version: u64) -> Option<usize> {
        if !std::mem::replace(&mut self.is_sorted, true) {
            let mut slots: Vec<u32> = (0..self.links.len() as u32).collect();
            slots.sort_by_key(|&slot| self.versions.word(slot as usize));
            (self.oldest, self.newest) = (NONE, NONE);
            for slot in slots {
                self.append(slot);
            }
        }
        let oldest = (self.oldest != NONE).then_some(self.oldest as usize)?;
        (version.saturating_sub(self.versions.word(oldest)) >= self.lifetime).then_some(oldest)
    }

    /// Removes `slot`, and gives its number to the last slot.
    pub(super) fn swap_remove(&mut self, slot: usize) {
        self.unlink(slot);
        self.links.swap_remove(slot);
        self.versions.swap_remove(slot);
        if let Some(&Link { older, newer }) = self.links.get(slot) {
            self.join(older, slot as u32);
            self.join(slot as u32, newer);
        }
        if self.links.len() < self.links.capacity() / 4 * 3 {
            self.links.shrink_to_fit();
        }
    }

    fn append(&mut self, slot: u32) {
        self.join(self.newest, slot);
        self.join(slot, NONE);
    }

    fn unlink(&mut self, slot: usize) {
        let Link { older, newer } = self.links[slot];
        self.join(older, newer);
    }

    /// Makes two slots neighbours. Either may be `NONE`, for an end of the list.
    fn join(&mut self, older: u32, newer: u32) {
        *self.links.get_mut(older as usize).map_or(&mut self.oldest, |link| &mut link.newer) =
            newer;
        *self.links.get_mut(newer as usize).map_or(&mut self.newest, |link| &mut link.older) =
            older;
    }
}
