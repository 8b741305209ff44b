//! Deduplicates the rows and the queries of a batch, and maps each example to its own.

use foldhash::{HashMap, HashMapExt};
use ps_worker::Batch;

use super::relation_key;
use crate::base::TripleSample;

/// The distinct keys of a list, in the order of their first appearance.
#[derive(Debug)]
pub(super) struct Distinct {
    pub(super) keys: Vec<u64>,
    /// The number of occurrences of each key.
    pub(super) uses: Vec<u32>,
    /// For each entry of the list, its index in `keys`.
    pub(super) places: Vec<usize>,
}

impl Distinct {
    /// The entities of a batch. The list holds each example's query entity and then its answer.
    pub(super) fn entities(batch: &Batch<TripleSample>) -> Self {
        let keys = batch.examples().flat_map(|(triple, view)| {
            let (query, answer) = triple.queries()[view];
            [query.entity, answer].map(u64::from)
        });
        Self::of(&keys.collect::<Vec<_>>())
    }

    pub(super) fn relations(batch: &Batch<TripleSample>) -> Self {
        let keys = batch.examples().map(|(triple, view)| {
            let (query, _) = triple.queries()[view];
            relation_key(query.relation, query.reciprocal)
        });
        Self::of(&keys.collect::<Vec<_>>())
    }

    fn of(list: &[u64]) -> Self {
        let mut seen = HashMap::with_capacity(list.len());
        let mut keys = Vec::with_capacity(list.len());
        let mut uses = vec![0; list.len()];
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

/// The correct answer of one example.
#[derive(Clone, Copy, Debug)]
pub(super) struct Answer {
    /// The index of the example's query.
    pub(super) query: usize,
    /// The answer's index among the distinct keys of its table.
    pub(super) row: usize,
    pub(super) key: u64,
}

/// The distinct queries of a batch, and their answers.
#[derive(Debug)]
pub(super) struct Questions {
    /// The indices of the two rows that each query is composed from.
    pub(super) queries: Vec<[usize; 2]>,
    /// One answer for each example, sorted by query.
    pub(super) answers: Vec<Answer>,
}

impl Questions {
    /// Each example holds the two rows of its query, and its answer's index in `keys`.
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
