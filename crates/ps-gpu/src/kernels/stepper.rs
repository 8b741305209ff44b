//! Applies an optimizer to ranges of the caller's own buffers.

use std::borrow::Cow;
use std::num::NonZero;
use std::ops::Range;

use ps_core::TILE_LEN;
use ps_core::limits::MAX_ROW_WIDTH;
use ps_core::{Error, Optimizer, Rates, Result};
use wgpu::{Buffer, BufferBinding, BufferSlice};

use crate::device::{ALIGNMENT, Gpu, Launch, Stream, Work};
use crate::shaders::{Params, Program, for_step};

/// The `f32` operands of one optimizer step: ranges of buffers with `STORAGE` usage, at any multiple of 4 bytes.
///
/// Ranges whose offsets are multiples of 16 bytes run about twice as fast. wgpu cannot read and write
/// one buffer in one dispatch, so the gradient needs a buffer of its own.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Ranges<'a> {
    /// The weights, which the step updates in place.
    pub weights: BufferSlice<'a>,
    /// The gradient, of the same length as the weights.
    pub gradient: BufferSlice<'a>,
    /// The optimizer state, laid out as [`Optimizer::initial_state`] makes it for all of the weights, or for each row
    /// in turn with row-wise Adagrad.
    pub state: Option<BufferSlice<'a>>,
    /// For row-wise Adagrad, the floats in a row.
    pub row_len: Option<usize>,
    /// The factor that the gradient is multiplied by, for a mean or for clipping.
    pub scale: f32,
}

impl<'a> Ranges<'a> {
    /// Weights and their gradient, which is all that plain SGD needs.
    pub fn new(weights: BufferSlice<'a>, gradient: BufferSlice<'a>) -> Self {
        Self { weights, gradient, state: None, row_len: None, scale: 1.0 }
    }

    /// Adds the optimizer's state.
    #[must_use]
    pub fn state(self, state: BufferSlice<'a>) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Sets the floats in a row, for row-wise Adagrad.
    #[must_use]
    pub fn row_len(self, row_len: usize) -> Self {
        Self { row_len: Some(row_len), ..self }
    }

    /// Sets the factor that the gradient is multiplied by.
    #[must_use]
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Validates the ranges, and returns the number of weights and the number of weights in each record.
    fn check(&self, optimizer: &Optimizer) -> Result<(usize, usize)> {
        let (len, is_rowwise) =
            (self.weights.size() as usize / 4, matches!(optimizer, Optimizer::RowwiseAdagrad(_)));
        let (record_len, state_len) = match self.row_len {
            None if !is_rowwise => (TILE_LEN, optimizer.state_len(len)),
            Some(row @ 1..=MAX_ROW_WIDTH) if is_rowwise && len.is_multiple_of(row) => {
                (row, len / row)
            }
            _ => {
                return Err(Error::invalid(
                    "row-wise Adagrad, and only it, needs a row_len of 1 to 65536 that divides the weights",
                ));
            }
        };
        let slices = [Some(self.weights), Some(self.gradient), self.state];
        let (bytes, expected) = (
            slices.map(|slice| slice.map_or(0, |slice| slice.size() as usize)),
            [4 * len, 4 * len, 4 * state_len],
        );
        let problem = if bytes != expected {
            format!("expected {expected:?} bytes of weights, gradient and state, got {bytes:?}")
        } else if slices.iter().flatten().any(|slice| !slice.offset().is_multiple_of(4)) {
            "each range must start at a multiple of 4 bytes".into()
        } else if [Some(self.weights), self.state]
            .iter()
            .flatten()
            .any(|slice| slice.buffer() == self.gradient.buffer())
        {
            "the gradient cannot share a buffer with the weights or the state".into()
        } else if self.state.is_some_and(|state| overlap(state, self.weights)) {
            "the weights and the state overlap".into()
        } else if !self.scale.is_finite() {
            format!("the scale must be finite, got {}", self.scale)
        } else {
            return Ok((len, record_len));
        };
        Err(Error::invalid(problem))
    }
}

/// Runs the optimizers' kernels on your own buffers, without a server. `examples/own_buffers.rs` is a whole program.
///
/// An element whose new weight or optimizer state would not be finite keeps its old values, as on the CPU.
#[derive(Debug)]
pub struct Stepper {
    stream: Stream,
    diverged: Buffer,
}

impl Stepper {
    /// A stepper for buffers of `gpu`'s device.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        gpu.catch(|| Ok(Self { stream: Stream::new(gpu), diverged: gpu.storage(1) }))
    }

    /// Submits optimizer step number `step`, counted from 1, to the device's queue. Waits only for the previous step.
    pub fn step(
        &mut self,
        optimizer: &Optimizer,
        rates: Rates,
        step: u64,
        ranges: Ranges<'_>,
    ) -> Result<()> {
        let (kind, params) = for_step(optimizer, rates, step)?;
        let (len, record_len) = ranges.check(optimizer)?;
        let gpu = self.stream.gpu.clone();
        let result = gpu.catch(|| {
            let mut done = 0;
            while done < len {
                let width = record_len.min(len - done);
                let state_width = optimizer.state_len(width);
                let count = ((len - done) / width)
                    .min((gpu.binding_bytes() - ALIGNMENT) / 4 / width.max(state_width));
                let state_start = done / record_len * optimizer.state_len(record_len);

                let [(gradient, gradient_at), (weights, weights_at)] =
                    [ranges.gradient, ranges.weights]
                        .map(|slice| bind(slice, done..done + count * width));
                let (state, state_at) = match ranges.state.filter(|_| state_width > 0) {
                    Some(slice) => bind(slice, state_start..state_start + count * state_width),
                    None => (self.stream.output.as_entire_buffer_binding(), 0),
                };
                let group = gpu.bind(
                    &self.stream.input,
                    [gradient, weights, state, self.diverged.as_entire_buffer_binding()],
                );
                let program = Program::new(
                    kind,
                    &[width, gradient_at as usize, weights_at as usize, state_at as usize],
                );
                let params = Params {
                    width: width as u32,
                    state_width: state_width as u32,
                    weights_at,
                    state_at,
                    gradient_at,
                    ..params
                };

                let mut work = Work::default();
                (0..count as u32)
                    .for_each(|slot| work.push(slot, [(ranges.scale, Cow::default())]));
                self.stream.run(Launch { program, group: &group, params }, &work)?;
                done += count * width;
            }
            self.stream.submit()
        });
        if result.is_err() {
            // Discards the half-built submission, which must not be submitted with the next step.
            self.stream = gpu.catch(|| Ok(Stream::new(&gpu)))?;
        }
        result
    }

    /// Waits for the submitted steps. Returns how many weights were left unchanged to keep them finite, since the
    /// previous call.
    pub fn take_diverged(&mut self) -> Result<u64> {
        self.stream.gpu.clone().catch(|| {
            let spot = self.stream.download(&self.diverged, 0, 4);
            self.stream.clear(&self.diverged, None);
            self.stream.finish(|downloads| u64::from(downloads.get::<u32>(spot)[0]))
        })
    }
}

fn overlap(a: BufferSlice<'_>, b: BufferSlice<'_>) -> bool {
    a.buffer() == b.buffer()
        && a.offset() < b.offset() + b.size()
        && b.offset() < a.offset() + a.size()
}

/// An aligned binding that covers `floats` of `slice`, and the index in the binding of the first of those floats.
fn bind(slice: BufferSlice<'_>, floats: Range<usize>) -> (BufferBinding<'_>, u32) {
    let start = slice.offset() + 4 * floats.start as u64;
    let lead = start % ALIGNMENT as u64;
    let size = NonZero::new(lead + 4 * floats.len() as u64);
    (BufferBinding { buffer: slice.buffer(), offset: start - lead, size }, lead as u32 / 4)
}
