//! Defines a bit set of shards, such as the shards that a request involves.

use crate::base::MAX_SHARDS;

/// A set of shard numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardSet(u64);

const _: () = assert!(MAX_SHARDS <= u64::BITS as usize);

impl ShardSet {
    /// Whether `shard` is in the set.
    pub fn contains(self, shard: usize) -> bool {
        self.0 >> shard & 1 == 1
    }

    /// The shards, in ascending order.
    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..(u64::BITS - self.0.leading_zeros()) as usize)
            .filter(move |&shard| self.contains(shard))
    }
}

/// The union.
impl FromIterator<Self> for ShardSet {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        Self(sets.into_iter().fold(0, |bits, set| bits | set.0))
    }
}

impl FromIterator<usize> for ShardSet {
    fn from_iter<I: IntoIterator<Item = usize>>(shards: I) -> Self {
        Self(shards.into_iter().fold(0, |bits, shard| bits | 1 << shard))
    }
}
