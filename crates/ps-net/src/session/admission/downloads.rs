//! Answers rounded reads with the change since the weights that each client holds.
//!
//! The service keeps the rounded weights that it has sent lately, under a hash of the exact ones. This is only a cache: a
//! client whose weights are not in it gets the same values, sent whole.

use std::collections::{HashMap, VecDeque};

use blake3::Hash;
use ps_core::advanced::Rounded;
use ps_core::{TableName, Tensor};

use crate::codec::{proto, rounding};

/// How many versions and changes of one table are kept.
const MAX_PER_TABLE: usize = 64;
/// A table keeps this many entries even beyond the limit on bytes: its latest version, the change to it, and one more.
/// They take less than the table does, and without them each node's answer would be packed anew.
const MIN_PER_TABLE: usize = 3;
/// About the memory of an entry besides its values.
const ENTRY_BYTES: usize = 512;

#[derive(Debug)]
pub(crate) struct Downloads {
    /// For each table, oldest first.
    tables: HashMap<TableName, VecDeque<Entry>>,
    /// The server's memory limit does not count the entries, which take at most `max_bytes`, or three for each table.
    bytes: usize,
    max_bytes: usize,
    made: u64,
}

#[derive(Debug)]
struct Entry {
    tag: Hash,
    /// The weights from which `packed` is the change. Without any, it holds the weights whole.
    from: Option<Hash>,
    packed: Tensor,
    number: u64,
}

impl Downloads {
    pub(super) fn new(max_bytes: u64) -> Self {
        Self { tables: HashMap::new(), bytes: 0, max_bytes: max_bytes as usize, made: 0 }
    }

    /// Replaces the exact `weights` of `table` by the bytes to send to a client that holds the weights tagged `held`.
    /// Returns their header, or `None` if such weights are not rounded.
    pub(crate) fn pack(
        &mut self,
        table: &TableName,
        weights: &mut Tensor,
        held: &[u8],
    ) -> Option<proto::Rounding> {
        let tag = tag_of(weights);
        let whole = match self.find(table, tag, None) {
            Some(whole) => whole,
            None => self.keep(table, tag, None, rounding::encode(&Rounded::of(weights)?, None)),
        };
        let change = Hash::from_slice(held).ok().and_then(|held| {
            self.find(table, tag, Some(held)).or_else(|| {
                let (header, old) =
                    (rounding::header(weights, &[], false), self.find(table, held, None)?);
                // This fails if the table has been made again in another size.
                let old = rounding::decode(&header, old.as_bytes(), None).ok()?;
                let change = rounding::encode(&Rounded::of(weights)?, Some(&old));
                Some(self.keep(table, tag, Some(held), change))
            })
        });
        let change = change.filter(|change| change.len() < whole.len());
        let header = rounding::header(weights, tag.as_bytes(), change.is_some());
        *weights = change.unwrap_or(whole);
        self.trim(table);
        Some(header)
    }

    fn find(&self, table: &TableName, tag: Hash, from: Option<Hash>) -> Option<Tensor> {
        let mut entries = self.tables.get(table)?.iter();
        entries
            .find(|entry| (entry.tag, entry.from) == (tag, from))
            .map(|entry| entry.packed.clone())
    }

    fn keep(&mut self, table: &TableName, tag: Hash, from: Option<Hash>, packed: Tensor) -> Tensor {
        (self.bytes, self.made) = (self.bytes + packed.len() + ENTRY_BYTES, self.made + 1);
        let entry = Entry { tag, from, packed: packed.clone(), number: self.made };
        self.tables.entry(table.clone()).or_default().push_back(entry);
        packed
    }

    /// Drops the oldest entries that exceed a limit, after some were added for `table`.
    fn trim(&mut self, table: &TableName) {
        while self.tables.get(table).is_some_and(|entries| entries.len() > MAX_PER_TABLE) {
            self.drop_oldest_of(table);
        }
        while self.bytes > self.max_bytes
            && let Some((oldest, _)) = self
                .tables
                .iter()
                .filter(|(_, own)| own.len() > MIN_PER_TABLE)
                .min_by_key(|(_, own)| own[0].number)
        {
            self.drop_oldest_of(&oldest.clone());
        }
        if self.bytes > self.max_bytes {
            self.forget_idle((MAX_PER_TABLE * self.tables.len()) as u64);
        }
    }

    /// Forgets the tables that have not been packed while `entries` were made for others, since they may be dropped.
    fn forget_idle(&mut self, entries: u64) {
        let is_idle = |own: &VecDeque<Entry>| {
            own.back().is_none_or(|newest| newest.number + entries < self.made)
        };
        for (_, own) in self.tables.extract_if(|_, own| is_idle(own)) {
            self.bytes -= own.iter().map(|entry| entry.packed.len() + ENTRY_BYTES).sum::<usize>();
        }
    }

    fn drop_oldest_of(&mut self, table: &TableName) {
        let entries = self.tables.get_mut(table).expect("the table has entries");
        self.bytes -= entries.pop_front().map_or(0, |entry| entry.packed.len() + ENTRY_BYTES);
    }
}

/// A client's tag may come from an earlier release. So a change to the rounding needs a new context here.
fn tag_of(weights: &Tensor) -> Hash {
    let mut hasher = blake3::Hasher::new_derive_key("paramserve rounded weights 1");
    hasher.update(weights.dtype().to_string().as_bytes()).update(weights.as_bytes()).finalize()
}

#[cfg(test)]
mod tests {
    use ps_core::seed;

    use super::*;

    /// Random weights, of which one depends on `version`.
    fn weights(version: u8) -> Tensor {
        let mut values: Vec<_> =
            (0..9000).map(|index| f32::from(seed::derive(0, index) as i8)).collect();
        values[0] = version.into();
        values.into()
    }

    fn pack(downloads: &mut Downloads, version: u8, held: u8) -> bool {
        let held = tag_of(&weights(held));
        downloads.pack(&"w".into(), &mut weights(version), held.as_bytes()).unwrap().is_change
    }

    #[test]
    fn weights_that_have_left_the_cache_are_answered_whole() {
        for (max_bytes, kept) in [(u64::MAX, 32), (50_000, 4)] {
            let mut downloads = Downloads::new(max_bytes);
            assert!(!pack(&mut downloads, 1, 0));
            assert!((2..=100).all(|version| pack(&mut downloads, version, version - 1)));
            assert!(downloads.bytes as u64 <= max_bytes);
            assert!(!pack(&mut downloads, 100, 99 - kept));
            assert!(pack(&mut downloads, 100, 101 - kept));
        }
        let mut too_small = Downloads::new(1);
        pack(&mut too_small, 1, 0);
        assert!((2..9).all(|version| (0..2).all(|_| pack(&mut too_small, version, version - 1))));
    }
}
