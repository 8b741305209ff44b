//! Groups a list of row keys by the shard that holds each key.

use super::{Placement, ShardSet};

/// A list of keys grouped by shard. Each position of the list appears exactly once, and each group keeps the list's
/// order.
#[derive(Clone, Debug)]
pub(crate) struct KeysByShard {
    /// Shard `s` owns `entries[starts[s]..starts[s + 1]]`.
    starts: Vec<usize>,
    entries: Vec<RoutedKey>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RoutedKey {
    pub(crate) key: u64,
    pub(crate) position: usize,
}

impl KeysByShard {
    pub(crate) fn new(keys: &[u64], placement: Placement) -> Self {
        let shard_count = placement.shards;
        let mut starts = vec![0; shard_count + 1];
        for &key in keys {
            starts[placement.shard_of(key) + 1] += 1;
        }
        for shard in 0..shard_count {
            starts[shard + 1] += starts[shard];
        }

        let mut ends = starts.clone();
        let mut entries = vec![RoutedKey::default(); keys.len()];
        for (position, &key) in keys.iter().enumerate() {
            let end = &mut ends[placement.shard_of(key)];
            entries[*end] = RoutedKey { key, position };
            *end += 1;
        }
        Self { starts, entries }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn of(&self, shard: usize) -> &[RoutedKey] {
        &self.entries[self.starts[shard]..self.starts[shard + 1]]
    }

    pub(crate) fn shards(&self) -> ShardSet {
        (0..self.starts.len() - 1).filter(|&shard| !self.of(shard).is_empty()).collect()
    }
}
