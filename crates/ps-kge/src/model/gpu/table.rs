//! One table's rows on the GPU, and the kernels that gather them into slots and update them.

use std::ops::Range;

use ps_core::{Adagrad, Result};
use ps_gpu::advanced::{Array, Kernel, KernelBuilder, Queue, adagrad_source};

use super::indices::{Layout, Placement, Slots};

/// Must match `table.wgsl`.
const THREADS: usize = 256;

/// A table's records, in as many chunks as the GPU's limit on an array requires. A resident record is a row followed by
/// its Adagrad state. A streamed record is a row, which the step replaces by its gradient.
#[derive(Debug)]
pub(super) struct Table {
    width: usize,
    record_len: usize,
    /// Whether the values are angles, which a slot holds as unit complex numbers.
    has_phases: bool,
    chunks: Vec<(Range<usize>, Array)>,
}

/// The rows of one table that a step has gathered into slots, with their gradients.
#[derive(Debug)]
pub(super) struct GatheredRows {
    pub(super) slots: Slots,
    /// The number of floats from one slot to the next.
    pub(super) stride: usize,
    pub(super) values: Array,
    /// One row for each example slot. Each candidate slot has `splits` rows, whose sum is its gradient.
    pub(super) gradients: Array,
    pub(super) splits: usize,
}

/// The array that holds the words of all steps in one submission.
#[derive(Clone, Copy, Debug)]
pub(super) struct WordArray<'a> {
    pub(super) queue: &'a Queue,
    pub(super) array: &'a Array,
    pub(super) layout: &'a Layout,
}

impl<'a> WordArray<'a> {
    /// Starts building a kernel that sees the current step's part of the array as `words`.
    pub(super) fn kernel(self, name: &'a str) -> KernelBuilder<'a> {
        self.queue.kernel(name).window("words", self.array, self.layout.len)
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
        let chunks = (0..rows).step_by(most).map(chunk).collect::<Result<_>>()?;
        Ok(Self { width, record_len, has_phases, chunks })
    }

    /// Uploads the table's leading records.
    pub(super) fn write(&self, queue: &mut Queue, records: &[f32]) -> Result<()> {
        let mut pieces = self.chunks.iter().zip(records.chunks(self.chunk_len()));
        pieces.try_for_each(|((_, array), piece)| queue.write(array, 0, piece))
    }

    /// The arguments with which [`Queue::read`] fills `records` with the table's leading records.
    pub(super) fn reads<'a>(
        &'a self,
        records: &'a mut [f32],
    ) -> impl Iterator<Item = (&'a Array, &'a mut [f32])> {
        self.chunks.iter().map(|(_, array)| array).zip(records.chunks_mut(self.chunk_len()))
    }

    /// The kernels that copy each slot's row, one for each chunk.
    pub(super) fn gather(
        &self,
        words: WordArray<'_>,
        copies: &GatheredRows,
    ) -> Result<Vec<Kernel>> {
        let kernel = |(rows, array): &(Range<usize>, Array)| {
            self.describe(words.kernel("gather"), rows, copies)
                .source(include_str!("shaders/gather.wgsl"))
                .reads("table", "array<f32>", array)
                .writes("copies", "array<f32>", &copies.values)
                .build((copies.slots.len * self.width).div_ceil(THREADS))
        };
        self.chunks.iter().map(kernel).collect()
    }

    /// The kernels that sum each distinct row's gradients, and then apply the optimizer or store the sum. There is one
    /// for each chunk.
    pub(super) fn update(
        &self,
        words: WordArray<'_>,
        copies: &GatheredRows,
        optimizer: Adagrad,
        diverged: &Array,
    ) -> Result<Vec<Kernel>> {
        let (Slots { first_candidate, len, max_distinct, order_at, starts_at, .. }, rule) =
            (copies.slots, adagrad_source(optimizer)?);
        let kernel = |(rows, array): &(Range<usize>, Array)| {
            self.describe(words.kernel("update"), rows, copies)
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
                .build((max_distinct * self.width).div_ceil(THREADS))
        };
        self.chunks.iter().map(kernel).collect()
    }

    fn describe<'a>(
        &self,
        kernel: KernelBuilder<'a>,
        rows: &Range<usize>,
        copies: &GatheredRows,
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
