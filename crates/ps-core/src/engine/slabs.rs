//! Numbered records of one size, in aligned blocks that never move as the store grows, and that can
//! be lent to a checkpoint without a copy.

use std::mem;
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::aligned::{Aligned, Arena, LARGE_BYTES};
use super::snapshot::Loan;
use super::{Block, Budget};
use crate::prefetch;

/// During a checkpoint, a push to one row copies this much.
const SLAB_BYTES: usize = 128 << 10;

#[derive(Debug)]
pub(super) struct Slabs {
    record_bytes: usize,
    /// A slab holds `1 << shift` records.
    shift: u32,
    slabs: Vec<Slab>,
    len: usize,
    /// For the slabs after the first few.
    arena: Arc<Arena>,
}

/// On a line of its own, so that one prefetch gets it.
#[derive(Debug)]
#[repr(align(64))]
enum Slab {
    Own(Aligned),
    Lent(Arc<Loan>),
}

impl Slab {
    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(lines) => lines,
            Self::Lent(loan) => &loan.lines,
        }
    }

    #[inline]
    fn bytes_mut(&mut self) -> &mut [u8] {
        if let Self::Lent(_) = self {
            self.take_back();
        }
        let Self::Own(lines) = self else { unreachable!("just taken back") };
        lines
    }

    /// Copies the slab only if the borrower still has it.
    #[cold]
    fn take_back(&mut self) {
        let Self::Lent(loan) = mem::replace(self, Self::Own(Aligned::default())) else { return };
        let is_shared = Arc::strong_count(&loan) > 1;
        let charge = is_shared.then(|| loan.budget.charge(loan.lines.len()));
        *self = Self::Own(match Arc::try_unwrap(loan) {
            Ok(loan) => loan.lines,
            Err(loan) => {
                loan.charge.get_or_init(|| charge.expect("it was shared before too"));
                loan.lines.clone()
            }
        });
    }

    fn lend(&mut self, budget: &Arc<dyn Budget>) -> Arc<Loan> {
        let loan = match mem::replace(self, Self::Own(Aligned::default())) {
            Self::Own(lines) => {
                Arc::new(Loan { lines, budget: budget.clone(), charge: OnceLock::new() })
            }
            Self::Lent(loan) => loan,
        };
        *self = Self::Lent(loan.clone());
        loan
    }
}

impl Slabs {
    /// `most_records` only keeps the slabs of a small store small.
    pub(super) fn new(record_bytes: usize, most_records: usize) -> Self {
        let per_slab = (SLAB_BYTES / record_bytes).min(most_records).max(1);
        let shift = per_slab.ilog2();
        Self {
            record_bytes,
            shift,
            slabs: Vec::new(),
            len: 0,
            arena: Arena::new(record_bytes << shift),
        }
    }

    /// For records that are one `u64` each.
    pub(super) fn of_words() -> Self {
        Self::new(size_of::<u64>(), 4096)
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Adds a record with unspecified values.
    pub(super) fn push<T: Pod>(&mut self) -> &mut [T] {
        if self.len >> self.shift == self.slabs.len() {
            let is_large = self.len * self.record_bytes >= LARGE_BYTES;
            let slab = if is_large {
                self.arena.take()
            } else {
                Aligned::zeros(self.record_bytes << self.shift)
            };
            self.slabs.push(Slab::Own(slab));
        }
        self.len += 1;
        self.get_mut(self.len - 1)
    }

    /// Removes a record, and moves the last one into its place.
    pub(super) fn swap_remove(&mut self, record: usize) {
        let ((to_slab, to), (from_slab, from)) = (self.locate(record), self.locate(self.len - 1));
        let source = from..from + self.record_bytes;
        match self.slabs.get_disjoint_mut([to_slab, from_slab]) {
            Ok([target, last]) => {
                target.bytes_mut()[to..][..source.len()].copy_from_slice(&last.bytes()[source])
            }
            Err(_) => self.slabs[to_slab].bytes_mut().copy_within(source, to),
        }
        self.len -= 1;
        // One empty slab stays, which spares a store that hovers at a boundary.
        while self.slabs.len() > self.len.div_ceil(1 << self.shift) + 1 {
            if let Some(Slab::Own(unused)) = self.slabs.pop() {
                unused.discard();
            }
        }
    }

    /// Forgets the records, and keeps their memory for the next ones.
    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    #[inline(always)]
    pub(super) fn get<T: Pod>(&self, record: usize) -> &[T] {
        let (slab, start) = self.locate(record);
        cast_slice(&self.slabs[slab].bytes()[start..][..self.record_bytes])
    }

    #[inline]
    pub(super) fn get_mut<T: Pod>(&mut self, record: usize) -> &mut [T] {
        let (slab, start) = self.locate(record);
        cast_slice_mut(&mut self.slabs[slab].bytes_mut()[start..][..self.record_bytes])
    }

    /// Prefetches what says where `record` lies.
    #[inline]
    pub(super) fn prefetch_place(&self, record: usize) {
        prefetch::line(&self.slabs, record >> self.shift);
    }

    /// A record of a store [of words](Self::of_words).
    #[inline]
    pub(super) fn word(&self, record: usize) -> u64 {
        cast_slice(self.slabs[record >> self.shift].bytes())[record & ((1 << self.shift) - 1)]
    }

    /// The records as they are now, in order.
    pub(super) fn lend(&mut self, budget: &Arc<dyn Budget>) -> Vec<Block> {
        let (bytes, slab_bytes) = (self.len * self.record_bytes, self.record_bytes << self.shift);
        let lens = (0..bytes).step_by(slab_bytes).map(|start| slab_bytes.min(bytes - start));
        self.slabs
            .iter_mut()
            .zip(lens)
            .map(|(slab, len)| Block { loan: slab.lend(budget), len })
            .collect()
    }

    #[inline]
    fn locate(&self, record: usize) -> (usize, usize) {
        debug_assert!(record < self.len);
        (record >> self.shift, (record & ((1 << self.shift) - 1)) * self.record_bytes)
    }
}
