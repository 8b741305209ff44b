//! Allocates byte buffers that start on a cache line, and backs large allocations with huge pages.
//!
//! With small pages, TLB misses take most of the time of a random row access; see `cargo bench --bench rows`. A slab is
//! far smaller than a huge page, so slabs share mappings through an arena.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut, Range, RangeInclusive};
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use memmap2::{MmapMut, MmapRaw};
use parking_lot::Mutex;

use crate::hardware::LINE_BYTES;

/// From this size on, the speed of huge pages is worth leaving part of the last page unused.
const LARGE_BYTES: usize = 4 << 20;
/// The sizes of an arena's mappings. The smallest is one huge page.
pub(super) const MAPPING_BYTES: RangeInclusive<usize> = 2 << 20..=8 << 20;

/// An owned byte buffer that starts on a cache line.
#[derive(Debug)]
pub(crate) struct Aligned {
    /// Points into `owner`. Nothing else refers to these bytes.
    bytes: NonNull<[u8]>,
    owner: Owner,
}

#[derive(Debug)]
#[expect(dead_code, reason = "the memory is reached through `bytes`")]
enum Owner {
    /// A plain allocation with padding, within which the bytes are aligned by hand. glibc cannot serve an aligned
    /// request from a freed block of the same size, so copying slabs for checkpoints would otherwise grow the heap.
    Heap(Vec<u8>),
    Mapping(MmapRaw),
    Arena(Arc<Arena>, Arc<MmapRaw>),
}

// SAFETY: an `Aligned` has exclusive access to its bytes, like a `Box<[u8]>`.
unsafe impl Send for Aligned {}
// SAFETY: as above.
unsafe impl Sync for Aligned {}

/// Allocates blocks of one size from shared mappings. A mapping is unmapped once none of its blocks is in use.
#[derive(Debug)]
pub(super) struct Arena {
    block_bytes: usize,
    /// The free blocks, each as a mapping and an offset into that mapping.
    free: Mutex<Vec<(Weak<MmapRaw>, usize)>>,
}

impl Arena {
    pub(super) fn new(block_bytes: usize) -> Arc<Self> {
        Arc::new(Self { block_bytes, free: Mutex::default() })
    }

    /// Allocates a block, which is zeroed unless it is recycled. If a new mapping is needed, its size is about
    /// `mapping_bytes`.
    pub(super) fn take(self: &Arc<Self>, mapping_bytes: usize) -> Aligned {
        let (least, most) = MAPPING_BYTES.into_inner();
        let mapping_bytes = mapping_bytes.clamp(least, most) / least * least;
        let (mut free, stride) = (self.free.lock(), self.block_bytes.next_multiple_of(LINE_BYTES));
        let recycled = std::iter::from_fn(|| free.pop())
            .find_map(|(mapping, offset)| Some((mapping.upgrade()?, offset)));
        let fresh = || {
            let mapping = Arc::new(map(mapping_bytes.max(stride))?);
            let others = (1..mapping.len() / stride).rev();
            free.extend(others.map(|block| (Arc::downgrade(&mapping), block * stride)));
            Some((mapping, 0))
        };
        let Some((mapping, offset)) = recycled.or_else(fresh) else {
            return Aligned::zeros(self.block_bytes);
        };
        let start = mapping.as_mut_ptr().wrapping_add(offset);
        Aligned::new(start, self.block_bytes, Owner::Arena(self.clone(), mapping))
    }
}

fn map(len: usize) -> Option<MmapRaw> {
    let mapping = MmapMut::map_anon(len).ok()?;
    // The advice may fail, because small pages also work on a system without huge pages.
    #[cfg(target_os = "linux")]
    let _ = mapping.advise(memmap2::Advice::HugePage);
    Some(mapping.into())
}

impl Aligned {
    pub(crate) fn zeros(len: usize) -> Self {
        if let Some(mapping) = (len >= LARGE_BYTES).then(|| map(len)).flatten() {
            return Self::new(mapping.as_mut_ptr(), len, Owner::Mapping(mapping));
        }
        let mut room = vec![0_u8; len + LINE_BYTES];
        let start = room.as_mut_ptr();
        let padding = start.addr().wrapping_neg() % LINE_BYTES;
        Self::new(start.wrapping_add(padding), len, Owner::Heap(room))
    }

    /// Drops the block and returns its pages to the operating system. A plain drop leaves an arena's block resident,
    /// ready for the next copy.
    pub(super) fn discard(mut self) {
        self.release(0..self.len());
    }

    /// Returns the whole pages within `range` to the operating system, if it can. Their bytes become unspecified.
    pub(crate) fn release(&mut self, range: Range<usize>) {
        assert!(range.end <= self.len());
        // The page size is a known constant only on this platform.
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        {
            const PAGE_BYTES: usize = 4096;
            let mapping = match &self.owner {
                Owner::Heap(_) => return,
                Owner::Mapping(mapping) => mapping,
                Owner::Arena(_, mapping) => mapping,
            };
            let offset = self.bytes.addr().get() - mapping.as_ptr().addr();
            let start = (offset + range.start).next_multiple_of(PAGE_BYTES);
            let len = ((offset + range.end) / PAGE_BYTES * PAGE_BYTES).saturating_sub(start);
            if len > 0 {
                // SAFETY: these are whole pages inside this block, which is borrowed exclusively. They read as zeros
                // afterwards.
                let _ = unsafe {
                    mapping.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, len)
                };
            }
        }
    }

    fn new(start: *mut u8, len: usize, owner: Owner) -> Self {
        let start = NonNull::new(start).expect("it points into an allocation");
        Self { bytes: NonNull::slice_from_raw_parts(start, len), owner }
    }
}

impl Default for Aligned {
    fn default() -> Self {
        Self::new(NonNull::dangling().as_ptr(), 0, Owner::Heap(Vec::new()))
    }
}

impl Clone for Aligned {
    fn clone(&self) -> Self {
        let mut copy = match &self.owner {
            Owner::Arena(arena, _) => arena.take(0),
            _ => Self::zeros(self.len()),
        };
        copy.copy_from_slice(self);
        copy
    }
}

impl Drop for Aligned {
    fn drop(&mut self) {
        if let Owner::Arena(arena, mapping) = &self.owner {
            let offset = self.bytes.addr().get() - mapping.as_ptr().addr();
            arena.free.lock().push((Arc::downgrade(mapping), offset));
        }
    }
}

impl Deref for Aligned {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: `owner` keeps the bytes alive, they were initialized to zeros, and an arena gives each block to only
        // one `Aligned` at a time.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Aligned {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { self.bytes.as_mut() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_apart_across_mappings_and_copies() {
        let arena = Arena::new((5 << 20) + 4);
        let mut blocks: Vec<_> = (0..8).map(|_| arena.take(16 << 20)).collect();
        blocks.swap_remove(2);
        blocks.extend([blocks[0].clone(), Aligned::zeros(100), Aligned::zeros(LARGE_BYTES)]);
        blocks.iter_mut().zip(1..).for_each(|(block, value)| block.fill(value));
        for (block, value) in blocks.iter().zip(1..) {
            assert!(block.as_ptr().addr().is_multiple_of(LINE_BYTES));
            assert!(block.clone().iter().all(|&byte| byte == value));
        }
    }

    #[test]
    fn discarding_a_block_spares_its_neighbours() {
        let arena = Arena::new(10_000);
        let mut blocks = [arena.take(16 << 20), arena.take(16 << 20), arena.take(16 << 20)];
        for block in &mut blocks {
            block.fill(7);
        }
        let [before, middle, after] = blocks;
        middle.discard();
        assert!(before.iter().chain(after.iter()).all(|&byte| byte == 7));
    }

    #[test]
    fn a_freed_block_is_used_again_and_an_unused_mapping_is_given_back() {
        let arena = Arena::new(1024);
        let [first, mut second] = [arena.take(16 << 20), arena.take(16 << 20)];
        second.fill(7);
        drop(second);
        assert_eq!(arena.take(16 << 20)[0], 7);
        drop(first);
        assert!(arena.free.lock().iter().all(|(mapping, _)| mapping.upgrade().is_none()));
    }
}
