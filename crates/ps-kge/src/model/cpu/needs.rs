//! The rows that a batch needs, each once, and where each example finds its own among them.

use foldhash::{HashMap, HashMapExt};
use ps_worker::Batch;

use super::relation_key;
use crate::base::TripleSample;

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

/// The right answer of one example.
#[derive(Clone, Copy, Debug)]
pub(super) struct Answer {
    /// The number of its query.
    pub(super) query: usize,
    /// Its place among the distinct keys of its table, and that key.
    pub(super) row: usize,
    pub(super) key: u64,
}

/// The distinct queries of a batch, and each one's answers.
#[derive(Debug)]
pub(super) struct Questions {
    /// The two rows that make each query.
    pub(super) queries: Vec<[usize; 2]>,
    /// In the order of their queries.
    pub(super) answers: Vec<Answer>,
}

impl Questions {
    /// Each example is the two rows of its query, and its answer's place in `keys`.
    pub(super) fn new(examples: impl Iterator<Item = ([usize; 2], usize)>, keys: &[u64]) -> Self {
        let (rows, queries): (Vec<_>, Vec<_>) = examples
            .map(|([first, second], row)| (row, (first as u64) << 32 | second as u64))
            .unzip();
        let Distinct { keys: queries, places, .. } = Distinct::of(&queries);
        let mut answers: Vec<_> = places
            .into_iter()
            .zip(rows)
            .map(|(query, row)| Answer { query, row, key: keys[row] })
            .collect();
        answers.sort_by_key(|answer| answer.query);
        Self {
            queries: queries
                .into_iter()
                .map(|both| [(both >> 32) as usize, both as u32 as usize])
                .collect(),
            answers,
        }
    }
}
