//! Allocates arrays, uploads and downloads their values, and runs kernels, all in the order of the calls.

use bytemuck::cast_slice;
use ps_core::{DeviceFault, Error, Result};
use wgpu::{Buffer, DeviceType};

use super::{Kernel, KernelBuilder};
use crate::device::{DOWNLOAD_BYTES, Dispatch, Gpu, SEGMENT_BYTES, Spot, Stream};

/// An array of 32-bit words on a GPU. Clones share the memory.
#[derive(Clone, Debug)]
pub struct Array(pub(super) Buffer);

/// An ordered queue of work for one GPU. Nothing starts before [`submit`](Self::submit) or [`read`](Self::read), unless
/// the staging buffers fill up. After an error, drop the queue.
#[derive(Debug)]
pub struct Queue {
    stream: Stream,
}

impl Queue {
    /// An empty queue.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        gpu.catch(|| Ok(Self { stream: Stream::new(gpu) }))
    }

    /// The GPU that the queue submits to.
    pub fn gpu(&self) -> &Gpu {
        &self.stream.gpu
    }

    /// The most words in one array.
    pub fn largest_array(gpu: &Gpu) -> usize {
        gpu.largest_binding() / 16 * 4
    }

    /// The most floating-point operations to put in one submission. A slow GPU of this kind runs them in under a
    /// second, well within the 2 s after which Windows resets a GPU. A software adapter has no such watchdog.
    pub fn submission_flops(gpu: &Gpu) -> f64 {
        match gpu.info().device_type {
            DeviceType::DiscreteGpu => 2e11,
            DeviceType::IntegratedGpu | DeviceType::VirtualGpu | DeviceType::Other => 4e10,
            DeviceType::Cpu => 2e10,
        }
    }

    /// An array of zeros.
    pub fn array(&self, words: usize) -> Result<Array> {
        let (gpu, most) = (self.gpu(), Self::largest_array(self.gpu()));
        if words > most {
            let cause =
                format!("an array needs {} bytes, and can have at most {}", 4 * words, 4 * most);
            return Err(Error::Device { fault: DeviceFault::OutOfMemory, cause });
        }
        gpu.catch(|| Ok(Array(gpu.storage(words))))
    }

    /// Starts to describe a kernel whose entry point is `main`.
    pub fn kernel<'a>(&'a self, name: &'a str) -> KernelBuilder<'a> {
        KernelBuilder::new(self.gpu(), name)
    }

    /// Sets the words of `array` from `start` on.
    pub fn write<T: bytemuck::Pod>(
        &mut self,
        array: &Array,
        start: usize,
        values: &[T],
    ) -> Result<()> {
        self.gpu().clone().catch(|| self.stream.upload(&array.0, 4 * start, cast_slice(values)))
    }

    /// Sets every word of `array` to 0.
    pub fn clear(&mut self, array: &Array) {
        self.stream.clear(&array.0, None);
    }

    /// Queues one run of `kernel`. If the kernel has a [window](KernelBuilder::window), the window starts at word
    /// `window` of its array.
    pub fn run(&mut self, Kernel(dispatch): &Kernel, window: usize) {
        let offset = dispatch.offset.map(|_| 4 * window as u32);
        self.stream.push(Dispatch { offset, ..dispatch.clone() });
    }

    /// Submits the queued work, and waits only for the previous submission.
    pub fn submit(&mut self) -> Result<()> {
        self.gpu().clone().catch(|| self.stream.submit())
    }

    /// Submits the queued work, waits for it, and fills each slice from the start of its array.
    pub fn read<'a>(
        &mut self,
        parts: impl IntoIterator<Item = (&'a Array, &'a mut [f32])>,
    ) -> Result<()> {
        self.gpu().clone().catch(|| {
            let (mut asked, mut bytes) = (Vec::new(), 0);
            for (Array(buffer), values) in parts {
                // Pieces this small leave little of a segment unused.
                let len = SEGMENT_BYTES / 16;
                for (start, piece) in (0..).step_by(len).zip(values.chunks_mut(len)) {
                    bytes += size_of_val(piece);
                    if bytes > DOWNLOAD_BYTES {
                        fill(&mut self.stream, &mut asked)?;
                        bytes = size_of_val(piece);
                    }
                    asked
                        .push((self.stream.download(buffer, 4 * start, size_of_val(piece)), piece));
                }
            }
            fill(&mut self.stream, &mut asked)
        })
    }
}

fn fill(stream: &mut Stream, asked: &mut Vec<(Spot, &mut [f32])>) -> Result<()> {
    stream.finish(|downloads| {
        asked.drain(..).for_each(|(spot, piece)| piece.copy_from_slice(downloads.get(spot)))
    })
}
