//! Orders a shard's rows by when they were last written, so that the expired ones are found at once.

const NONE: u32 = u32::MAX;

/// A doubly linked list through the slots, oldest first.
#[derive(Debug)]
pub(super) struct Recency {
    lifetime: u64,
    links: Vec<Link>,
    oldest: u32,
    newest: u32,
}

#[derive(Clone, Copy, Debug)]
struct Link {
    older: u32,
    newer: u32,
    version: u64,
}

impl Recency {
    pub(super) fn new(lifetime: u64) -> Self {
        Self { lifetime, links: Vec::new(), oldest: NONE, newest: NONE }
    }

    /// Makes `slot` the newest. It is either known, or the next one.
    pub(super) fn touch(&mut self, slot: usize, version: u64) {
        if slot < self.links.len() {
            self.unlink(slot);
        } else {
            self.links.push(Link { older: NONE, newer: NONE, version });
        }
        self.links[slot].version = version;
        self.join(self.newest, slot as u32);
        self.join(slot as u32, NONE);
    }

    /// A slot whose lifetime is over at `version`.
    pub(super) fn expired(&self, version: u64) -> Option<usize> {
        let oldest = self.links.get(self.oldest as usize)?;
        (version - oldest.version >= self.lifetime).then_some(self.oldest as usize)
    }

    /// Removes `slot`, and gives its number to the last slot.
    pub(super) fn swap_remove(&mut self, slot: usize) {
        self.unlink(slot);
        self.links.swap_remove(slot);
        if let Some(&Link { older, newer, .. }) = self.links.get(slot) {
            self.join(older, slot as u32);
            self.join(slot as u32, newer);
        }
        if self.links.len() < self.links.capacity() / 4 {
            self.links.shrink_to_fit();
        }
    }

    fn unlink(&mut self, slot: usize) {
        let Link { older, newer, .. } = self.links[slot];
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
