//! Prepares the words (`u32` values) that are uploaded for one training step: row indices, and sorted lists by which
//! the gradients of repeated rows are summed in a fixed order.
//!
//! A step works on copies of its rows, one in each *slot*. The entity slots hold each example's query entity, each
//! example's answer, and the negative samples. The relation slots hold each example's relation, and with relation
//! prediction all relations.

use ps_gpu::advanced::WINDOW_ALIGNMENT;
use ps_worker::Batch;

use super::padded;
use crate::base::TripleSample;
use crate::model::cpu::{KgeModel, relation_key};

/// The row index of an empty slot, which is padding or an example that a short batch lacks.
const NO_ROW: u32 = u32::MAX;
/// The header holds the number of examples and the N3 weight. It must match `examples.wgsl`.
const HEADER_WORDS: usize = 2;

/// Which rows of a table are on the GPU, and so how they are indexed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Placement {
    /// The whole table, in key order, with its optimizer state.
    Resident,
    /// Only the step's distinct rows, in key order.
    Streamed,
}

/// One table's slots, and the offsets of its lists in a step's words.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slots {
    /// The first slot of the candidates, which follow the slots of the examples.
    pub(super) first_candidate: usize,
    /// The number of slots, including padding.
    pub(super) len: usize,
    /// The most distinct rows that the slots can hold.
    pub(super) max_distinct: usize,
    /// The offset of the list of each slot's row index.
    pub(super) rows_at: usize,
    /// The offset of the list of filled slots, sorted by row.
    pub(super) order_at: usize,
    /// The offset of the number of distinct rows. That number is followed by each row's start in the sorted list, and
    /// by the end of the last row.
    pub(super) starts_at: usize,
}

/// The layout of a step's words, which is the same for every batch of a run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub(super) placement: Placement,
    /// The most examples in a batch, including padding.
    pub(super) examples: usize,
    /// The slots of the entity table and of the relation table.
    pub(super) slots: [Slots; 2],
    /// The number of words in one step.
    pub(super) len: usize,
}

impl Layout {
    pub(super) fn new(model: &KgeModel, batch_size: usize, placement: Placement) -> Self {
        let (examples, mut end) = (padded(batch_size), HEADER_WORDS);

        let mut place = |first_candidate: usize, candidates: usize, table_rows: usize| {
            let len = first_candidate + padded(candidates);
            let max_distinct =
                if placement == Placement::Resident { len.min(table_rows) } else { len };
            let (rows_at, order_at, starts_at) = (end, end + len, end + 2 * len);
            end = starts_at + max_distinct + 2;
            Slots { first_candidate, len, max_distinct, rows_at, order_at, starts_at }
        };
        let slots = [
            place(2 * examples, model.entity_loss().negatives, model.entities),
            place(examples, model.relation_candidates(), 2 * model.relations),
        ];
        Self { placement, examples, slots, len: end.next_multiple_of(WINDOW_ALIGNMENT) }
    }

    /// The words of `batch`, whose entities and relations must be within the model's tables.
    pub(super) fn words(&self, model: &KgeModel, batch: &Batch<TripleSample>) -> Vec<u32> {
        let mut words = vec![0; self.len];
        words[..HEADER_WORDS]
            .copy_from_slice(&[batch.len() as u32, (model.regularization as f32).to_bits()]);
        for (slots, uses) in self.slots.iter().zip(self.uses(model, batch)) {
            words[slots.rows_at..][..slots.len].fill(NO_ROW);
            let (mut distinct, mut end) = (0, 0);
            for uses in uses.chunk_by(|first, second| first.key() == second.key()) {
                let row =
                    if self.placement == Placement::Resident { uses[0].key() } else { distinct };
                for used in uses {
                    words[slots.rows_at + used.slot() as usize] = row;
                    words[slots.order_at + end] = used.slot();
                    end += 1;
                }
                distinct += 1;
                words[slots.starts_at + 1 + distinct as usize] = end as u32;
            }
            words[slots.starts_at] = distinct;
        }
        words
    }

    /// For each table, the distinct keys of `batch` in ascending order.
    pub(super) fn keys(&self, model: &KgeModel, batch: &Batch<TripleSample>) -> [Vec<u64>; 2] {
        self.uses(model, batch).map(|mut uses| {
            uses.dedup_by_key(|used| used.key());
            uses.into_iter().map(|used| used.key().into()).collect()
        })
    }

    /// For each table, the filled slots sorted by key.
    fn uses(&self, model: &KgeModel, batch: &Batch<TripleSample>) -> [Vec<KeyedSlot>; 2] {
        let [mut entities, mut relations] = self.slots.map(|slots| Vec::with_capacity(slots.len));
        for (example, (triple, view)) in batch.examples().enumerate() {
            let (query, answer) = triple.queries()[view];
            entities.push(KeyedSlot::new(query.entity.into(), example));
            entities.push(KeyedSlot::new(answer.into(), self.examples + example));
            relations.push(KeyedSlot::new(relation_key(query.relation, query.reciprocal), example));
        }
        let [first_negative, first_relation] = self.slots.map(|slots| slots.first_candidate);
        let candidates = model.relation_candidates();
        entities.extend(
            (first_negative..)
                .zip(model.negatives_of(batch))
                .map(|(slot, key)| KeyedSlot::new(key, slot)),
        );
        relations
            .extend((0..candidates).map(|key| KeyedSlot::new(key as u64, first_relation + key)));
        [entities, relations].map(|mut uses| {
            // The stable sort is faster here: it merges the candidates, which are already sorted.
            uses.sort();
            uses
        })
    }
}

/// A key and a slot that holds its row, ordered by the key and then by the slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct KeyedSlot(u64);

impl KeyedSlot {
    fn new(key: u64, slot: usize) -> Self {
        Self(key << 32 | slot as u64)
    }

    fn key(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn slot(self) -> u32 {
        self.0 as u32
    }
}
