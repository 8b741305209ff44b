//! A gradient that has passed validation: the only kind that reaches a shard.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

use crate::base::{DType, Element, Error, Layout, MAX_KEYS, Result, Tensor, WorkerId, at_most};
use crate::hardware::{SimdLevel, Threads};
use crate::protocol::Gradients;
use crate::table::{KeysByShard, Placement, ShardSet, Table};
use crate::values::{Flaw, first_flaw, first_flaw_in, sum_of_squares};

/// A gradient, or the new weights of an edit, that fits its table, has no bad value, and names no row twice.
#[derive(Clone, Debug)]
pub struct Gradient {
    pub(crate) table: Arc<Table>,
    values: Tensor,
    rows: Option<Arc<DistinctRows>>,
}

/// Validates the values that one worker has sent.
pub(crate) struct GradientCheck<'a> {
    pub(crate) worker: &'a WorkerId,
    pub(crate) hasher: &'a FixedState,
    pub(crate) threads: &'a dyn Threads,
}

impl GradientCheck<'_> {
    pub(crate) fn gradient(&self, table: Arc<Table>, gradients: Gradients) -> Result<Gradient> {
        match (&table.layout, gradients) {
            (
                Layout::Dense { shape, .. } | Layout::Buffer { shape, .. },
                Gradients::Dense(values),
            ) => {
                values.check_form(&table.name, table.dtype(), shape)?;
                if let Some(flaw) = first_flaw_in(&values, self.threads) {
                    return Err(flaw.at_index(&table.name, self.worker));
                }
                Ok(Gradient { table, values, rows: None })
            }
            (&Layout::Rows { width }, Gradients::Rows { keys, values }) => {
                self.rows(table, width, &keys, values)
            }
            (_, Gradients::Rows { .. }) => Err(table.wrong_kind("written by keys")),
            (_, Gradients::Dense(_)) => Err(table.wrong_kind("written without keys")),
            (_, Gradients::Compressed { .. }) => {
                Err(table.wrong_kind("assigned compressed values"))
            }
        }
    }

    /// Validates rows that are each followed by their optimizer state.
    pub(crate) fn records(
        &self,
        table: Arc<Table>,
        keys: &[u64],
        values: Tensor,
    ) -> Result<Gradient> {
        if !table.is_rows() {
            return Err(table.wrong_kind("written by keys"));
        }
        let width = table.row_len(true);
        self.rows(table, width, keys, values)
    }

    fn rows(
        &self,
        table: Arc<Table>,
        width: usize,
        keys: &[u64],
        values: Tensor,
    ) -> Result<Gradient> {
        let bad_value = |place: String, flaw: Flaw| flaw.at(place, &table.name, self.worker);
        at_most("keys in an update", keys.len(), MAX_KEYS)?;
        values.check_form(&table.name, table.dtype(), &[keys.len(), width])?;
        if let Some(flaw) = first_flaw_in(&values, self.threads) {
            return Err(bad_value(format!("key {}", keys[flaw.index / width]), flaw));
        }
        let rows = DistinctRows::new(keys, values.as_slice()?, width, table.placement, self.hasher);
        if let Some(flaw) = first_flaw(&rows.sums) {
            let key = rows.repeated_keys[flaw.index / width];
            return Err(bad_value(format!("key {key}, once its rows are summed"), flaw));
        }
        Ok(Gradient { table, values, rows: Some(rows.into()) })
    }
}

impl Gradient {
    /// Wraps the merge of validated gradients without checking again. A row table's `keys` must be distinct.
    pub(crate) fn merged(table: Arc<Table>, keys: Option<&[u64]>, values: Tensor) -> Self {
        let rows = keys.map(|keys| DistinctRows {
            width: table.record_len(),
            routes: KeysByShard::new(keys, table.placement),
            sources: (0..keys.len() as u32).map(Source::Given).collect(),
            sums: Vec::new(),
            repeated_keys: Vec::new(),
        });
        Self { table, values, rows: rows.map(Arc::new) }
    }

    /// A gradient of no rows, or a tensor of zeros.
    pub(crate) fn zero(table: Arc<Table>) -> Self {
        let values = Tensor::zeros(table.dtype(), &[table.layout.dense_len()]);
        let keys = table.is_rows().then_some(&[][..]);
        Self::merged(table, keys, values)
    }

    /// The dot product, in `f64`, with a gradient of the same table. Integers count as zeros.
    pub(crate) fn dot(&self, other: &Self) -> f64 {
        if self.table.is_rows() {
            let theirs: foldhash::HashMap<_, _> = other.all_rows().collect();
            return self
                .all_rows()
                .filter_map(|(key, row)| Some(dot(row, theirs.get(&key)?)))
                .sum();
        }
        if let (Ok(ours), Ok(theirs)) = (self.values.as_slice::<f32>(), other.values.as_slice()) {
            return dot(ours, theirs);
        }
        let [Ok(ours), Ok(theirs)] = [self, other].map(|one| one.values.to_dtype(DType::F64))
        else {
            return 0.0;
        };
        dot::<f64>(bytemuck::cast_slice(ours.as_bytes()), bytemuck::cast_slice(theirs.as_bytes()))
    }

    /// The values as they were pushed, before the rows of repeated keys were summed.
    pub(crate) fn whole(&self) -> &Tensor {
        &self.values
    }

    /// The rows of all shards, in an order that depends on the number of shards.
    pub(crate) fn all_rows(&self) -> impl Iterator<Item = (u64, &[f32])> {
        (0..self.table.shard_count).flat_map(|shard| self.rows(shard))
    }

    /// The values for `shard`'s [range](Table::range) of a dense table whose dtype is `T`.
    pub fn dense<T: Element>(&self, shard: usize) -> &[T] {
        assert_eq!(T::DTYPE, self.values.dtype());
        bytemuck::cast_slice(self.dense_bytes(shard))
    }

    /// Like [`dense`](Self::dense), but as bytes.
    pub fn dense_bytes(&self, shard: usize) -> &[u8] {
        self.table.part(&self.values, shard)
    }

    /// The distinct keys of a row table that `shard` holds, each with its gradient.
    pub fn rows(&self, shard: usize) -> impl ExactSizeIterator<Item = (u64, &[f32])> + Clone {
        let rows = self.rows.as_ref().expect("a row table");
        let given = bytemuck::cast_slice(self.values.as_bytes());
        rows.routes.of(shard).iter().map(move |route| (route.key, rows.get(route.position, given)))
    }

    /// The squared L2 norm, after the rows of each key are summed. It does not depend on the number of shards.
    pub(crate) fn sum_of_squares(&self) -> f64 {
        let (bytes, level) = (self.values.as_bytes(), SimdLevel::best());
        match &self.rows {
            Some(rows) => {
                let row = |position| rows.get(position, bytemuck::cast_slice(bytes));
                (0..rows.sources.len()).map(|position| sum_of_squares(row(position), level)).sum()
            }
            None if self.values.dtype() == DType::F32 => {
                sum_of_squares::<f32>(bytemuck::cast_slice(bytes), level)
            }
            None => sum_of_squares::<f64>(bytemuck::cast_slice(bytes), level),
        }
    }

    /// The number of distinct keys, which is 0 for a dense table or a buffer.
    pub(crate) fn row_count(&self) -> usize {
        self.rows.as_ref().map_or(0, |rows| rows.sources.len())
    }

    /// Fails if a key was given more than once. A gradient may repeat a key, but an edit may not.
    pub(crate) fn with_distinct_keys(self) -> Result<Self> {
        let Some(key) = self.rows.as_ref().and_then(|rows| rows.repeated_keys.first()) else {
            return Ok(self);
        };
        Err(Error::invalid(format!("key {key} is assigned twice")).in_table(&self.table.name))
    }

    /// Fails unless these values can be the table's weights: each row once, and within the range of its dtype.
    pub(crate) fn into_weights(self) -> Result<Self> {
        let largest = self.table.row_format.largest();
        let is_too_large =
            |(_, row): &(u64, &[f32])| row.iter().any(|weight| weight.abs() > largest);
        if self.table.row_format.is_narrow()
            && let Some((key, _)) = self.all_rows().find(is_too_large)
        {
            let problem = format!(
                "the row of key {key} has a value beyond {largest}, the largest of its dtype"
            );
            return Err(Error::invalid(problem).in_table(&self.table.name));
        }
        self.with_distinct_keys()
    }

    /// The memory that the table would gain if every row were new.
    pub(crate) fn most_new_bytes(&self) -> u64 {
        self.table.most_new_bytes(self.row_count() as u64)
    }

    pub(crate) fn release_memory(&mut self) {
        self.values.copy_if_recalled();
    }

    pub(crate) fn shards(&self) -> ShardSet {
        self.rows.as_ref().map_or_else(|| self.table.shards(), |rows| rows.routes.shards())
    }
}

/// Sums in eight lanes, which the compiler turns into SIMD.
fn dot<T: Copy + Into<f64>>(first: &[T], second: &[T]) -> f64 {
    let mut lanes = [0.0; 8];
    for (first, second) in first.chunks(lanes.len()).zip(second.chunks(lanes.len())) {
        for (lane, (&a, &b)) in lanes.iter_mut().zip(first.iter().zip(second)) {
            *lane += a.into() * b.into();
        }
    }
    lanes.iter().sum()
}

/// One row for each distinct key. Only the rows of repeated keys are copied.
#[derive(Debug)]
struct DistinctRows {
    width: usize,
    routes: KeysByShard,
    /// Indexed by a route's position.
    sources: Vec<Source>,
    sums: Vec<f32>,
    /// The key of each row of `sums`.
    repeated_keys: Vec<u64>,
}

#[derive(Clone, Copy, Debug)]
enum Source {
    Given(u32),
    Sum(u32),
}

impl DistinctRows {
    fn get<'a>(&'a self, position: usize, given: &'a [f32]) -> &'a [f32] {
        let (values, row) = match self.sources[position] {
            Source::Given(row) => (given, row),
            Source::Sum(row) => (self.sums.as_slice(), row),
        };
        &values[row as usize * self.width..][..self.width]
    }

    fn new(
        keys: &[u64],
        given: &[f32],
        width: usize,
        placement: Placement,
        hasher: &FixedState,
    ) -> Self {
        let (may_repeat, mut positions) =
            (sieve(keys, hasher), HashMap::with_hasher(hasher.clone()));
        let mut distinct = Vec::with_capacity(keys.len());
        let mut sources = Vec::with_capacity(keys.len());
        let (mut sums, mut repeated_keys) = (Vec::new(), Vec::new());

        for ((number, &key), row) in (0..).zip(keys).zip(given.chunks_exact(width)) {
            let own = sources.len();
            let position = if may_repeat(key) { *positions.entry(key).or_insert(own) } else { own };
            let Some(source) = sources.get_mut(position) else {
                distinct.push(key);
                sources.push(Source::Given(number));
                continue;
            };
            let sum = match *source {
                Source::Sum(sum) => sum as usize,
                Source::Given(first) => {
                    *source = Source::Sum(repeated_keys.len() as u32);
                    sums.extend_from_slice(&given[first as usize * width..][..width]);
                    repeated_keys.push(key);
                    repeated_keys.len() - 1
                }
            };
            for (total, value) in sums[sum * width..].iter_mut().zip(row) {
                *total += value;
            }
        }
        Self { width, routes: KeysByShard::new(&distinct, placement), sources, sums, repeated_keys }
    }
}

/// A filter that passes every key that occurs twice in `keys`, and about one in twenty of the rest. Its bits stay in
/// the CPU cache, where a map of all the keys would not.
fn sieve(keys: &[u64], hasher: &FixedState) -> impl Fn(u64) -> bool {
    let words = keys.len().div_ceil(4).next_power_of_two();
    let locate = move |key| {
        let hash = hasher.hash_one(key) as usize;
        ((hash / 64) & (words - 1), 1_u64 << (hash % 64))
    };
    let mut bits = vec![[0; 2]; words];
    for (word, bit) in keys.iter().copied().map(locate) {
        let [once, twice] = &mut bits[word];
        *twice |= *once & bit;
        *once |= bit;
    }
    move |key| {
        let (word, bit) = locate(key);
        bits[word][1] & bit != 0
    }
}
