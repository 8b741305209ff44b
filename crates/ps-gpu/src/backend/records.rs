//! Stores one table's records on the GPU, in as many buffers as the device's limits require.

use std::borrow::Cow;

use ps_core::Result;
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

/// The buffers for records of one width. A record's optimizer state is laid out as on the CPU.
#[derive(Debug)]
struct Chunk {
    width: usize,
    state_width: usize,
    state: Buffer,
    /// Laid out as `Diverged` in `prelude.wgsl`.
    diverged: Buffer,
    step_group: BindGroup,
    gather_group: BindGroup,
}

#[derive(Debug, Default)]
pub(crate) struct Records {
    chunks: Vec<Chunk>,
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
        let [step_group, gather_group] =
            [&state, &stream.output].map(|second| bind(stream, [&weights, second, &diverged]));
        let chunk = self.chunks.len() as u32;
        self.chunks.push(Chunk { width, state_width, state, diverged, step_group, gather_group });
        (0..count as u32).map(move |slot| Place { chunk, slot })
    }

    /// Drops every chunk. wgpu frees the memory once the work that is queued for it has run.
    pub(crate) fn release(&mut self) {
        self.chunks.clear();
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
            stream.run(
                launch(kind, &chunk.step_group, params, chunk.width, chunk.state_width),
                work,
            )?;
        }
        Ok(())
    }

    /// Sets the weights of distinct records, and fills their optimizer state with `initial_state`.
    pub(crate) fn write<'a>(
        &self,
        stream: &mut Stream,
        initial_state: f32,
        rows: impl Iterator<Item = (Place, Cow<'a, [f32]>)>,
    ) -> Result<()> {
        self.run(
            stream,
            Kind::Scatter,
            Params { initial_state, ..Params::default() },
            &self.plan_writes(rows),
        )
    }

    /// Sets the weights of distinct records, and keeps their optimizer state.
    pub(crate) fn write_weights<'a>(
        &self,
        stream: &mut Stream,
        rows: impl Iterator<Item = (Place, Cow<'a, [f32]>)>,
    ) -> Result<()> {
        for (chunk, work) in self.chunks.iter().zip(&self.plan_writes(rows)) {
            stream.run(
                launch(Kind::Scatter, &chunk.step_group, Params::default(), chunk.width, 0),
                work,
            )?;
        }
        Ok(())
    }

    /// Sets the optimizer state of distinct records.
    pub(crate) fn write_state<'a>(
        &self,
        stream: &mut Stream,
        rows: impl Iterator<Item = (Place, Cow<'a, [f32]>)>,
    ) -> Result<()> {
        for (chunk, work) in self
            .chunks
            .iter()
            .zip(&self.plan_writes(rows))
            .filter(|(chunk, _)| chunk.state_width > 0)
        {
            let group = bind(stream, [&chunk.state, &stream.output, &chunk.diverged]);
            stream.run(
                launch(Kind::Scatter, &group, Params::default(), chunk.state_width, 0),
                work,
            )?;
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
                Half::Weights => (Cow::Borrowed(&chunk.gather_group), chunk.width),
                Half::State => (
                    Cow::Owned(bind(stream, [&chunk.state, &stream.output, &chunk.diverged])),
                    chunk.state_width,
                ),
            };
            spots.push(
                stream
                    .gather(launch(Kind::Gather, &group, Params::default(), width, 0), work)?
                    .into_iter(),
            );
        }
        Ok(places
            .map(|place| spots[place.chunk as usize].next().expect("a spot for each place"))
            .collect())
    }

    fn plan_writes<'a>(
        &self,
        rows: impl Iterator<Item = (Place, Cow<'a, [f32]>)>,
    ) -> Vec<Work<'a>> {
        let mut plan = self.plan();
        rows.for_each(|(place, values)| {
            plan[place.chunk as usize].push(place.slot, [(1.0, values)])
        });
        plan
    }
}

fn bind(stream: &Stream, [first, second, diverged]: [&Buffer; 3]) -> BindGroup {
    stream.gpu.bind(
        &stream.input,
        [&stream.input, first, second, diverged].map(Buffer::as_entire_buffer_binding),
    )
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
