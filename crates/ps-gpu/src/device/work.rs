//! Describes the records of a dispatch in the form that the shaders read.

use std::borrow::Cow;
use std::ops::Range;

use super::{ALIGNMENT, SEGMENT_BYTES};

/// The records of one chunk that a kernel works on. Each record has sources: scaled values whose sum is its gradient.
#[derive(Debug, Default)]
pub(crate) struct Work<'a> {
    slots: Vec<u32>,
    /// For each slot, the index in `sources` at which the slot's sources end.
    ends: Vec<usize>,
    /// Each source's scale and values. Empty values mean that the gradient is already on the GPU, at the record with
    /// the slot's number.
    pub(crate) sources: Vec<(f32, Cow<'a, [f32]>)>,
}

impl<'a> Work<'a> {
    pub(crate) fn push(
        &mut self,
        slot: u32,
        sources: impl IntoIterator<Item = (f32, Cow<'a, [f32]>)>,
    ) {
        let start = self.sources.len();
        self.sources.extend(sources);
        // One record's sources must fit one segment. In the rare case that they might not, the host sums them.
        if self.upload_bytes(start..self.sources.len()) > SEGMENT_BYTES / 2 {
            let mut sum = vec![0.0; self.sources[start].1.len()];
            for (scale, values) in self.sources.drain(start..) {
                sum.iter_mut().zip(&*values).for_each(|(total, value)| *total += scale * value);
            }
            self.sources.push((1.0, sum.into()));
        }
        self.slots.push(slot);
        self.ends.push(self.sources.len());
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn sources_of(&self, items: Range<usize>) -> Range<usize> {
        let end_of = |count: usize| count.checked_sub(1).map_or(0, |last| self.ends[last]);
        end_of(items.start)..end_of(items.end)
    }

    fn upload_bytes(&self, sources: Range<usize>) -> usize {
        self.sources[sources].iter().map(|(_, values)| 8 + 4 * values.len()).sum()
    }

    /// How many of `items` fit `room` bytes, together with their parameters and the padding.
    pub(crate) fn fitting(&self, items: Range<usize>, room: usize) -> usize {
        let mut bytes = 3 * ALIGNMENT;
        let fits = |&item: &usize| {
            bytes += 12 + self.upload_bytes(self.sources_of(item..item + 1));
            bytes <= room
        };
        items.take_while(fits).count()
    }

    /// Encodes `items` as the `words` binding of `prelude.wgsl`: first the items, then their sources.
    pub(crate) fn words(&self, items: Range<usize>) -> Vec<u32> {
        let first = self.sources_of(items.clone()).start;
        let (mut words, mut sources) = (Vec::new(), Vec::new());
        for item in items {
            let own = self.sources_of(item..item + 1);
            words.extend([self.slots[item], (own.start - first) as u32, (own.end - first) as u32]);
            for (number, (scale, values)) in own.clone().zip(&self.sources[own]) {
                sources.extend([
                    if values.is_empty() { self.slots[item] } else { (number - first) as u32 },
                    scale.to_bits(),
                ]);
            }
        }
        words.extend(sources);
        words
    }
}
