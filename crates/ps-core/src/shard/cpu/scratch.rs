//! The working memory that all tables of one shard share.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use super::add_scaled;
use crate::shard::backend::TableStep;

/// The most that each scratch buffer keeps between requests, when the memory limit does not count it.
const MOST_KEPT_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(super) struct Scratch {
    /// The slots of one request's keys.
    pub(super) slots: Vec<Option<usize>>,
    /// One tile of a sync step's mean, of either float type.
    pub(super) tile: Vec<u64>,
    pub(super) mean: RowSums,
}

/// The mean of a sync step's rows.
#[derive(Debug)]
pub(super) struct RowSums {
    places: HashMap<u64, usize, FixedState>,
    keys: Vec<u64>,
    values: Vec<f32>,
}

impl Scratch {
    pub(super) fn new(seed: u64) -> Self {
        let places = HashMap::with_hasher(FixedState::with_seed(seed));
        Self {
            slots: Vec::new(),
            tile: Vec::new(),
            mean: RowSums { places, keys: Vec::new(), values: Vec::new() },
        }
    }

    /// Frees the excess capacity that a large request has left.
    pub(super) fn trim(&mut self) {
        fn trim<T>(items: &mut Vec<T>) {
            items.clear();
            items.shrink_to(MOST_KEPT_BYTES / size_of::<T>());
        }
        let RowSums { places, keys, values } = &mut self.mean;
        places.clear();
        places.shrink_to(MOST_KEPT_BYTES / size_of::<(u64, usize)>() / 2);
        trim(keys);
        trim(values);
        trim(&mut self.slots);
    }
}

impl RowSums {
    /// Each distinct key that `step` updates on `shard`, with the scaled sum of its gradients.
    pub(super) fn of(
        &mut self,
        step: &TableStep,
        shard: usize,
    ) -> impl Iterator<Item = (u64, &[f32])> + Clone {
        let (Self { places, keys, values }, width) = (self, step.table.record_len());
        places.clear();
        keys.clear();
        values.clear();
        for term in &step.terms {
            for (key, gradient) in term.gradient.rows(shard) {
                let start = *places.entry(key).or_insert_with(|| {
                    keys.push(key);
                    values.resize(values.len() + width, 0.0);
                    values.len() - width
                });
                add_scaled(&mut values[start..][..width], term.scale, gradient);
            }
        }
        keys.iter().copied().zip(values.chunks_exact(width))
    }
}
