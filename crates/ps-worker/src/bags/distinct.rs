//! Finds a batch's distinct ids by hashing, so that each row is pulled and pushed once.

use std::hash::BuildHasher;
use std::iter::zip;
use std::sync::Arc;

use foldhash::quality::RandomState;
use ps_core::advanced::for_each;
use ps_core::limits::at_most;
use ps_core::{Read, Result};

use super::collection::{EmbeddingBagCollection, Table};

/// Hashing an id takes about as long as pooling this many values.
const VALUES_AN_ID: usize = 16;

/// The distinct ids of each table of one batch, and where each of the batch's ids is among them.
#[derive(Debug)]
pub struct DistinctIds {
    pub(super) collection: EmbeddingBagCollection,
    tables: Vec<TableIds>,
}

#[derive(Debug, Default)]
struct TableIds {
    keys: Arc<[u64]>,
    /// For each feature of the table, the index in `keys` of each of its ids.
    places: Vec<Vec<u32>>,
}

impl DistinctIds {
    /// The place of a padding id, which has no row.
    pub const PADDING: u32 = u32::MAX;

    /// Finds the distinct ids among the `ids` of each of the collection's features.
    pub fn new(collection: &EmbeddingBagCollection, ids: &[&[u64]]) -> Result<Self> {
        collection.check_feature_count("ids", ids.len())?;
        let count: usize = ids.iter().map(|ids| ids.len()).sum();
        at_most("ids in a batch", count, i32::MAX as usize)?;
        let mut tables: Vec<_> = collection.tables.iter().map(|_| TableIds::default()).collect();
        let (work, items) = (count * VALUES_AN_ID, zip(&*collection.tables, &mut tables));
        for_each(&collection.threads_for(work), work, items, |set: &mut IdSet, (table, found)| {
            set.reset(table.features.iter().map(|&feature| ids[feature].len()).sum());
            let places = |&feature: &usize| {
                set.insert_all(ids[feature], collection.features[feature].feature.padding)
            };
            found.places = table.features.iter().map(places).collect();
            found.keys = set.keys().into();
        });
        Ok(Self { collection: collection.clone(), tables })
    }

    /// The keys of each table, in the order of their first use. Tables are in the order in which the features first
    /// name them.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &Arc<[u64]>> {
        self.tables.iter().map(|table| &table.keys)
    }

    /// A read of the distinct rows of each table.
    pub fn reads(&self) -> impl Iterator<Item = Read> {
        zip(&*self.collection.tables, self.keys())
            .map(|(Table { name, .. }, keys)| Read::rows(name, keys.clone()))
    }

    /// For each id of the feature with this index, its index among the table's keys, or [`PADDING`](Self::PADDING).
    pub fn places(&self, feature: usize) -> &[u32] {
        let table = self.collection.features[feature].table;
        let siblings = &self.collection.tables[table].features;
        &self.tables[table].places[siblings.partition_point(|&other| other < feature)]
    }

    /// Whether these are the `ids` that this was made from. Checking is faster than hashing them again.
    pub fn matches(&self, ids: &[&[u64]]) -> bool {
        let is_same = |(feature, ids): (usize, &&[u64])| {
            let (slot, places) = (&self.collection.features[feature], self.places(feature));
            let (keys, padding) = (&*self.tables[slot.table].keys, slot.feature.padding);
            let differences = zip(places, *ids).map(|(&place, id)| {
                keys.get(place as usize).copied().or(padding).unwrap_or(0) ^ id
            });
            places.len() == ids.len() && differences.fold(0, |all, one| all | one) == 0
        };
        ids.len() == self.collection.features.len() && ids.iter().enumerate().all(is_same)
    }

    /// For each table, the index of each key among the keys of `other`. Returns `None` if `other` lacks a key.
    pub fn places_in(&self, other: &Self) -> Option<Vec<Vec<u32>>> {
        let mut set = IdSet::default();
        let places = |(own, theirs): (&Arc<[u64]>, &Arc<[u64]>)| {
            set.reset(own.len() + theirs.len());
            set.insert_all(theirs, None);
            let places = set.insert_all(own, None);
            (set.keys().len() == theirs.len()).then_some(places)
        };
        zip(self.keys(), other.keys()).map(places).collect()
    }

    pub(super) fn key_count(&self, table: usize) -> usize {
        self.tables[table].keys.len()
    }
}

/// Numbers ids in the order of their first insertion, with linear probing in a table that is at most half full.
///
/// Whether an id is new is close to random, so `insert_all` does not branch on it. See `cargo bench --bench bags`.
#[derive(Default)]
struct IdSet {
    hasher: RandomState,
    /// An index into `keys`, or `VACANT`.
    slots: Vec<u32>,
    /// The first `len` are the ids. The next is scratch space.
    keys: Vec<u64>,
    len: u32,
}

const VACANT: u32 = u32::MAX;

impl IdSet {
    /// Empties the set, and makes room for `capacity` ids.
    fn reset(&mut self, capacity: usize) {
        self.slots.clear();
        self.slots.resize((3 * capacity).next_power_of_two(), VACANT);
        self.keys.resize(capacity + 1, 0);
        self.len = 0;
    }

    /// Returns the number of each id.
    fn insert_all(&mut self, ids: &[u64], padding: Option<u64>) -> Vec<u32> {
        let (slots, keys, hasher) = (&mut self.slots[..], &mut self.keys[..], &self.hasher);
        let (mask, mut len) = (slots.len() - 1, self.len);
        let mut places = vec![DistinctIds::PADDING; ids.len()];
        for (&id, place) in zip(ids, &mut places).filter(|(id, _)| Some(**id) != padding) {
            // A vacant slot then seems to hold this id, under the next number.
            keys[len as usize] = id;
            let mut slot = hasher.hash_one(id) as usize & mask;
            while keys[slots[slot].min(len) as usize] != id {
                slot = (slot + 1) & mask;
            }
            *place = slots[slot].min(len);
            slots[slot] = *place;
            len += u32::from(*place == len);
        }
        self.len = len;
        places
    }

    fn keys(&self) -> &[u64] {
        &self.keys[..self.len as usize]
    }
}
