//! Downloads records into their places in an answer, in batches that fit the staging buffers.

use std::cell::Cell;

use ps_core::Result;
use ps_core::advanced::RowOut;
use wgpu::Buffer;

use super::records::{Half, Place, Records};
use crate::device::{DOWNLOAD_BYTES, Spot, Stream};

/// The destination of one downloaded record.
pub(crate) enum Target<'a> {
    /// The start of this slice.
    Values(&'a mut [f32]),
    Row(RowOut<'a>),
}

/// Pending downloads, which one wait for the GPU completes together.
pub(crate) struct Reads<'s, 'a> {
    stream: &'s mut Stream,
    /// Each record's destination, and the staging spots of its weights and, if requested, its optimizer state.
    records: Vec<(Target<'a>, Spot, Option<Spot>)>,
    counters: Vec<(&'a Cell<u64>, Spot)>,
    bytes: usize,
}

impl<'s, 'a> Reads<'s, 'a> {
    pub(crate) fn new(stream: &'s mut Stream) -> Self {
        Self { stream, records: Vec::new(), counters: Vec::new(), bytes: 0 }
    }

    /// Requests the weights at each place, followed by their optimizer state if `with_state`.
    pub(crate) fn request(
        &mut self,
        records: &Records,
        with_state: bool,
        targets: impl Iterator<Item = (Place, Target<'a>)>,
    ) -> Result<()> {
        let mut group = Vec::new();
        for (place, target) in targets {
            let (width, state_width) = records.widths(place);
            let bytes = 4 * (width + if with_state { state_width } else { 0 });
            if self.bytes + bytes > DOWNLOAD_BYTES {
                self.gather(records, with_state, &mut group)?;
                self.finish()?;
            }
            self.bytes += bytes;
            group.push((place, target));
        }
        self.gather(records, with_state, &mut group)
    }

    /// Requests the GPU's count of diverged weights, to be added to `count`, and resets the counters.
    pub(crate) fn request_divergence(
        &mut self,
        records: &Records,
        count: &'a Cell<u64>,
    ) -> Result<()> {
        for buffer in records.divergence() {
            let spot = self.download(buffer, 0, 4)?;
            self.counters.push((count, spot));
            self.stream.clear(buffer, Some(4));
        }
        Ok(())
    }

    /// Requests the words of `buffer` from word `start` on.
    pub(crate) fn request_words(
        &mut self,
        buffer: &Buffer,
        start: usize,
        words: &'a mut [u32],
    ) -> Result<()> {
        let spot = self.download(buffer, 4 * start, size_of_val(words))?;
        self.records.push((Target::Values(bytemuck::cast_slice_mut(words)), spot, None));
        Ok(())
    }

    fn download(&mut self, buffer: &Buffer, at: usize, bytes: usize) -> Result<Spot> {
        if self.bytes + bytes > DOWNLOAD_BYTES {
            self.finish()?;
        }
        self.bytes += bytes;
        Ok(self.stream.download(buffer, at, bytes))
    }

    /// Submits the pending downloads, waits for the GPU, and fills their destinations.
    pub(crate) fn finish(&mut self) -> Result<()> {
        self.bytes = 0;
        self.stream.finish(|downloads| {
            for (count, spot) in self.counters.drain(..) {
                count.update(|count| count + u64::from(downloads.get::<u32>(spot)[0]));
            }
            for (target, weights, state) in self.records.drain(..) {
                let halves =
                    [weights].into_iter().chain(state).map(|spot| downloads.get::<f32>(spot));
                let mut values = match target {
                    Target::Row(row) => row.stored(),
                    Target::Values(values) => values,
                };
                for half in halves {
                    values
                        .split_off_mut(..half.len())
                        .expect("both halves fit")
                        .copy_from_slice(half);
                }
            }
        })
    }

    fn gather(
        &mut self,
        records: &Records,
        with_state: bool,
        group: &mut Vec<(Place, Target<'a>)>,
    ) -> Result<()> {
        let mut gather =
            |half| records.gather(self.stream, half, group.iter().map(|(place, _)| *place));
        let weights = gather(Half::Weights)?;
        let mut state = if with_state { gather(Half::State)? } else { Vec::new() }.into_iter();
        let spots = group.drain(..).zip(weights);
        self.records.extend(spots.map(|((_, target), weights)| (target, weights, state.next())));
        Ok(())
    }
}
