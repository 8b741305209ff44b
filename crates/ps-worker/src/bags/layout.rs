//! Describes how one feature's ids divide into bags.

use std::ops::Range;

use ps_core::{Error, Result};

/// One feature's bags for a batch: a bag for each sample, each a run of consecutive ids.
#[derive(Clone, Debug)]
pub struct Bags {
    /// Bag `i` has the ids `bounds[i]..bounds[i + 1]`. The bounds start at 0 and never fall.
    pub(super) bounds: Vec<u32>,
    pub(super) weights: Option<Vec<f32>>,
}

impl Bags {
    /// `count` bags of `size` ids each.
    pub fn of_size(count: usize, size: usize) -> Result<Self> {
        let (count, size) = (index(count)?, index(size)?);
        index(u64::from(count) * u64::from(size))?;
        Ok(Self { bounds: (0..=count).map(|bag| bag * size).collect(), weights: None })
    }

    /// Bags with these numbers of ids, as in TorchRec's jagged tensors.
    pub fn from_lengths(lengths: impl IntoIterator<Item: TryInto<u32>>) -> Result<Self> {
        let lengths = lengths.into_iter();
        let (mut bounds, mut end) = (Vec::with_capacity(lengths.size_hint().0 + 1), 0);
        bounds.push(0);
        for length in lengths {
            end += u64::from(index(length)?);
            bounds.push(index(end)?);
        }
        Ok(Self { bounds, weights: None })
    }

    /// Bags that start at these `offsets` among `id_count` ids, as in PyTorch's `EmbeddingBag`.
    pub fn from_offsets(
        offsets: impl IntoIterator<Item: TryInto<u32>>,
        id_count: usize,
    ) -> Result<Self> {
        let bounds = offsets.into_iter().map(index).chain([index(id_count)]);
        let bounds = bounds.collect::<Result<Vec<_>>>()?;
        if bounds[0] != 0 || !bounds.is_sorted() {
            return Err(Error::invalid(format!(
                "offsets must start at 0, never fall, and not exceed the number of ids, which is {id_count}"
            )));
        }
        Ok(Self { bounds, weights: None })
    }

    /// Multiplies each id's row by its weight. Only [`Pooling::Sum`](super::Pooling::Sum) takes weights.
    #[must_use]
    pub fn weights(self, weights: impl Into<Vec<f32>>) -> Self {
        Self { weights: Some(weights.into()), ..self }
    }

    /// The number of bags.
    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    /// The index of each bag's first id, followed by the number of ids.
    pub fn bounds(&self) -> &[u32] {
        &self.bounds
    }

    pub(super) fn id_count(&self) -> usize {
        self.bounds[self.count()] as usize
    }

    /// The indices of the ids of each of `bags`.
    #[inline(always)]
    pub(super) fn ranges(&self, bags: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let bounds = self.bounds[bags.start..=bags.end].array_windows();
        bounds.map(|&[start, end]| start as usize..end as usize)
    }
}

#[inline]
fn index(number: impl TryInto<u32>) -> Result<u32> {
    number.try_into().map_err(|_| {
        Error::invalid("offsets and lengths cannot be negative, or count 2^32 ids or more")
    })
}
