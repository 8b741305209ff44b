//! Rounds weights to a coarse grid, so that the change between two versions is a few small integers.
//!
//! The result depends on the weights alone. So every reader of a version gets the same values, whichever versions it has
//! read before and whichever server answers, and the error never grows beyond that of one rounding.

use crate::base::{DType, Real, Result, Tensor};

/// A block's grid is at most 2⁻⁵ of its mean magnitude, and more than 2⁻⁶ of it. The mean, unlike the maximum, lets no
/// outlier coarsen its neighbours much. No multiple exceeds 256 · 2⁶.
const PRECISION_BITS: i16 = 5;
const LEAST_EXPONENT: i16 = -126;
const F64_BIAS: i16 = 1023;

/// A tensor whose values are whole multiples of a power of two, with one power for each block. Part of the advanced layer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rounded {
    /// `F32` or `F64`.
    pub dtype: DType,
    /// The tensor's shape.
    pub shape: Vec<usize>,
    /// For each block, the binary logarithm of its grid.
    pub exponents: Vec<i16>,
    /// Each value, as a multiple of its block's grid.
    pub multiples: Vec<i16>,
}

impl Rounded {
    /// How many consecutive values share a grid.
    pub const BLOCK_LEN: usize = 256;

    /// Rounds `weights`, unless their dtype is one that only buffers have.
    pub fn of(weights: &Tensor) -> Option<Self> {
        let (exponents, multiples) = match weights.as_slice::<f32>() {
            Ok(values) => round(values),
            Err(_) => round(weights.as_slice::<f64>().ok()?),
        };
        Some(Self { dtype: weights.dtype(), shape: weights.shape().into(), exponents, multiples })
    }

    /// The values, in the memory of `spare` if it fits.
    pub fn to_tensor(&self, spare: Option<Tensor>) -> Result<Tensor> {
        let mut tensor = Tensor::recycled(spare, self.dtype, &self.shape)?;
        if self.dtype == DType::F64 {
            self.write::<f64>(tensor.as_mut_slice()?, f64::MAX);
        } else {
            self.write::<f32>(tensor.as_mut_slice()?, f32::MAX.into());
        }
        Ok(tensor)
    }

    fn write<T: Real>(&self, values: &mut [T], largest: f64) {
        let blocks = values.chunks_mut(Self::BLOCK_LEN).zip(self.multiples.chunks(Self::BLOCK_LEN));
        for ((values, multiples), &exponent) in blocks.zip(&self.exponents) {
            let grid = power_of_two(exponent);
            for (value, &multiple) in values.iter_mut().zip(multiples) {
                *value = T::from_f64((f64::from(multiple) * grid).clamp(-largest, largest));
            }
        }
    }
}

fn round<T: Real>(values: &[T]) -> (Vec<i16>, Vec<i16>) {
    /// Adding this constant leaves the nearest integer in the low bits of an `f64`, which lets the loop vectorise.
    const ROUNDER: f64 = 6_755_399_441_055_744.0;
    let (mut exponents, mut multiples) = (Vec::new(), Vec::with_capacity(values.len()));
    for block in values.chunks(Rounded::BLOCK_LEN) {
        let share = (block.len() as f64).recip();
        let mean: f64 = block.iter().map(|value| value.to_f64().abs() * share).sum();
        let exponent =
            ((mean.to_bits() >> 52) as i16 - F64_BIAS - PRECISION_BITS).max(LEAST_EXPONENT);
        let inverse = power_of_two(-exponent);
        multiples.extend(
            block.iter().map(|value| (value.to_f64() * inverse + ROUNDER).to_bits() as i16),
        );
        exponents.push(exponent);
    }
    (exponents, multiples)
}

fn power_of_two(exponent: i16) -> f64 {
    f64::from_bits(((exponent.clamp(1 - F64_BIAS, F64_BIAS) + F64_BIAS) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::seed;

    fn rounded(weights: impl Into<Tensor>) -> Vec<f64> {
        let weights = weights.into();
        let tensor = Rounded::of(&weights).unwrap().to_tensor(None).unwrap();
        assert_eq!((tensor.dtype(), tensor.shape()), (weights.dtype(), weights.shape()));
        tensor.to_dtype(DType::F64).unwrap().into_vec().unwrap()
    }

    #[test]
    fn values_go_to_the_nearest_multiple_of_a_grid_that_follows_their_mean_magnitude() {
        // The mean magnitude is 1.01, so the grid is 1/32.
        assert_eq!(rounded(vec![1.01_f32, -2.02, 0.0]), [1.0, -2.03125, 0.0]);
        assert_eq!(rounded(vec![0.0_f64; 3]), [0.0; 3]);
        assert_eq!(rounded(vec![f32::MAX]), [f64::from(f32::MAX)]);
        assert_eq!(rounded(vec![-f64::MAX]), [-f64::MAX]);
        assert!(Rounded::of(&vec![1_i64].into()).is_none());
    }

    #[test]
    fn no_error_exceeds_a_64th_of_its_blocks_mean_magnitude() {
        for case in 0..200 {
            let draw = |index| seed::derive(case, index) as f64 / u64::MAX as f64 - 0.5;
            let scale = 10_f64.powf(50.0 * draw(0));
            // A high power gives blocks with one outlier.
            let value =
                |index| (scale * (2.0 * draw(index)).powi(1 + 20 * (case % 9) as i32)) as f32;
            let weights: Vec<_> = (1..=512).map(value).collect();
            let result = rounded(weights.clone());
            for (exact, result) in weights.chunks(256).zip(result.chunks(256)) {
                let mean = exact.iter().map(|&value| f64::from(value).abs()).sum::<f64>() / 256.0;
                let error = |(&exact, result): (&f32, &f64)| (f64::from(exact) - result).abs();
                assert!(exact.iter().zip(result).map(error).all(|error| error <= mean / 64.0));
            }
        }
    }
}
