//! Gathers any number of dispatches, with their uploads and downloads, into one submission.
//!
//! All uploads pass through one `input` buffer on the device, a segment at a time, and all gathers
//! through one `output` buffer. So a table's bind groups never change, whatever a request's size.

use std::mem;
use std::ops::Range;

use bytemuck::{bytes_of, cast_slice};
use ps_core::Result;
use wgpu::{BindGroup, Buffer, BufferUsages, BufferView, CommandEncoder, ComputePipeline, MapMode};

use crate::Gpu;
use crate::gpu::lost;
use crate::params::Params;
use crate::program::Program;
use crate::staging::{Mapping, SEGMENT_BYTES, Segments};
use crate::work::Work;

/// No device asks for more of a binding's offset.
pub(crate) const ALIGNMENT: usize = 256;

/// A kernel with its buffers. In `params`, lengths and offsets count floats.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Launch<'a> {
    pub(crate) program: Program,
    pub(crate) group: &'a BindGroup,
    pub(crate) params: Params,
}

/// Where some values will be in the [`Downloads`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spot {
    segment: usize,
    offset: usize,
    bytes: usize,
}

#[derive(Debug)]
enum Command {
    Dispatch { pipeline: ComputePipeline, group: BindGroup, params_at: u32, groups: u32 },
    Download { from: Buffer, to: Spot },
    Clear(Buffer),
}

#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) gpu: Gpu,
    pub(crate) input: Buffer,
    pub(crate) output: Buffer,
    up: Segments,
    down: Segments,
    /// They wait until their segment is full, since its copy to `input` must come first.
    commands: Vec<Command>,
    encoder: Option<CommandEncoder>,
    /// The uploads of the submission that the device may still be running.
    in_flight: Option<Mapping>,
}

impl Stream {
    pub(crate) fn new(gpu: &Gpu) -> Self {
        Self {
            gpu: gpu.clone(),
            input: gpu.buffer(
                SEGMENT_BYTES,
                BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_DST,
            ),
            output: gpu.storage(SEGMENT_BYTES / 4),
            up: Segments::new(BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC),
            down: Segments::new(BufferUsages::MAP_READ | BufferUsages::COPY_DST),
            commands: Vec::new(),
            encoder: None,
            in_flight: None,
        }
    }

    /// Runs a kernel on `work`, in as many dispatches as that takes.
    pub(crate) fn run(&mut self, launch: Launch<'_>, work: &Work<'_>) -> Result<()> {
        let mut done = 0;
        while done < work.len() {
            done += self.dispatch(launch, work, done..work.len())?;
        }
        Ok(())
    }

    /// Runs a gather on `work`, and returns where each of its records will be.
    pub(crate) fn gather(&mut self, launch: Launch<'_>, work: &Work<'_>) -> Result<Vec<Spot>> {
        let bytes = 4 * launch.params.width as usize;
        let mut spots = Vec::with_capacity(work.len());
        while spots.len() < work.len() {
            let most = self.download_room(bytes) / bytes;
            let count =
                self.dispatch(launch, work, spots.len()..work.len().min(spots.len() + most))?;
            let all = self.download(&self.output.clone(), count * bytes);
            spots.extend((0..count).map(|record| Spot {
                offset: all.offset + record * bytes,
                bytes,
                ..all
            }));
        }
        Ok(spots)
    }

    /// Brings down the first `bytes` of `from`.
    pub(crate) fn download(&mut self, from: &Buffer, bytes: usize) -> Spot {
        self.download_room(bytes);
        let to =
            Spot { offset: self.down.claim(bytes).1, segment: self.down.taken.len() - 1, bytes };
        self.commands.push(Command::Download { from: from.clone(), to });
        to
    }

    pub(crate) fn clear(&mut self, buffer: &Buffer) {
        self.commands.push(Command::Clear(buffer.clone()));
    }

    /// Submits what has been gathered, and waits only for the submission before it. So the host
    /// stages the next push while the device runs this one.
    pub(crate) fn submit(&mut self) -> Result<Option<wgpu::SubmissionIndex>> {
        self.encode();
        let Some(encoder) = self.encoder.take() else { return Ok(None) };
        self.up.taken.iter().for_each(Buffer::unmap);
        let submission = self.gpu.submit(encoder)?;
        let uploads =
            Mapping::start(submission.clone(), mem::take(&mut self.up.taken), MapMode::Write);
        if let Some(previous) = self.in_flight.replace(uploads) {
            self.up.free.extend(previous.wait(&self.gpu)?);
        }
        Ok(Some(submission))
    }

    /// Submits, waits, and shows `read` what has come down. With nothing to come, it does not wait.
    pub(crate) fn finish<T>(&mut self, read: impl FnOnce(&Downloads) -> T) -> Result<T> {
        let Some(submission) = self.submit()?.filter(|_| !self.down.taken.is_empty()) else {
            return Ok(read(&Downloads(Vec::new())));
        };
        self.gpu.count_download();
        let buffers = Mapping::start(submission, mem::take(&mut self.down.taken), MapMode::Read)
            .wait(&self.gpu)?;
        let _viewing = self.gpu.viewing();
        let views = buffers.iter().map(|buffer| buffer.get_mapped_range(..).map_err(lost));
        let result = read(&Downloads(views.collect::<Result<_>>()?));
        buffers.iter().for_each(Buffer::unmap);
        self.down.free.extend(buffers);
        Ok(result)
    }

    fn download_room(&mut self, least: usize) -> usize {
        if self.down.room() < least {
            self.down.take_another(&self.gpu);
        }
        self.down.room()
    }

    /// Stages and dispatches as many of `items` as fit, and returns their number.
    fn dispatch(
        &mut self,
        Launch { program, group, mut params }: Launch<'_>,
        work: &Work<'_>,
        items: Range<usize>,
    ) -> Result<usize> {
        let width = params.width as usize;
        let items = items.start..items.end.min(items.start + program.max_records(width));
        if work.fitting(items.start..items.start + 1, self.up.room()) == 0 {
            self.encode();
            self.up.take_another(&self.gpu);
        }
        let count = work.fitting(items.clone(), self.up.room());
        let items = items.start..items.start + count;

        let (words, sources) = (work.words(items.clone()), &work.sources[work.sources_of(items)]);
        let values_at = (ALIGNMENT + size_of_val(&*words)).next_multiple_of(ALIGNMENT);
        let values_bytes: usize = sources.iter().map(|(_, values)| 4 * values.len()).sum();
        let bytes = (values_at + values_bytes).next_multiple_of(ALIGNMENT);
        let (segment, start) = self.up.claim(bytes);

        params.records = count as u32;
        params.items_at = ((start + ALIGNMENT) / 4) as u32;
        params.sources_at = params.items_at + 3 * params.records;
        if values_bytes > 0 {
            params.gradient_at = ((start + values_at) / 4) as u32;
        }
        for floats in [
            &mut params.width,
            &mut params.state_width,
            &mut params.weights_at,
            &mut params.state_at,
            &mut params.gradient_at,
        ] {
            *floats /= program.lanes as u32;
        }

        let _viewing = self.gpu.viewing();
        let mut view =
            segment.get_mapped_range_mut(start as u64..(start + bytes) as u64).map_err(lost)?;
        let mut write = |at: usize, bytes: &[u8]| {
            view.slice(at..at + bytes.len()).copy_from_slice(bytes);
            at + bytes.len()
        };
        write(0, bytes_of(&params));
        write(ALIGNMENT, cast_slice(&words));
        sources.iter().fold(values_at, |at, (_, values)| write(at, cast_slice(values)));

        let (pipeline, groups) = (self.gpu.pipeline(program), program.groups(count, width));
        self.commands.push(Command::Dispatch {
            pipeline,
            group: group.clone(),
            params_at: start as u32,
            groups,
        });
        Ok(count)
    }

    /// Encodes the copy of the current segment, and the commands that were waiting for it.
    fn encode(&mut self) {
        if self.commands.is_empty() {
            return;
        }
        let encoder = self.encoder.get_or_insert_with(|| self.gpu.encoder());
        if let Some(segment) = self.up.taken.last() {
            encoder.copy_buffer_to_buffer(segment, 0, &self.input, 0, self.up.used as u64);
        }
        let is_dispatch = |command: &Command| matches!(command, Command::Dispatch { .. });
        for run in self.commands.chunk_by(|first, second| is_dispatch(first) && is_dispatch(second))
        {
            match &run[0] {
                Command::Download { from, to } => encoder.copy_buffer_to_buffer(
                    from,
                    0,
                    &self.down.taken[to.segment],
                    to.offset as u64,
                    to.bytes as u64,
                ),
                Command::Clear(buffer) => encoder.clear_buffer(buffer, 0, None),
                Command::Dispatch { .. } => encode_pass(encoder, run),
            }
        }
        self.commands.clear();
    }
}

fn encode_pass(encoder: &mut CommandEncoder, dispatches: &[Command]) {
    let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
    for command in dispatches {
        if let Command::Dispatch { pipeline, group, params_at, groups } = command {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, group, &[*params_at]);
            pass.dispatch_workgroups(*groups, 1, 1);
        }
    }
}

/// What one submission brought down.
#[derive(Debug)]
pub(crate) struct Downloads(Vec<BufferView>);

impl Downloads {
    pub(crate) fn get<T: bytemuck::Pod>(&self, spot: Spot) -> &[T] {
        cast_slice(&self.0[spot.segment][spot.offset..][..spot.bytes])
    }
}
