//! Converts between a row's `f32` values and its stored record, whose weights may have 16 bits.
//!
//! A record is the weights, padded to a multiple of 4 bytes, and then the optimizer state in `f32`.

use std::iter::zip;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{Level, dispatch};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::RowDType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowFormat {
    pub(crate) width: usize,
    pub(crate) dtype: RowDType,
}

impl RowFormat {
    pub(crate) fn is_narrow(self) -> bool {
        self.dtype != RowDType::Float32
    }

    /// The bytes of a record before its optimizer state.
    pub(crate) fn weight_bytes(self) -> usize {
        4 * if self.is_narrow() { self.width.div_ceil(2) } else { self.width }
    }

    /// The largest weight that a record can hold.
    pub(crate) fn largest(self) -> f32 {
        match self.dtype {
            RowDType::Float32 => f32::MAX,
            RowDType::BFloat16 => bf16::MAX.into(),
            RowDType::Float16 => f16::MAX.into(),
        }
    }

    /// Fills `out` with a record's weights, and then with as much of its optimizer state as fits.
    #[inline]
    pub(crate) fn read(self, record: &[u8], out: &mut [f32]) {
        if !self.is_narrow() {
            return out.copy_from_slice(cast_slice(&record[..size_of_val(out)]));
        }
        let ((weights, state), narrow) = (out.split_at_mut(self.width), &record[..2 * self.width]);
        if self.dtype == RowDType::Float16 {
            cast_slice::<_, f16>(narrow).convert_to_f32_slice(weights);
        } else {
            zip(weights, cast_slice::<_, u16>(narrow))
                .for_each(|(out, &bits)| *out = f32::from_bits(u32::from(bits) << 16));
        }
        state.copy_from_slice(cast_slice(&record[self.weight_bytes()..][..size_of_val(state)]));
    }

    /// Sets a record's weights to the nearest values that it can hold.
    pub(crate) fn write(self, weights: &[f32], record: &mut [u8]) {
        let within_range =
            weights.iter().map(|weight| weight.clamp(-self.largest(), self.largest()));
        let out = &mut record[..self.weight_bytes()];
        out[self.weight_bytes() - 2..].fill(0);
        match self.dtype {
            RowDType::Float32 => out.copy_from_slice(cast_slice(weights)),
            RowDType::BFloat16 => zip(cast_slice_mut(out), within_range)
                .for_each(|(out, one)| *out = bf16::from_f32(one)),
            RowDType::Float16 => zip(cast_slice_mut(out), within_range)
                .for_each(|(out, one)| *out = f16::from_f32(one)),
        }
    }

    /// Rounds `weights` as [`write`](Self::write) does.
    pub(crate) fn round(self, weights: &mut [f32]) {
        for weight in weights {
            let within_range = weight.clamp(-self.largest(), self.largest());
            *weight = match self.dtype {
                RowDType::Float32 => return,
                RowDType::BFloat16 => bf16::from_f32(within_range).into(),
                RowDType::Float16 => f16::from_f32(within_range).into(),
            };
        }
    }

    /// Sets each 16-bit weight of a record to one of the two values around the new weight, by chances that make the
    /// mean exact. So steps that are smaller than the precision still add up. `seed` decides the draws.
    ///
    /// A weight that would overflow keeps its old value. Returns whether none did.
    pub(crate) fn write_stochastically(
        self,
        weights: &mut [f32],
        seed: u64,
        record: &mut [u8],
    ) -> bool {
        let (largest, narrow) = (self.largest(), &mut record[..2 * self.width]);
        let is_half = self.dtype == RowDType::Float16;
        let fits = dispatch!(Level::new(), _ => {
            if is_half {
                round_all(weights, seed, largest, round_to_f16)
            } else {
                round_all(weights, seed, largest, |weight, random| cut_mantissa(weight, 16, random))
            }
        });
        if is_half && fits {
            cast_slice_mut::<_, f16>(narrow).convert_from_f32_slice(weights);
        } else if is_half {
            let pairs = zip(cast_slice_mut(narrow), &*weights)
                .filter(|(_, weight)| weight.abs() <= largest);
            pairs.for_each(|(out, &weight)| *out = f16::from_f32(weight));
        } else {
            for (out, weight) in zip(cast_slice_mut::<_, u16>(narrow), &*weights) {
                *out = if weight.abs() <= largest { (weight.to_bits() >> 16) as u16 } else { *out };
            }
        }
        fits
    }
}

/// Returns whether all results are within `largest`.
#[inline(always)]
fn round_all(
    weights: &mut [f32],
    seed: u64,
    largest: f32,
    round: impl Fn(f32, u32) -> f32,
) -> bool {
    let mut fits = true;
    for (column, weight) in weights.iter_mut().enumerate() {
        // The finalizer of MurmurHash3, whose 32-bit arithmetic vectorizes.
        let random = (seed as u32).wrapping_add((column as u32).wrapping_mul(0x9e37_79b9));
        let random = (random ^ (random >> 16)).wrapping_mul(0x85eb_ca6b) ^ (seed >> 32) as u32;
        let random = (random ^ (random >> 13)).wrapping_mul(0xc2b2_ae35);
        *weight = round(*weight, random ^ (random >> 16));
        fits &= weight.abs() <= largest;
    }
    fits
}

/// Clears the last `bits` of the mantissa, after adding that many random bits.
#[inline(always)]
fn cut_mantissa(weight: f32, bits: u32, random: u32) -> f32 {
    f32::from_bits((weight.to_bits() + (random >> (32 - bits))) >> bits << bits)
}

#[inline(always)]
fn round_to_f16(weight: f32, random: u32) -> f32 {
    // Below the normal range, values are spaced as they are at its start.
    let least_normal = f32::from(f16::MIN_POSITIVE);
    let shift = if weight.abs() < least_normal { least_normal.copysign(weight) } else { 0.0 };
    cut_mantissa(weight + shift, 13, random) - shift
}
