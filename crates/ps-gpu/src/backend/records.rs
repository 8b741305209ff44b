//! Stores one table's records on the GPU, in as many buffers as the device's limits require.

use std::borrow::Cow;

use ps_core::Result;
use ps_core::advanced::Table;
use wgpu::{BindGroup, Buffer};

use crate::device::{Launch, Spot, Stream, Work};
use crate::shaders::{Kind, Params, Program};

/// A record's location on the GPU: a chunk, and a slot within the chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) chunk: u32,
    pub(crate) slot: u32,
}

/// The two parts of a record, which lie in separate buffers: the weights and the optimizer state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Half {
    Weights,
    State,
}

/// New values for distinct records.
pub(crate) type Values<'a> = Vec<(Place, Cow<'a, [f32]>)>;

/// The buffers for records of one width. A record's optimizer state is laid out as on the CPU.
#[derive(Debug)]
struct Chunk {
    width: usize,
    state_width: usize,
    /// Laid out as `Diverged` in `prelude.wgsl`.
    diverged: Buffer,
    step_group: BindGroup,
    gather_group: BindGroup,
    /// Binds the optimizer state in place of the weights, so that a scatter or a gather works on the state.
    state_group: BindGroup,
}

/// Records never move on the GPU. The place of a removed record is reused for the next new record.
#[derive(Debug, Default)]
pub(crate) struct Records {
    chunks: Vec<Chunk>,
    /// The place of each slot of the table's index.
    pub(crate) places: Vec<Place>,
    pub(crate) free: Vec<Place>,
}

impl Records {
    /// Each chunk's divergence buffer: a word that counts the weights that optimizer steps left unchanged to keep them
    /// finite, and then a bit for each record that has such a weight.
    pub(crate) fn divergence(&self) -> impl Iterator<Item = &Buffer> {
        self.chunks.iter().map(|chunk| &chunk.diverged)
    }

    /// Adds a chunk for `wanted` records, or for as many as one binding holds. Returns the new places.
    pub(crate) fn grow(
        &mut self,
        stream: &Stream,
        wanted: usize,
        width: usize,
        state_width: usize,
    ) -> impl DoubleEndedIterator<Item = Place> + use<> {
        let gpu = &stream.gpu;
        let count = wanted.min(gpu.binding_bytes() / 4 / width.max(state_width)).max(1);
        let [weights, state] = [width, state_width].map(|floats| gpu.storage(count * floats));
        let diverged = gpu.storage(1 + count.div_ceil(32));
        let step_group = bind(stream, [&weights, &state, &diverged]);
        let gather_group = bind(stream, [&weights, &stream.output, &diverged]);
        let state_group = bind(stream, [&state, &stream.output, &diverged]);
        let chunk = self.chunks.len() as u32;
        self.chunks.push(Chunk {
            width,
            state_width,
            diverged,
            step_group,
            gather_group,
            state_group,
        });
        (0..count as u32).map(move |slot| Place { chunk, slot })
    }

    /// Drops every chunk if no record is left. wgpu frees the memory once the work that is queued for it has run.
    pub(crate) fn release_if_empty(&mut self) {
        if self.places.is_empty() {
            *self = Self::default();
        }
    }

    /// How many floats a record's weights have, and how many its optimizer state has.
    pub(crate) fn widths(&self, place: Place) -> (usize, usize) {
        let Chunk { width, state_width, .. } = self.chunks[place.chunk as usize];
        (width, state_width)
    }

    /// An empty list of work for each chunk.
    pub(crate) fn plan<'a>(&self) -> Vec<Work<'a>> {
        self.chunks.iter().map(|_| Work::default()).collect()
    }

    /// Runs an optimizer, or a scatter, on each chunk's work.
    pub(crate) fn run(
        &self,
        stream: &mut Stream,
        kind: Kind,
        params: Params,
        plan: &[Work<'_>],
    ) -> Result<()> {
        for (chunk, work) in self.chunks.iter().zip(plan) {
            let launch = launch(kind, &chunk.step_group, params, chunk.width, chunk.state_width);
            stream.run(launch, work)?;
        }
        Ok(())
    }

    /// Sets the weights of records, and gives them fresh optimizer state.
    pub(crate) fn reset(&self, stream: &mut Stream, table: &Table, rows: Values<'_>) -> Result<()> {
        let params = Params { initial_state: table.initial_state_value(), ..Params::default() };
        self.run(stream, Kind::Scatter, params, &self.plan_writes(rows))
    }

    /// Sets one half of records, and keeps the other half.
    pub(crate) fn write(&self, stream: &mut Stream, half: Half, rows: Values<'_>) -> Result<()> {
        for (chunk, work) in self.chunks.iter().zip(&self.plan_writes(rows)) {
            let (group, width) = match half {
                Half::Weights => (&chunk.step_group, chunk.width),
                Half::State if chunk.state_width == 0 => continue,
                Half::State => (&chunk.state_group, chunk.state_width),
            };
            stream.run(launch(Kind::Scatter, group, Params::default(), width, 0), work)?;
        }
        Ok(())
    }

    /// Queues a download of the weights or the optimizer state at each of `places`. Requires that this half of the
    /// records is not empty.
    pub(crate) fn gather(
        &self,
        stream: &mut Stream,
        half: Half,
        places: impl Iterator<Item = Place> + Clone,
    ) -> Result<Vec<Spot>> {
        let mut plan = self.plan();
        places.clone().for_each(|place| plan[place.chunk as usize].push(place.slot, []));
        let mut spots = Vec::new();
        for (chunk, work) in self.chunks.iter().zip(&plan) {
            let (group, width) = match half {
                Half::Weights => (&chunk.gather_group, chunk.width),
                Half::State => (&chunk.state_group, chunk.state_width),
            };
            let launch = launch(Kind::Gather, group, Params::default(), width, 0);
            spots.push(stream.gather(launch, work)?.into_iter());
        }
        let spot =
            |place: Place| spots[place.chunk as usize].next().expect("a spot for each place");
        Ok(places.map(spot).collect())
    }

    fn plan_writes<'a>(&self, rows: Values<'a>) -> Vec<Work<'a>> {
        let mut plan = self.plan();
        for (place, values) in rows {
            plan[place.chunk as usize].push(place.slot, [(1.0, values)]);
        }
        plan
    }
}

fn bind(stream: &Stream, [first, second, diverged]: [&Buffer; 3]) -> BindGroup {
    let buffers = [&stream.input, first, second, diverged];
    stream.gpu.bind(&stream.input, buffers.map(Buffer::as_entire_buffer_binding))
}

fn launch(
    kind: Kind,
    group: &BindGroup,
    params: Params,
    width: usize,
    state_width: usize,
) -> Launch<'_> {
    let params = Params { width: width as u32, state_width: state_width as u32, ..params };
    Launch { program: Program::new(kind, &[width, state_width]), group, params }
}
