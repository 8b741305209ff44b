//! One table's rows on the card, and the kernels that copy them into slots and update them.

use std::ops::Range;

use ps_core::{Adagrad, Result};
use ps_gpu::advanced::{Array, Kernel, KernelBuilder, Queue, adagrad_source};

use super::lists::{Layout, Placement, Slots};

/// As in the shaders.
const THREADS: usize = 256;

/// Records in as many arrays as the device's limits require. A resident record is a row and then its
/// Adagrad state. A streamed one is a row, which the step replaces by its gradient.
#[derive(Debug)]
pub(super) struct Table {
    width: usize,
    record_len: usize,
    /// Whether its values are angles, which a slot holds as complex numbers.
    has_phases: bool,
    chunks: Vec<(Range<usize>, Array)>,
}

/// A step's copies of one table's rows.
#[derive(Debug)]
pub(super) struct Copies {
    pub(super) slots: Slots,
    /// The floats from one slot to the next.
    pub(super) stride: usize,
    pub(super) values: Array,
    /// A row for each slot. The candidates have `splits` of them, which add up to their gradients.
    pub(super) gradients: Array,
    pub(super) splits: usize,
}

/// The words of the steps of one submission.
#[derive(Clone, Copy, Debug)]
pub(super) struct Words<'a> {
    pub(super) array: &'a Array,
    pub(super) layout: &'a Layout,
}

impl<'a> Words<'a> {
    /// Starts a kernel that sees one step's part as `words`.
    pub(super) fn kernel(self, queue: &'a Queue, name: &'a str) -> KernelBuilder<'a> {
        queue.kernel(name).window("words", self.array, self.layout.len)
    }
}

impl Table {
    pub(super) fn new(
        queue: &Queue,
        rows: usize,
        width: usize,
        has_phases: bool,
        placement: Placement,
    ) -> Result<Self> {
        let record_len = if placement == Placement::Resident { 2 * width } else { width };
        let most = (Queue::largest_array(queue.gpu()) / record_len).max(1);
        let chunk = |first: usize| {
            let rows = first..rows.min(first + most);
            Ok((rows.clone(), queue.array(rows.len() * record_len)?))
        };
        Ok(Self {
            width,
            record_len,
            has_phases,
            chunks: (0..rows).step_by(most).map(chunk).collect::<Result<_>>()?,
        })
    }

    /// Sets its first records.
    pub(super) fn write(&self, queue: &mut Queue, records: &[f32]) -> Result<()> {
        let mut pieces = self.chunks.iter().zip(records.chunks(self.chunk_len()));
        pieces.try_for_each(|((_, array), piece)| queue.write(array, 0, piece))
    }

    /// What [`Queue::read`] needs to fill `records` with its first ones.
    pub(super) fn reads<'a>(
        &'a self,
        records: &'a mut [f32],
    ) -> impl Iterator<Item = (&'a Array, &'a mut [f32])> {
        self.chunks.iter().map(|(_, array)| array).zip(records.chunks_mut(self.chunk_len()))
    }

    /// Copies each slot's row.
    pub(super) fn gather(
        &self,
        queue: &Queue,
        words: Words<'_>,
        copies: &Copies,
    ) -> Result<Vec<Kernel>> {
        let kernel = |(rows, array): &(Range<usize>, Array)| {
            self.describe(words.kernel(queue, "gather"), rows, copies)
                .source(include_str!("shaders/gather.wgsl"))
                .reads("table", "array<f32>", array)
                .writes("copies", "array<f32>", &copies.values)
                .build((copies.slots.len * self.width).div_ceil(THREADS))
        };
        self.chunks.iter().map(kernel).collect()
    }

    /// Sums each distinct row's gradients, and steps the row or replaces it by that sum.
    pub(super) fn update(
        &self,
        queue: &Queue,
        words: Words<'_>,
        copies: &Copies,
        optimizer: Adagrad,
        diverged: &Array,
    ) -> Result<Vec<Kernel>> {
        let (Slots { first_candidate, len, most_distinct, order_at, starts_at, .. }, rule) =
            (copies.slots, adagrad_source(optimizer)?);
        let kernel = |(rows, array): &(Range<usize>, Array)| {
            self.describe(words.kernel(queue, "update"), rows, copies)
                .source(&rule)
                .source(include_str!("shaders/update.wgsl"))
                .constant("IS_RESIDENT", words.layout.placement == Placement::Resident)
                .number("order_at", order_at)
                .number("starts_at", starts_at)
                .number("first_candidate", first_candidate)
                .number("candidates", len - first_candidate)
                .number("splits", copies.splits)
                .reads("gradients", "array<f32>", &copies.gradients)
                .writes("table", "array<f32>", array)
                .writes("diverged", "atomic<u32>", diverged)
                .build((most_distinct * self.width).div_ceil(THREADS))
        };
        self.chunks.iter().map(kernel).collect()
    }

    fn describe<'a>(
        &self,
        kernel: KernelBuilder<'a>,
        rows: &Range<usize>,
        copies: &Copies,
    ) -> KernelBuilder<'a> {
        kernel
            .source(include_str!("shaders/table.wgsl"))
            .constant("HAS_PHASES", self.has_phases)
            .number("first_row", rows.start)
            .number("rows", rows.len())
            .number("width", self.width)
            .number("record_len", self.record_len)
            .number("rows_at", copies.slots.rows_at)
            .number("slots", copies.slots.len)
            .number("stride", copies.stride)
    }

    fn chunk_len(&self) -> usize {
        self.chunks[0].0.len() * self.record_len
    }
}
