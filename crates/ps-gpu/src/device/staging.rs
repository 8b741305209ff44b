//! The mappable staging buffers, called segments, through which data is uploaded and downloaded. Segments are reused,
//! since `Queue::write_buffer` allocates at each call and is several times slower.

use std::sync::mpsc;

use ps_core::Result;
use wgpu::{Buffer, BufferAsyncError, BufferUsages, MapMode, SubmissionIndex};

use super::gpu::TIMEOUT;
use super::{Gpu, lost};

/// The size of one segment.
pub(crate) const SEGMENT_BYTES: usize = 4 << 20;
/// The most segments of each direction in one submission.
pub(crate) const MAX_SEGMENTS: usize = 4;
/// The most bytes of downloads that may be pending at once. One segment is left over for each segment's unused end.
pub(crate) const DOWNLOAD_BYTES: usize = (MAX_SEGMENTS - 1) * SEGMENT_BYTES;
/// The memory that a stream allocates: two submissions' uploads, one submission's downloads, `input` and `output`.
pub(crate) const STAGING_BYTES: usize = (3 * MAX_SEGMENTS + 2) * SEGMENT_BYTES;

/// Buffers that become mapped once a submission has run.
#[derive(Debug)]
pub(crate) struct Mapping {
    submission: SubmissionIndex,
    buffers: Vec<Buffer>,
    mapped: mpsc::Receiver<Result<(), BufferAsyncError>>,
}

impl Mapping {
    pub(crate) fn start(submission: SubmissionIndex, buffers: Vec<Buffer>, mode: MapMode) -> Self {
        let (sender, mapped) = mpsc::sync_channel(buffers.len());
        for buffer in &buffers {
            let sender = sender.clone();
            buffer.map_async(mode, .., move |result| drop(sender.try_send(result)));
        }
        Self { submission, buffers, mapped }
    }

    pub(crate) fn wait(self, gpu: &Gpu) -> Result<Vec<Buffer>> {
        gpu.wait_for(Some(self.submission))?;
        // If another thread polls the device too, the callbacks may run there, a moment later.
        for _ in &self.buffers {
            self.mapped.recv_timeout(TIMEOUT).map_err(lost)?.map_err(lost)?;
        }
        Ok(self.buffers)
    }
}

/// A pool of segments for either uploads or downloads.
#[derive(Debug)]
pub(crate) struct Segments {
    usage: BufferUsages,
    pub(crate) free: Vec<Buffer>,
    /// The segments of the submission that is being built. Only the last has room.
    pub(crate) taken: Vec<Buffer>,
    /// How many bytes of the last segment are in use.
    pub(crate) used: usize,
}

impl Segments {
    pub(crate) fn new(usage: BufferUsages) -> Self {
        Self { usage, free: Vec::new(), taken: Vec::new(), used: 0 }
    }

    pub(crate) fn room(&self) -> usize {
        if self.taken.is_empty() { 0 } else { SEGMENT_BYTES - self.used }
    }

    pub(crate) fn take_another(&mut self, gpu: &Gpu) {
        assert!(self.taken.len() < MAX_SEGMENTS, "staging stays within what is counted for it");
        self.taken.push(self.free.pop().unwrap_or_else(|| gpu.buffer(SEGMENT_BYTES, self.usage)));
        self.used = 0;
    }

    /// Claims `bytes` of the last segment, and returns that segment and the offset of the claimed bytes.
    pub(crate) fn claim(&mut self, bytes: usize) -> (&Buffer, usize) {
        self.used += bytes;
        (self.taken.last().expect("there is room"), self.used - bytes)
    }
}
