//! Scans a gradient with SIMD to find its first non-finite value, or to compute its norm.

use fearless_simd::{Level, dispatch, prelude::*};
use parking_lot::Mutex;

use crate::base::{DType, Error, Float, Real, Result, TableName, Tensor, WorkerId, with_dtype};
use crate::hardware::{OneThread, SimdLevel, Threads, prefetch, threads};

/// A value that would poison a table: NaN, infinity, or a value whose square overflows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flaw {
    pub(crate) index: usize,
    pub(crate) value: f64,
}

impl Flaw {
    pub(crate) fn at(self, place: String, table: &TableName, worker: &WorkerId) -> Error {
        Error::BadValue { table: table.clone(), worker: worker.clone(), place, value: self.value }
    }

    pub(crate) fn at_index(self, table: &TableName, worker: &WorkerId) -> Error {
        self.at(format!("index {}", self.index), table, worker)
    }
}

pub(crate) fn first_flaw_in(values: &Tensor, threads: &dyn Threads) -> Option<Flaw> {
    let bytes = values.as_bytes();
    match values.dtype() {
        DType::F32 => first_flaw_on::<f32>(threads, bytemuck::cast_slice(bytes)),
        DType::F64 => first_flaw_on::<f64>(threads, bytemuck::cast_slice(bytes)),
        // Arithmetic on 16-bit floats runs in `f32`, so their squares must be finite in `f32`.
        dtype => with_dtype!(dtype, T => {
            let values = bytemuck::cast_slice::<_, T>(bytes).iter().map(|value| Real::to_f64(*value));
            let mut flaws = values.enumerate().filter(|(_, value)| !(*value as f32).powi(2).is_finite());
            flaws.next().map(|(index, value)| Flaw { index, value })
        }, integer => None),
    }
}

/// One core cannot saturate the memory bandwidth, so several threads share a tensor that exceeds the cache.
fn first_flaw_on<T: Float>(threads: &dyn Threads, values: &[T]) -> Option<Flaw> {
    const LEAST_SHARED: usize = 1 << 22;
    const PIECE: usize = 1 << 18;
    if values.len() < LEAST_SHARED {
        return first_flaw(values);
    }
    let (flaws, pieces) = (Mutex::new(Vec::new()), (0..).step_by(PIECE).zip(values.chunks(PIECE)));
    threads::for_each(threads, values.len(), pieces, |(), (start, piece): (usize, _)| {
        let flaw = first_flaw(piece).map(|flaw| Flaw { index: start + flaw.index, ..flaw });
        flaws.lock().extend(flaw);
    });
    flaws.into_inner().into_iter().min_by_key(|flaw| flaw.index)
}

pub(crate) fn first_flaw<T: Float>(values: &[T]) -> Option<Flaw> {
    let sound = dispatch!(Level::new(), simd => sound_prefix(simd, values));
    let index =
        sound + values[sound..].iter().position(|&value| !(value * value).to_f64().is_finite())?;
    Some(Flaw { index, value: values[index].to_f64() })
}

/// How many leading values are known to be free of flaws: the whole vectors before the first block with a flaw.
#[inline(always)]
fn sound_prefix<S: Simd, T: Float>(simd: S, values: &[T]) -> usize {
    const BLOCK: usize = 1024;
    let lanes = T::Native::<S>::LEN;
    let mut sound = 0;
    for block in values[..values.len() - values.len() % lanes].chunks(BLOCK) {
        let mut finite = T::Native::<S>::splat(simd, T::default()).is_finite();
        for vector in block.chunks_exact(lanes) {
            prefetch::line(vector, BLOCK);
            let vector = T::Native::<S>::from_slice(simd, vector);
            finite &= (vector * vector).is_finite();
        }
        if !finite.all_true() {
            break;
        }
        sound += block.len();
    }
    sound
}

/// `Σ value²` in f64, so that a sum of `f32` squares neither overflows nor loses its small terms.
pub(crate) fn sum_of_squares<T: Float>(values: &[T], level: SimdLevel) -> f64 {
    let square = |value: &T| value.to_f64() * value.to_f64();
    let (chunks, rest) = values.as_chunks::<16>();
    // Sixteen running sums fill the vectors of any SIMD level, and give the same bits on every level.
    let sums = dispatch!(level.0, _ => {
        let mut sums = [0.0; 16];
        for chunk in chunks {
            for (sum, value) in sums.iter_mut().zip(chunk) {
                *sum += square(value);
            }
        }
        sums
    });
    sums.into_iter().chain(rest.iter().map(square)).sum()
}

/// The factor by which PyTorch's `clip_grad_norm_` multiplies gradients whose L2 norm is `norm`.
pub fn clipping_scale(norm: f64, max_norm: f64) -> f64 {
    (max_norm / (norm + 1e-6)).min(1.0)
}

impl Tensor {
    /// Fails, as a server would for this `table` and `worker`, if a value or its square is not finite.
    /// Part of the advanced layer.
    pub fn check_values(&self, table: &TableName, worker: &WorkerId) -> Result<()> {
        first_flaw_in(self, &OneThread).map_or(Ok(()), |flaw| Err(flaw.at_index(table, worker)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_several_flaws_is_found_in_a_tensor_that_is_checked_in_pieces() {
        let mut values = vec![0.0_f32; (1 << 22) + 5];
        for index in [(1 << 22) + 4, 3 << 18, (1 << 18) - 1] {
            values[index] = f32::NAN;
            assert_eq!(first_flaw_on(&crate::hardware::OneThread, &values).unwrap().index, index);
        }
    }

    #[test]
    fn a_flaw_is_found_at_any_index() {
        for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 2e19, -2e19] {
            for index in [0, 7, 8, 1023, 1024, 2047, 2050] {
                let mut values = vec![1.8e19_f32; 2051];
                assert!(first_flaw(&values).is_none());
                values[index] = bad;
                assert_eq!(first_flaw(&values).unwrap().index, index);
            }
        }
    }
}
