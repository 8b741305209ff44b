//! Benchmark workloads that measure a GPU's bandwidth for optimizer steps, copies and uploads.

use ps_core::{Optimizer, Rates, Result};
use wgpu::{Buffer, BufferUsages, MapMode};

use super::{Ranges, Stepper};
use crate::device::{Gpu, Mapping, lost};
use crate::shaders::every_kernel;

/// Buffers on a device, for benchmarks. Each method does its work `times` times, waits for the
/// device, and returns the bytes that were read and written.
#[derive(Debug)]
pub struct Workbench {
    gpu: Gpu,
    stepper: Stepper,
    values: Vec<f32>,
    staging: Buffer,
    gradient: Buffer,
    weights: Buffer,
    state: Buffer,
}

impl Workbench {
    /// The floats in a row, for row-wise Adagrad.
    const ROW_LEN: usize = 256;

    /// A name and an optimizer for each kernel variant, with all of the variant's options in use.
    pub fn kernels() -> Vec<(&'static str, Optimizer)> {
        every_kernel()
    }

    /// Buffers for `rows` rows of 256 weights.
    pub fn new(gpu: &Gpu, rows: usize) -> Result<Self> {
        let len = rows.max(1) * Self::ROW_LEN;
        let stepper = Stepper::new(gpu)?;
        let mut bench = gpu.catch(|| {
            let [gradient, weights, state] = [len, len, 3 * len].map(|floats| gpu.storage(floats));
            let staging = gpu.buffer(4 * len, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC);
            Ok(Self {
                gpu: gpu.clone(),
                stepper,
                values: vec![0.5; len],
                staging,
                gradient,
                weights,
                state,
            })
        })?;
        bench.upload(1)?;
        Ok(bench)
    }

    /// Runs optimizer steps with a gradient that is already on the GPU.
    pub fn step(&mut self, optimizer: &Optimizer, times: u64) -> Result<u64> {
        let mut ranges = Ranges::new(self.weights.slice(..), self.gradient.slice(..));
        ranges.row_len = matches!(optimizer, Optimizer::RowwiseAdagrad(_)).then_some(Self::ROW_LEN);
        let state_bytes =
            (4 * self.values.len() / Self::ROW_LEN * optimizer.state_len(Self::ROW_LEN)) as u64;
        ranges.state = (state_bytes > 0).then(|| self.state.slice(..state_bytes));
        // State left by another optimizer could be negative where this optimizer takes a square root.
        self.submit(|encoder| encoder.clear_buffer(&self.state, 0, Some(state_bytes)))?;
        (1..=times)
            .try_for_each(|step| self.stepper.step(optimizer, Rates::default(), step, ranges))?;
        self.gpu.finish()?;
        Ok(times * (3 * self.weights.size() + 2 * state_bytes))
    }

    /// Copies one GPU buffer to another, which shows the highest bandwidth that a kernel could reach.
    pub fn copy(&mut self, times: u64) -> Result<u64> {
        for _ in 0..times {
            self.submit(|encoder| {
                encoder.copy_buffer_to_buffer(&self.gradient, 0, &self.weights, 0, None)
            })?;
        }
        self.gpu.finish()?;
        Ok(times * 2 * self.weights.size())
    }

    /// Uploads a gradient from main memory to the GPU. Each byte counts once.
    pub fn upload(&mut self, times: u64) -> Result<u64> {
        for _ in 0..times {
            self.gpu.catch(|| {
                self.staging
                    .get_mapped_range_mut(..)
                    .map_err(lost)?
                    .copy_from_slice(bytemuck::cast_slice(&self.values));
                self.staging.unmap();
                let submission = self.submit(|encoder| {
                    encoder.copy_buffer_to_buffer(&self.staging, 0, &self.gradient, 0, None)
                })?;
                Mapping::start(submission, vec![self.staging.clone()], MapMode::Write)
                    .wait(&self.gpu)
            })?;
        }
        Ok(times * self.gradient.size())
    }

    fn submit(
        &self,
        encode: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<wgpu::SubmissionIndex> {
        self.gpu.catch(|| {
            let mut encoder = self.gpu.encoder();
            encode(&mut encoder);
            self.gpu.submit(encoder)
        })
    }
}
