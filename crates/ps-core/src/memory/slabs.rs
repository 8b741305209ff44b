//! Stores numbered records of one size in aligned slabs, which can be lent to a checkpoint without a copy.
//!
//! Full slabs never move as the store grows. In a small store the last slab is short, so that little memory lies
//! unused.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::aligned::{Arena, MAPPING_BYTES};
use super::block::SharedBytes;
use super::{Aligned, Block, Budget};
use crate::hardware::prefetch::{self, Cache};

/// The unit of copy-on-write: during a checkpoint, a push to one row copies up to this many bytes.
const SLAB_BYTES: usize = 128 << 10;
/// A store's unused capacity is at most `1 / SPARE_SHARE` of the bytes in use.
pub(crate) const SPARE_SHARE: u64 = 8;
/// The most bytes of unused capacity in a store of any size. Of a mapping, only the huge pages in use take memory.
pub(crate) const MOST_SPARE_BYTES: u64 = (*MAPPING_BYTES.start() + 2 * SLAB_BYTES) as u64;
/// The store size from which slabs come from the arena, because a whole mapping then fits within the spare share.
const ARENA_BYTES: usize = SPARE_SHARE as usize * *MAPPING_BYTES.start();

#[derive(Debug)]
pub(crate) struct Slabs {
    record_bytes: usize,
    /// A slab holds `1 << shift` records.
    shift: u32,
    slabs: Vec<Slab>,
    len: usize,
    /// The number of records that the slabs have room for.
    capacity: usize,
    /// Allocates the slabs of a large store.
    arena: Arc<Arena>,
}

/// Aligned to a cache line, so that one prefetch loads a slab's whole descriptor.
#[derive(Debug)]
#[repr(align(64))]
enum Slab {
    Own(Aligned),
    Shared(Arc<SharedBytes>),
}

impl Slab {
    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(lines) => lines,
            Self::Shared(shared) => &shared.lines,
        }
    }

    #[inline]
    fn bytes_mut(&mut self) -> &mut [u8] {
        if let Self::Shared(_) = self {
            self.take_back();
        }
        let Self::Own(lines) = self else { unreachable!("just taken back") };
        lines
    }

    /// Makes a lent slab writable again. Copies the slab only if a borrower still holds it.
    #[cold]
    fn take_back(&mut self) {
        let Self::Shared(shared) = mem::replace(self, Self::Own(Aligned::default())) else {
            return;
        };
        let is_shared = Arc::strong_count(&shared) > 1;
        let charge = (is_shared && !shared.is_prepaid.load(Relaxed))
            .then(|| shared.budget.charge(shared.lines.len()));
        *self = Self::Own(match Arc::try_unwrap(shared) {
            Ok(shared) => shared.lines,
            Err(shared) => {
                let _ = charge.map(|charge| shared.charge.set(charge));
                shared.lines.clone()
            }
        });
    }

    fn lend(&mut self, budget: &Arc<dyn Budget>) -> Arc<SharedBytes> {
        let shared = match mem::replace(self, Self::Own(Aligned::default())) {
            Self::Own(lines) => Arc::new(SharedBytes::new(lines, budget)),
            // If the previous borrower is gone, the next copy is charged to the new borrower's budget.
            Self::Shared(shared) => Arc::try_unwrap(shared).map_or_else(
                |in_use| in_use,
                |ended| Arc::new(SharedBytes::new(ended.lines, budget)),
            ),
        };
        *self = Self::Shared(shared.clone());
        shared
    }
}

impl Slabs {
    pub(crate) fn new(record_bytes: usize) -> Self {
        let shift = (SLAB_BYTES / record_bytes).max(1).ilog2();
        Self {
            record_bytes,
            shift,
            slabs: Vec::new(),
            len: 0,
            capacity: 0,
            arena: Arena::new(record_bytes << shift),
        }
    }

    /// `len` records of zeros, with no spare room.
    pub(crate) fn zeros(record_bytes: usize, len: usize) -> Self {
        let mut this = Self::new(record_bytes);
        this.set_capacity(len, |missing_bytes| missing_bytes);
        this.len = len;
        this
    }

    /// An empty store whose records are one `u64` each.
    pub(crate) fn of_words() -> Self {
        Self::new(size_of::<u64>())
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Adds a record with unspecified values.
    pub(crate) fn push<T: Pod>(&mut self) -> &mut [T] {
        if self.len == self.capacity {
            self.refit(self.len + 1);
        }
        self.len += 1;
        self.get_mut(self.len - 1)
    }

    /// Removes a record, and moves the last record into its place.
    pub(crate) fn swap_remove(&mut self, record: usize) {
        let ((to_slab, to), (from_slab, from)) = (self.locate(record), self.locate(self.len - 1));
        let source = from..from + self.record_bytes;
        match self.slabs.get_disjoint_mut([to_slab, from_slab]) {
            Ok([target, last]) => {
                target.bytes_mut()[to..][..source.len()].copy_from_slice(&last.bytes()[source])
            }
            Err(_) => self.slabs[to_slab].bytes_mut().copy_within(source, to),
        }
        self.truncate(self.len - 1);
    }

    /// Removes the records from `len` on.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = len;
        if self.capacity - self.len > (self.len / SPARE_SHARE as usize).min(2 << self.shift) {
            self.refit(self.len);
        }
    }

    /// Resizes to hold `len` records plus half of the spare share, so that the store does not resize at every change.
    fn refit(&mut self, len: usize) {
        let (spare, per_slab) = (len / (2 * SPARE_SHARE as usize), 1 << self.shift);
        let mapping_bytes = spare * self.record_bytes;
        self.set_capacity(
            if spare < per_slab { len + spare } else { len.next_multiple_of(per_slab) },
            |_| mapping_bytes,
        );
    }

    /// `mapping_bytes` chooses the size of a new arena mapping, given the bytes that remain to be allocated.
    fn set_capacity(&mut self, capacity: usize, mapping_bytes: impl Fn(usize) -> usize) {
        let (per_slab, count) = (1 << self.shift, capacity.div_ceil(1 << self.shift));
        for slab in self.slabs.drain(count.min(self.slabs.len())..) {
            if let Slab::Own(unused) = slab {
                unused.discard();
            }
        }
        for number in self.slabs.len().saturating_sub(1)..count {
            let missing = capacity - number * per_slab;
            let (bytes, old) = (
                missing.min(per_slab) * self.record_bytes,
                self.slabs.get(number).map(Slab::bytes),
            );
            if old.is_some_and(|old| old.len() == bytes) {
                continue;
            }
            let mut slab = if missing >= per_slab && capacity * self.record_bytes >= ARENA_BYTES {
                self.arena.take(mapping_bytes(missing * self.record_bytes))
            } else {
                Aligned::zeros(bytes)
            };
            let kept = old.map_or(&[][..], |old| &old[..old.len().min(bytes)]);
            slab[..kept.len()].copy_from_slice(kept);
            self.slabs.truncate(number);
            self.slabs.push(Slab::Own(slab));
        }
        self.capacity = capacity;
    }

    #[inline(always)]
    pub(crate) fn get<T: Pod>(&self, record: usize) -> &[T] {
        let (slab, start) = self.locate(record);
        cast_slice(&self.slabs[slab].bytes()[start..][..self.record_bytes])
    }

    #[inline]
    pub(crate) fn get_mut<T: Pod>(&mut self, record: usize) -> &mut [T] {
        let (slab, start) = self.locate(record);
        cast_slice_mut(&mut self.slabs[slab].bytes_mut()[start..][..self.record_bytes])
    }

    /// Prefetches the descriptor of the slab that holds `record`, but not the record itself.
    #[inline]
    pub(crate) fn prefetch_place(&self, record: usize) {
        prefetch::line(&self.slabs, record >> self.shift);
    }

    /// A record of a store [of words](Self::of_words).
    #[inline]
    pub(crate) fn word(&self, record: usize) -> u64 {
        cast_slice(self.slabs[record >> self.shift].bytes())[record & ((1 << self.shift) - 1)]
    }

    /// Prefetches a record of a store [of words](Self::of_words).
    #[inline]
    pub(crate) fn prefetch_word(&self, record: usize) {
        prefetch::start(self.get::<u8>(record).as_ptr(), 1, Cache::Second);
    }

    /// Swaps two records of a store [of words](Self::of_words).
    pub(crate) fn swap_words(&mut self, first: usize, second: usize) {
        let word = self.word(first);
        self.get_mut(first)[0] = self.word(second);
        self.get_mut(second)[0] = word;
    }

    /// Lends all records, in order, as copy-on-write blocks that later writes do not change.
    pub(crate) fn lend(&mut self, budget: &Arc<dyn Budget>) -> Vec<Block> {
        let (bytes, slab_bytes) = (self.len * self.record_bytes, self.record_bytes << self.shift);
        let lens = (0..bytes).step_by(slab_bytes).map(|start| slab_bytes.min(bytes - start));
        self.slabs
            .iter_mut()
            .zip(lens)
            .map(|(slab, len)| Block::of_memory(slab.lend(budget), len))
            .collect()
    }

    #[inline]
    fn locate(&self, record: usize) -> (usize, usize) {
        debug_assert!(record < self.len);
        (record >> self.shift, (record & ((1 << self.shift) - 1)) * self.record_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_keeps_its_records_and_little_spare_room_while_it_grows_and_shrinks() {
        for (words, count) in [(1, 40_000), (700, 4000), (40_000, 70)] {
            let mut slabs = Slabs::new(8 * words);
            let check = |slabs: &Slabs| {
                let (used, allocated) = (
                    slabs.len * 8 * words,
                    slabs.slabs.iter().map(|slab| slab.bytes().len()).sum::<usize>(),
                );
                assert!(
                    (used..=used + used / 8).contains(&allocated),
                    "{allocated} bytes for {used}"
                );
            };
            for record in 0..count {
                slabs.push().fill(record as u64);
                check(&slabs);
            }
            for last in (1..count).rev() {
                slabs.swap_remove(0);
                assert!(slabs.get::<u64>(0).iter().all(|&word| word == last as u64));
                check(&slabs);
            }
        }
    }
}
