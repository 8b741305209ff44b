//! Batches dispatches, with their uploads and downloads, into as few submissions as the staging and pass limits allow.
//!
//! The server's uploads pass through one `input` buffer on the device, a segment at a time, and all gathers
//! through one `output` buffer. So a table's bind groups never change, whatever a request's size.

use std::mem;
use std::ops::Range;

use bytemuck::{bytes_of, cast_slice};
use ps_core::Result;
use wgpu::{
    BindGroup, Buffer, BufferUsages, BufferView, CommandEncoder, ComputePipeline, MapMode,
    SubmissionIndex,
};

use super::staging::{MAX_SEGMENTS, Segments};
use super::{Gpu, Mapping, SEGMENT_BYTES, Work, lost};
use crate::shaders::{Params, Program};

/// The alignment of binding offsets, in bytes. No device requires more.
pub(crate) const ALIGNMENT: usize = 256;

/// On Metal each pass takes command buffers from a queue of limited length, and a submission of more than
/// about 1,365 passes loses the device.
const MAX_PASSES: usize = 256;

/// A kernel with its buffers. In `params`, lengths and offsets count floats.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Launch<'a> {
    pub(crate) program: Program,
    pub(crate) group: &'a BindGroup,
    pub(crate) params: Params,
}

/// Where a requested download will be in the [`Downloads`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spot {
    segment: usize,
    offset: usize,
    bytes: usize,
}

/// One run of a pipeline.
#[derive(Clone, Debug)]
pub(crate) struct Dispatch {
    pub(crate) pipeline: ComputePipeline,
    pub(crate) group: BindGroup,
    /// The offset of the bind group's dynamic binding, if it has one.
    pub(crate) offset: Option<u32>,
    pub(crate) groups: [u32; 2],
}

#[derive(Debug)]
enum Command {
    Dispatch(Dispatch),
    /// Copies from the current upload segment.
    Upload {
        from: usize,
        to: Buffer,
        at: usize,
        bytes: usize,
    },
    Download {
        from: Buffer,
        at: usize,
        to: Spot,
    },
    /// Zeroes this many bytes at the buffer's start, or the whole buffer.
    Clear(Buffer, Option<u64>),
}

#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) gpu: Gpu,
    pub(crate) input: Buffer,
    pub(crate) output: Buffer,
    up: Segments,
    down: Segments,
    /// Commands wait here until their upload segment is complete, since its copy to `input` must be encoded first.
    commands: Vec<Command>,
    /// Whether any waiting command reads its segment through `input`.
    needs_input: bool,
    encoder: Option<CommandEncoder>,
    /// How many compute passes the submission that is being built has.
    passes: usize,
    latest: Option<SubmissionIndex>,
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
            needs_input: false,
            encoder: None,
            passes: 0,
            latest: None,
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

    /// Queues a gather of the records in `work`, and returns where each will be in the [`Downloads`].
    pub(crate) fn gather(&mut self, launch: Launch<'_>, work: &Work<'_>) -> Result<Vec<Spot>> {
        let bytes = 4 * launch.params.width as usize;
        let mut spots = Vec::with_capacity(work.len());
        while spots.len() < work.len() {
            let most = self.download_room(bytes) / bytes;
            let count =
                self.dispatch(launch, work, spots.len()..work.len().min(spots.len() + most))?;
            let all = self.download(&self.output.clone(), 0, count * bytes);
            spots.extend((0..count).map(|record| Spot {
                offset: all.offset + record * bytes,
                bytes,
                ..all
            }));
        }
        Ok(spots)
    }

    /// Adds a dispatch whose data is already on the device, or [on its way](Self::upload).
    pub(crate) fn push(&mut self, dispatch: Dispatch) {
        self.passes += usize::from(!matches!(self.commands.last(), Some(Command::Dispatch(_))));
        self.commands.push(Command::Dispatch(dispatch));
    }

    /// Copies `bytes` into `to`, from byte `at` on.
    pub(crate) fn upload(&mut self, to: &Buffer, mut at: usize, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            self.make_room(|room| room > 0)?;
            let piece = bytes.split_off(..bytes.len().min(self.up.room())).expect("within it");
            let from = self.stage(piece.len(), [(0, piece)])?;
            self.commands.push(Command::Upload { from, to: to.clone(), at, bytes: piece.len() });
            at += piece.len();
        }
        Ok(())
    }

    /// Queues a download of `bytes` of `from`, starting at byte `at`. Requires that `bytes` fit one segment.
    pub(crate) fn download(&mut self, from: &Buffer, at: usize, bytes: usize) -> Spot {
        self.download_room(bytes);
        let to =
            Spot { offset: self.down.claim(bytes).1, segment: self.down.taken.len() - 1, bytes };
        self.commands.push(Command::Download { from: from.clone(), at, to });
        to
    }

    pub(crate) fn clear(&mut self, buffer: &Buffer, bytes: Option<u64>) {
        self.commands.push(Command::Clear(buffer.clone(), bytes));
    }

    /// Submits the queued commands, and waits only for the previous submission, so that the host stages the next push
    /// while the GPU runs this one.
    pub(crate) fn submit(&mut self) -> Result<()> {
        self.encode();
        let Some(encoder) = self.encoder.take() else { return Ok(()) };
        let passes = mem::take(&mut self.passes);
        self.gpu.count(|activity| activity.most_passes = activity.most_passes.max(passes));
        self.up.taken.iter().for_each(Buffer::unmap);
        let submission = self.latest.insert(self.gpu.submit(encoder)?);
        let uploads =
            Mapping::start(submission.clone(), mem::take(&mut self.up.taken), MapMode::Write);
        if let Some(previous) = self.in_flight.replace(uploads) {
            self.up.free.extend(previous.wait(&self.gpu)?);
        }
        Ok(())
    }

    /// Submits, waits for the GPU, and calls `read` with the downloads. Skips that wait if no download is pending.
    pub(crate) fn finish<T>(&mut self, read: impl FnOnce(&Downloads) -> T) -> Result<T> {
        self.submit()?;
        let Some(submission) = self.latest.clone().filter(|_| !self.down.taken.is_empty()) else {
            return Ok(read(&Downloads(Vec::new())));
        };
        self.gpu.count(|activity| activity.downloads += 1);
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

    /// Makes sure that the room in the current upload segment `is_enough`, by taking another segment if necessary.
    /// Submits first if the submission has reached its limit of segments or passes.
    fn make_room(&mut self, is_enough: impl Fn(usize) -> bool) -> Result<()> {
        let is_full = !is_enough(self.up.room()) && self.up.taken.len() == MAX_SEGMENTS;
        if is_full || self.passes >= MAX_PASSES {
            self.submit()?;
        }
        if !is_enough(self.up.room()) {
            self.encode();
            self.up.take_another(&self.gpu);
        }
        Ok(())
    }

    /// Claims `bytes` of the current upload segment, writes each piece at its offset within them, and
    /// returns where they start.
    fn stage<'a>(
        &mut self,
        bytes: usize,
        pieces: impl IntoIterator<Item = (usize, &'a [u8])>,
    ) -> Result<usize> {
        self.gpu.count(|activity| activity.uploaded_bytes += bytes as u64);
        let claimed = bytes.next_multiple_of(ALIGNMENT);
        let (segment, start) = self.up.claim(claimed);
        let _viewing = self.gpu.viewing();
        let mut view =
            segment.get_mapped_range_mut(start as u64..(start + claimed) as u64).map_err(lost)?;
        for (at, piece) in pieces {
            view.slice(at..at + piece.len()).copy_from_slice(piece);
        }
        Ok(start)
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
        self.make_room(|room| work.fitting(items.start..items.start + 1, room) > 0)?;
        let count = work.fitting(items.clone(), self.up.room());
        let items = items.start..items.start + count;

        let (words, sources) = (work.words(items.clone()), &work.sources[work.sources_of(items)]);
        let values_at = (ALIGNMENT + size_of_val(&*words)).next_multiple_of(ALIGNMENT);
        let values_bytes: usize = sources.iter().map(|(_, values)| 4 * values.len()).sum();
        let start = self.up.used;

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

        let values = sources.iter().scan(values_at, |at, (_, values)| {
            Some((mem::replace(at, *at + 4 * values.len()), cast_slice(values)))
        });
        let head = [(0, bytes_of(&params)), (ALIGNMENT, cast_slice(&words))];
        self.stage(values_at + values_bytes, head.into_iter().chain(values))?;

        self.needs_input = true;
        self.push(Dispatch {
            pipeline: self.gpu.pipeline(program),
            group: group.clone(),
            offset: Some(start as u32),
            groups: [program.groups(count, width), 1],
        });
        Ok(count)
    }

    /// Encodes the copy of the current segment, and the commands that were waiting for it.
    fn encode(&mut self) {
        if self.commands.is_empty() {
            return;
        }
        let encoder = self.encoder.get_or_insert_with(|| self.gpu.encoder());
        let segment = || self.up.taken.last().expect("something has been staged");
        if mem::take(&mut self.needs_input) {
            encoder.copy_buffer_to_buffer(segment(), 0, &self.input, 0, self.up.used as u64);
        }
        let is_dispatch = |command: &Command| matches!(command, Command::Dispatch(_));
        for run in self.commands.chunk_by(|first, second| is_dispatch(first) && is_dispatch(second))
        {
            match &run[0] {
                Command::Upload { from, to, at, bytes } => encoder.copy_buffer_to_buffer(
                    segment(),
                    *from as u64,
                    to,
                    *at as u64,
                    *bytes as u64,
                ),
                Command::Download { from, at, to } => encoder.copy_buffer_to_buffer(
                    from,
                    *at as u64,
                    &self.down.taken[to.segment],
                    to.offset as u64,
                    to.bytes as u64,
                ),
                Command::Clear(buffer, bytes) => encoder.clear_buffer(buffer, 0, *bytes),
                Command::Dispatch(_) => encode_pass(encoder, run),
            }
        }
        self.commands.clear();
    }
}

fn encode_pass(encoder: &mut CommandEncoder, dispatches: &[Command]) {
    let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
    for command in dispatches {
        if let Command::Dispatch(Dispatch { pipeline, group, offset, groups: [x, y] }) = command {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, group, offset.as_slice());
            pass.dispatch_workgroups(*x, *y, 1);
        }
    }
}

/// The mapped segments that hold the downloaded data.
#[derive(Debug)]
pub(crate) struct Downloads(Vec<BufferView>);

impl Downloads {
    pub(crate) fn get<T: bytemuck::Pod>(&self, spot: Spot) -> &[T] {
        cast_slice(&self.0[spot.segment][spot.offset..][..spot.bytes])
    }
}
