//! Counts the pushes of keys that are not stored yet, in a fixed amount of memory.
//!
//! A key's hash chooses a bucket of 16 entries, each a 24-bit fingerprint and a count, most recently pushed first. A new
//! key displaces the last, so a count is forgotten after about two million other keys. A key is admitted too early only if
//! its fingerprint is in its bucket already, which happens to at most one key in a million.

use bytemuck::cast_slice_mut;

use crate::base::seed;
use crate::hardware::prefetch::{self, Cache};
use crate::memory::{Bits, Block, Slabs};
use crate::table::{BUCKET_BITS, Column, Record, Sink, Table, TableCopy, leading_bits};

#[derive(Debug)]
pub(super) struct Admission {
    admit_after: u32,
    /// The number of the shard's first bucket.
    first: usize,
    buckets: Slabs,
    /// The buckets that have changed since the last checkpoint.
    pub(super) changed: Bits,
}

impl Admission {
    pub(super) fn new(table: &Table, shard: usize) -> Option<Self> {
        let admit_after = table.options().admit_after? as u32;
        let (partitions, shift) =
            (table.placement.partitions(shard), BUCKET_BITS - table.placement.bits);
        let buckets =
            Slabs::zeros(table.record_bytes(TableCopy::Counts), partitions.len() << shift);
        Some(Self {
            admit_after,
            first: partitions.start << shift,
            buckets,
            changed: Bits::default(),
        })
    }

    #[inline]
    pub(super) fn prefetch(&self, key: u64) {
        prefetch::start(self.buckets.get::<u8>(self.bucket_of(key)).as_ptr(), 1, Cache::Second);
    }

    /// Counts a push of `key`, and returns whether it is now admitted. Its count then starts again.
    pub(super) fn admits(&mut self, key: u64) -> bool {
        let (bucket, fingerprint) = (self.bucket_of(key), (seed::scramble(key) as u32) << 8);
        self.changed.set(bucket, true);
        let entries = self.buckets.get_mut::<u32>(bucket);
        let found = entries.iter().position(|entry| entry & !0xff == fingerprint);
        let count = found.map_or(0, |place| entries[place] & 0xff) + 1;
        let (place, last) = (found.unwrap_or(entries.len() - 1), entries.len() - 1);
        if count < self.admit_after {
            entries.copy_within(..place, 1);
            entries[0] = fingerprint | count;
        } else if found.is_some() {
            entries.copy_within(place + 1.., place);
            entries[last] = 0;
        }
        count >= self.admit_after
    }

    pub(super) fn save(&mut self, table: &Table, sink: &mut dyn Sink) {
        let number_all = |out: &mut [u8]| {
            cast_slice_mut(out)
                .iter_mut()
                .zip(self.first as u64..)
                .for_each(|(out, number)| *out = number)
        };
        let numbers =
            Block::filled(sink.budget(), self.buckets.len() * size_of::<u64>(), number_all);
        sink.put(table, TableCopy::Counts, Column::Keys, numbers);
        for block in self.buckets.lend(sink.budget()) {
            sink.put(table, TableCopy::Counts, Column::Records, block);
        }
    }

    pub(super) fn load(&mut self, record: Record<'_>) {
        self.buckets.get_mut(record.key as usize - self.first).copy_from_slice(record.bytes);
    }

    #[inline]
    fn bucket_of(&self, key: u64) -> usize {
        leading_bits(key, BUCKET_BITS) - self.first
    }
}
