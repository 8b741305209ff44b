//! One tensor that several shards fill at the same time, each in its own part.
//!
//! The rows of one answer belong to shards in no particular order, so the parts interleave and `split_at_mut` cannot
//! express them. The safe alternative, a buffer for each shard and a merge, would copy every pull twice; `cargo bench
//! --bench push_pull` shows that a pull costs about one copy.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::base::{DType, MAX_SHARDS, Tensor};
use crate::hardware::prefetch::{self, Cache};
use crate::table::{KeysByShard, RoutedKey, Table};

#[derive(Debug)]
pub(crate) struct Destination {
    /// Owns the memory. It is unshared, and untouched while any part is handed out.
    tensor: Tensor,
    start: NonNull<u8>,
    partition: Partition,
    /// For a look-up, whether each row is stored. Otherwise empty.
    pub(crate) found: Vec<AtomicBool>,
    /// A bit for each shard whose part has been handed out.
    claimed: AtomicU64,
}

#[derive(Debug)]
enum Partition {
    /// Disjoint byte ranges inside the tensor, one for each shard.
    Ranges(Vec<Range<usize>>),
    /// The tensor is `routes.len()` rows of `width` values of `f32`.
    Rows { routes: KeysByShard, width: usize },
}

// SAFETY: `start` points into `tensor`, which is `Send`.
unsafe impl Send for Destination {}
// SAFETY: a shared reference reaches the memory only through `claim`, which hands out each of the
// disjoint parts once.
unsafe impl Sync for Destination {}

impl Destination {
    /// `ranges` counts values, and must rise without overlapping.
    pub(crate) fn ranges(tensor: Tensor, ranges: impl Iterator<Item = Range<usize>>) -> Self {
        let size = tensor.dtype().size();
        let ranges: Vec<_> = ranges.map(|range| range.start * size..range.end * size).collect();
        let bounds = ranges.iter().flat_map(|range| [range.start, range.end]);
        assert!(bounds.chain([tensor.as_bytes().len()]).is_sorted());
        Self::new(tensor, Partition::Ranges(ranges))
    }

    pub(crate) fn rows(tensor: Tensor, routes: KeysByShard, width: usize) -> Self {
        assert_eq!(
            (tensor.dtype(), Some(tensor.len())),
            (DType::F32, routes.len().checked_mul(width))
        );
        Self::new(tensor, Partition::Rows { routes, width })
    }

    fn new(mut tensor: Tensor, partition: Partition) -> Self {
        // The partition was checked against `as_bytes`, which foreign memory need not agree with.
        let end = match &partition {
            Partition::Ranges(ranges) => ranges.last().map_or(0, |range| range.end),
            Partition::Rows { routes, width } => routes.len() * width * size_of::<f32>(),
        };
        let (size, bytes) = (tensor.dtype().size(), NonNull::from(tensor.as_mut_bytes()));
        assert!(end <= bytes.len() && bytes.addr().get().is_multiple_of(size));
        let start = bytes.cast();
        Self { tensor, start, partition, found: Vec::new(), claimed: AtomicU64::new(0) }
    }

    /// The part that `shard` fills. Later calls for the same shard return `None`.
    pub(crate) fn claim(&self, shard: usize) -> Option<Part<'_>> {
        assert!(shard < MAX_SHARDS);
        if self.claimed.fetch_or(1 << shard, Relaxed) >> shard & 1 == 1 {
            return None;
        }
        Some(match &self.partition {
            Partition::Ranges(ranges) => {
                let range = &ranges[shard];
                // SAFETY: `ranges` checked that this lies inside the tensor and overlaps no other
                // shard's, and the bit above gives it out only once.
                Part::Dense(unsafe {
                    slice::from_raw_parts_mut(self.start.add(range.start).as_ptr(), range.len())
                })
            }
            Partition::Rows { routes, width } => Part::Rows(RowsOut {
                routes: routes.of(shard).iter(),
                start: self.start.cast(),
                width: *width,
                found: &self.found,
                memory: PhantomData,
            }),
        })
    }

    /// Switches to a private copy of the tensor, if the caller has recalled its memory.
    pub(crate) fn release_memory(&mut self) {
        if self.tensor.copy_if_recalled() {
            self.start = NonNull::from(self.tensor.as_mut_bytes()).cast();
        }
    }

    pub(crate) fn finish(self) -> (Tensor, Vec<bool>) {
        (self.tensor, self.found.into_iter().map(AtomicBool::into_inner).collect())
    }
}

/// One shard's part of an answer.
#[derive(Debug)]
pub enum Part<'a> {
    /// The bytes of the shard's [range](crate::advanced::Table::range) of a dense table.
    Dense(&'a mut [u8]),
    /// The rows that the shard holds.
    Rows(RowsOut<'a>),
}

/// Yields the output slot of each row that a shard must look up.
#[derive(Debug)]
pub struct RowsOut<'a> {
    routes: slice::Iter<'a, RoutedKey>,
    start: NonNull<f32>,
    width: usize,
    found: &'a [AtomicBool],
    memory: PhantomData<&'a mut [f32]>,
}

impl RowsOut<'_> {
    /// The keys that the iterator has not yielded yet.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = u64> + Clone + '_ {
        self.routes.clone().map(|route| route.key)
    }
}

impl<'a> Iterator for RowsOut<'a> {
    type Item = RowOut<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(coming) = self.routes.as_slice().get(12) {
            prefetch::start(
                self.start.as_ptr().wrapping_add(coming.position * self.width),
                self.width,
                Cache::Second,
            );
        }
        let route = self.routes.next()?;
        // SAFETY: `KeysByShard` lists each position below its length once across all shards, and
        // `Destination::rows` checked that the tensor has that many rows of `f32`.
        let row = unsafe {
            slice::from_raw_parts_mut(
                self.start.add(route.position * self.width).as_ptr(),
                self.width,
            )
        };
        Some(RowOut { key: route.key, values: row, found: self.found.get(route.position) })
    }
}

/// The output slot of one row in an answer.
#[derive(Debug)]
pub struct RowOut<'a> {
    key: u64,
    values: &'a mut [f32],
    found: Option<&'a AtomicBool>,
}

impl<'a> RowOut<'a> {
    /// The row's key.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// Answers with a stored row, whose values the caller writes into the result.
    #[inline]
    pub fn stored(self) -> &'a mut [f32] {
        self.found.inspect(|found| found.store(true, Relaxed));
        self.values
    }

    /// Answers with the initial value of a row that `table` does not store.
    pub fn set_missing(self, table: &Table) {
        let (row, state) = self.values.split_at_mut(table.record_len());
        table.first_row(self.key, row);
        state.fill(table.initial_state_value());
    }
}
