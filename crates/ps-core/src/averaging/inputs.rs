//! Runs the merge kernels over the nodes' arrays one tile at a time, so that memory is traversed once and no array is
//! ever converted or clipped as a whole.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::{cast_slice, cast_slice_mut};

use super::band::{Band, Wire};
use super::{AveragingStrategy, krum, mean};
use crate::base::{DType, Float, read_reals, write_reals};
use crate::hardware::{Threads, for_each};
use crate::values::first_flaw;

/// The number of values of each node that a thread takes at a time.
const PIECE_LEN: usize = 1 << 15;
/// Krum's distances are summed in this many fixed parts, so that the result does not depend on the number of threads.
const STRIPES: usize = 16;

/// One range of values, taken from every node's model.
#[derive(Debug)]
pub(crate) struct Segment<'a> {
    /// A floating-point type.
    pub(crate) dtype: DType,
    pub(crate) len: usize,
    /// Each node's values as bytes. An empty slice stands for zeros.
    pub(crate) nodes: Vec<&'a [u8]>,
    /// If the nodes' changes are clipped: the global values from which changes are measured, and each node's clipping
    /// factor.
    pub(crate) clipping: Option<(&'a [u8], &'a [f64])>,
}

/// The computation to which a strategy reduces once the nodes' weights and distances are known.
#[derive(Debug)]
pub(crate) enum Recipe {
    /// A weighted mean, as `(node, share)` pairs whose shares add up to 1.
    Mean(Vec<(usize, f64)>),
    Band(Band),
}

impl Recipe {
    /// `weights` has one entry for each node. Only Krum calls `distances`; see [`Inputs::distances`].
    pub(crate) fn new(
        strategy: AveragingStrategy,
        weights: &[f64],
        distances: impl FnOnce() -> Vec<f64>,
    ) -> Self {
        let count = weights.len();
        let mut chosen = match strategy {
            AveragingStrategy::Median => return Self::Band(Band::new(count, (count - 1) / 2)),
            AveragingStrategy::TrimmedMean { trim } => {
                return Self::Band(Band::new(count, (trim * count as f64) as usize));
            }
            AveragingStrategy::Krum { faulty } => krum::choose(&distances(), count, faulty, 1),
            AveragingStrategy::MultiKrum { faulty, keep } => {
                krum::choose(&distances(), count, faulty, keep)
            }
            _ => (0..count).collect(),
        };
        // The mean sums offsets from its first node, so rounding error is smallest with the heaviest node first.
        chosen.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
        let total: f64 = chosen.iter().map(|&node| weights[node]).sum();
        Self::Mean(chosen.into_iter().map(|node| (node, weights[node] / total)).collect())
    }

    pub(crate) fn uses(&self, node: usize) -> bool {
        match self {
            Self::Mean(shares) => shares.iter().any(|(used, _)| *used == node),
            Self::Band(_) => true,
        }
    }
}

/// The context of one merge: its threads, and whether any value read so far may be non-finite.
pub(crate) struct Inputs<'a> {
    threads: &'a dyn Threads,
    is_suspicious: AtomicBool,
}

#[derive(Default)]
struct Scratch<T> {
    tiles: Vec<T>,
    wires: Vec<Wire<T>>,
    merged: Vec<T>,
}

impl<'a> Inputs<'a> {
    pub(crate) fn new(threads: &'a dyn Threads) -> Self {
        Self { threads, is_suspicious: false.into() }
    }

    pub(super) fn is_suspicious(&self) -> bool {
        self.is_suspicious.load(Relaxed)
    }

    /// Merges each segment into the output paired with it, converting to the dtype given with that output.
    pub(crate) fn merge<'b>(
        &self,
        recipe: &Recipe,
        segments: impl IntoIterator<Item = (&'b Segment<'b>, DType, &'b mut [u8])>,
    ) {
        let mut pieces = Vec::new();
        for (segment, dtype, out) in segments {
            pieces.extend(
                segment
                    .pieces()
                    .zip(out.chunks_mut(PIECE_LEN * dtype.size()))
                    .map(|(range, out)| (segment, range, dtype, out)),
            );
        }
        let values =
            pieces.iter().map(|(segment, range, ..)| segment.nodes.len() * range.len()).sum();
        let suspicion = &self.is_suspicious;
        for_each(
            self.threads,
            values,
            pieces.into_iter(),
            |(single, double), (segment, range, dtype, out)| {
                let is_suspicious = if dtype == DType::F64 {
                    segment.merge::<f64>(recipe, range, double, dtype, out)
                } else {
                    segment.merge::<f32>(recipe, range, single, dtype, out)
                };
                suspicion.fetch_or(is_suspicious, Relaxed);
            },
        );
    }

    /// The squared distance of each pair `i < j` of `count` nodes, at `i * count + j`.
    pub(crate) fn distances(&self, segments: &[Segment<'_>], count: usize) -> Vec<f64> {
        let pieces: Vec<_> = segments
            .iter()
            .flat_map(|segment| segment.pieces().map(move |range| (segment, range)))
            .collect();
        let mut stripes = vec![vec![0.0; count * count]; pieces.len().clamp(1, STRIPES)];
        let values = count * segments.iter().map(|segment| segment.len).sum::<usize>();
        let suspicion = &self.is_suspicious;
        for_each(
            self.threads,
            values,
            stripes.iter_mut().enumerate(),
            |(single, double), (stripe, distances)| {
                for (segment, range) in pieces.iter().skip(stripe).step_by(STRIPES) {
                    let is_suspicious = if segment.dtype == DType::F64 {
                        segment.add_distances::<f64>(range.clone(), double, distances)
                    } else {
                        segment.add_distances::<f32>(range.clone(), single, distances)
                    };
                    suspicion.fetch_or(is_suspicious, Relaxed);
                }
            },
        );
        (0..count * count).map(|pair| stripes.iter().map(|stripe| stripe[pair]).sum()).collect()
    }
}

impl Segment<'_> {
    fn pieces(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        cut(0..self.len, PIECE_LEN)
    }

    /// Splits `piece` into tiles so small that the tiles of all nodes together fit in the L2 cache.
    fn tiles(&self, piece: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        cut(piece, (PIECE_LEN / self.nodes.len()).next_power_of_two().clamp(512, 4096))
    }

    /// Adds the pairwise squared distances over `piece`. Returns whether an input or its square is non-finite.
    fn add_distances<T: Float>(
        &self,
        piece: Range<usize>,
        scratch: &mut Vec<T>,
        distances: &mut [f64],
    ) -> bool {
        self.tiles(piece).fold(false, |is_bad, tile| {
            let nodes = self.load(tile, scratch);
            let is_bad = is_bad || nodes.iter().any(|values| first_flaw(values).is_some());
            krum::add_distances(&nodes, distances);
            is_bad
        })
    }

    /// Merges the values of `piece` into `out`. Returns whether an input or its square may be non-finite.
    fn merge<T: Float>(
        &self,
        recipe: &Recipe,
        piece: Range<usize>,
        scratch: &mut Scratch<T>,
        dtype: DType,
        mut out: &mut [u8],
    ) -> bool {
        let (Scratch { tiles, wires, merged }, mut is_suspicious) = (scratch, false);
        for tile in self.tiles(piece) {
            let out = out.split_off_mut(..tile.len() * dtype.size()).expect("room for the piece");
            merged.resize(tile.len(), T::default());
            let target = if dtype == T::DTYPE { cast_slice_mut(out) } else { &mut merged[..] };
            let nodes = self.load(tile, tiles);
            is_suspicious |= match recipe {
                Recipe::Mean(shares) => mean::weighted(&nodes, shares, target),
                Recipe::Band(band) => band.mean(&nodes, wires, target),
            };
            if dtype != T::DTYPE {
                write_reals(merged, dtype, out);
            }
        }
        is_suspicious
    }

    /// Each node's tile as `T`: borrowed in place if no conversion or clipping is needed, and otherwise built in
    /// `scratch`.
    fn load<'s, T: Float>(&'s self, tile: Range<usize>, scratch: &'s mut Vec<T>) -> Vec<&'s [T]> {
        scratch.resize((1 + self.nodes.len()) * tile.len(), T::default());
        let mut rooms = scratch.chunks_mut(tile.len());
        let read = |whole: &[u8], room: &mut [T]| match whole {
            [] => room.fill(T::default()),
            _ => read_reals(self.dtype, self.bytes(whole, &tile), room),
        };
        let origin = rooms.next().expect("one room more than nodes");
        self.clipping.inspect(|(whole, _)| read(whole, origin));

        let load = |(node, (whole, room)): (usize, (&&'s [u8], &'s mut [T]))| -> &'s [T] {
            let factor = self.clipping.map_or(1.0, |(_, factors)| factors[node]);
            if self.dtype == T::DTYPE && factor == 1.0 && !whole.is_empty() {
                return cast_slice(self.bytes(whole, &tile));
            }
            read(whole, room);
            if factor != 1.0 {
                for (value, &origin) in room.iter_mut().zip(&*origin) {
                    *value = origin + T::from_f64(factor) * (*value - origin);
                }
            }
            room
        };
        self.nodes.iter().zip(rooms).enumerate().map(load).collect()
    }

    fn bytes<'b>(&self, whole: &'b [u8], tile: &Range<usize>) -> &'b [u8] {
        &whole[tile.start * self.dtype.size()..tile.end * self.dtype.size()]
    }
}

fn cut(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |start| start..range.end.min(start + len))
}
