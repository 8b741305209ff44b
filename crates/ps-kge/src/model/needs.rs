//! The rows that a batch needs, each once, and where each example finds its own among them.

use foldhash::{HashMap, HashMapExt};
use ps_worker::Batch;

use super::relation_key;
use crate::TripleSample;

/// The distinct keys of a list, in the order of their first appearance.
#[derive(Debug)]
pub(super) struct Distinct {
    pub(super) keys: Vec<u64>,
    /// How often the list has each.
    pub(super) uses: Vec<u32>,
    /// For each entry of the list, its place in `keys`.
    pub(super) places: Vec<usize>,
}

impl Distinct {
    /// Of each example's given entity and then its answer.
    pub(super) fn entities(batch: &Batch<TripleSample>) -> Self {
        let ends = batch.examples().flat_map(|(triple, view)| {
            let (query, answer) = triple.both_ways()[view];
            [query.entity, answer].map(u64::from)
        });
        Self::of(&ends.collect::<Vec<_>>())
    }

    pub(super) fn relations(batch: &Batch<TripleSample>) -> Self {
        let links = batch.examples().map(|(triple, view)| {
            let (query, _) = triple.both_ways()[view];
            relation_key(query.relation, query.reciprocal)
        });
        Self::of(&links.collect::<Vec<_>>())
    }

    fn of(list: &[u64]) -> Self {
        let (mut seen, mut keys, mut uses) = (
            HashMap::with_capacity(list.len()),
            Vec::with_capacity(list.len()),
            vec![0; list.len()],
        );
        let place = |&key: &u64| {
            let place = *seen.entry(key).or_insert_with(|| {
                keys.push(key);
                keys.len() - 1
            });
            uses[place] += 1;
            place
        };
        let places = list.iter().map(place).collect();
        uses.truncate(keys.len());
        Self { keys, uses, places }
    }
}
