//! Says which shard holds a row.
//!
//! A policy that compares rows, such as eviction, works within *partitions* of the keys. Their number depends only on the
//! table's options, and each lies on one shard, so no result depends on the number of shards.

use std::ops::Range;

use super::{TableId, TableSchema};
use crate::base::{MAX_SHARDS, Place, seed};

/// A partition of fewer rows would often be full while others have room. So a small table is one partition, which evicts
/// exactly the right rows.
const LEAST_PARTITION_ROWS: u64 = 4096;
/// The counts of admission are in buckets, which this many bits of a key's hash choose. Stored counts depend on it.
pub(crate) const BUCKET_BITS: u32 = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Placement {
    /// This many leading bits of a key's hash number its partition. Without a policy, keys spread as finely as they can.
    pub(crate) bits: u32,
    pub(crate) shards: usize,
    /// Spreads tables that have fewer partitions than there are shards.
    first_shard: usize,
}

impl Placement {
    pub(super) fn new(id: TableId, schema: &TableSchema, shards: usize) -> Self {
        let bits = match (schema.own_max_rows(), schema.options.admit_after) {
            (Some(rows), _) => partition_bits(rows),
            (None, Some(_)) => MAX_SHARDS.ilog2(),
            (None, None) => 32,
        };
        Self { bits, shards, first_shard: id.0 % (shards as u64 >> bits).max(1) as usize }
    }

    #[inline]
    pub(crate) fn shard_of(self, key: u64) -> usize {
        self.holder(leading_bits(key, self.bits))
    }

    pub(crate) fn shard_of_bucket(self, bucket: u64) -> usize {
        self.holder(bucket as usize >> (BUCKET_BITS - self.bits))
    }

    /// The partitions that `shard` holds, of a table with a policy.
    pub(crate) fn partitions(self, shard: usize) -> Range<usize> {
        let start = |shard: usize| {
            (shard.saturating_sub(self.first_shard) << self.bits)
                .div_ceil(self.shards)
                .min(1 << self.bits)
        };
        start(shard)..start(shard + 1)
    }

    pub(crate) fn has_rows_on(self, shard: usize) -> bool {
        self.bits >= MAX_SHARDS.ilog2() || !self.partitions(shard).is_empty()
    }

    #[inline]
    fn holder(self, partition: usize) -> usize {
        ((partition as u64 * self.shards as u64) >> self.bits) as usize + self.first_shard
    }
}

fn partition_bits(max_rows: u64) -> u32 {
    (max_rows / LEAST_PARTITION_ROWS).clamp(1, MAX_SHARDS as u64).ilog2()
}

/// Whether a table with `max_rows`, on so many `servers`, can hold the rows of all these distinct `keys`.
pub(crate) fn fits_quotas(keys: &[u64], max_rows: u64, servers: usize) -> bool {
    let (group, mut taken) =
        (Place { count: servers, ..Place::default() }, vec![[0; MAX_SHARDS]; servers]);
    keys.iter().all(|&key| {
        let server = group.holder(key);
        let own = share(max_rows, server, servers);
        let partition = leading_bits(key, partition_bits(own));
        taken[server][partition] += 1;
        taken[server][partition] <= share(own, partition, 1 << partition_bits(own))
    })
}

/// Up to 32 leading bits of the hash of `key`.
#[inline]
pub(crate) fn leading_bits(key: u64, bits: u32) -> usize {
    (seed::scramble(key) >> 32 >> (32 - bits)) as usize
}

/// Part number `index` of `total`, when it is divided into `count` nearly equal parts.
pub(crate) fn share(total: u64, index: usize, count: usize) -> u64 {
    total / count as u64 + u64::from((index as u64) < total % count as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::optimizer::Sgd;
    use crate::table::{RowInit, TableSpec};

    #[test]
    fn each_partition_is_on_the_shard_that_lists_it() {
        for (bits, shards) in
            (0..=6).flat_map(|bits| (1..=MAX_SHARDS).map(move |shards| (bits, shards)))
        {
            let spec =
                TableSpec::rows("t", 1, RowInit::Zeros, Sgd::default()).max_rows(4096 << bits);
            let placement = Placement::new(TableId(37), &spec.schema, shards);
            let listed = (0..shards)
                .flat_map(|shard| placement.partitions(shard).map(move |own| (own, shard)));
            assert!(
                listed.eq((0..1 << bits).map(|partition| (partition, placement.holder(partition))))
            );
        }
    }
}
