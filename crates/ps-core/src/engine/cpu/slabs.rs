//! Numbered records of one length, in aligned blocks that never move as the store grows.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

const SLAB_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

#[derive(Debug)]
pub(super) struct Slabs<T> {
    record_len: usize,
    /// A slab holds `1 << shift` records.
    shift: u32,
    slabs: Vec<Box<[CacheLine]>>,
    len: usize,
    values: PhantomData<T>,
}

impl<T: Pod> Slabs<T> {
    /// `most_records` only keeps the slabs of a small store small.
    pub(super) fn new(record_len: usize, most_records: usize) -> Self {
        let per_slab = (SLAB_BYTES / (record_len * size_of::<T>())).min(most_records).max(1);
        Self { record_len, shift: per_slab.ilog2(), slabs: Vec::new(), len: 0, values: PhantomData }
    }

    /// Adds a record with unspecified values.
    pub(super) fn push(&mut self) -> &mut [T] {
        if self.len >> self.shift == self.slabs.len() {
            let bytes = (self.record_len * size_of::<T>()) << self.shift;
            self.slabs
                .push(vec![CacheLine::zeroed(); bytes.div_ceil(size_of::<CacheLine>())].into());
        }
        self.len += 1;
        self.get_mut(self.len - 1)
    }

    /// Removes a record, and moves the last one into its place.
    pub(super) fn swap_remove(&mut self, record: usize) {
        let ((to_slab, to), (from_slab, from)) = (self.locate(record), self.locate(self.len - 1));
        let source = from..from + self.record_len;
        match self.slabs.get_disjoint_mut([to_slab, from_slab]) {
            Ok([target, last]) => bytemuck::cast_slice_mut::<_, T>(target)[to..][..source.len()]
                .copy_from_slice(&bytemuck::cast_slice(last)[source]),
            Err(_) => {
                bytemuck::cast_slice_mut::<_, T>(&mut self.slabs[to_slab]).copy_within(source, to)
            }
        }
        self.len -= 1;
        self.shrink();
    }

    /// Frees the empty slabs but one, which spares a store that hovers at a boundary.
    pub(super) fn shrink(&mut self) {
        self.slabs.truncate(self.len.div_ceil(1 << self.shift) + 1);
    }

    /// Forgets the records, and keeps their memory for the next ones.
    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    pub(super) fn get(&self, record: usize) -> &[T] {
        let (slab, start) = self.locate(record);
        &bytemuck::cast_slice(&self.slabs[slab])[start..][..self.record_len]
    }

    pub(super) fn get_mut(&mut self, record: usize) -> &mut [T] {
        let (slab, start) = self.locate(record);
        &mut bytemuck::cast_slice_mut(&mut self.slabs[slab])[start..][..self.record_len]
    }

    fn locate(&self, record: usize) -> (usize, usize) {
        debug_assert!(record < self.len);
        (record >> self.shift, (record & ((1 << self.shift) - 1)) * self.record_len)
    }
}
