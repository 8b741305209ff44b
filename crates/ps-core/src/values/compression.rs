//! Compresses gradients and round updates with lossy codecs.
//!
//! | Codec | Bytes, all little-endian |
//! |---|---|
//! | `F16`, `BF16` | Each value |
//! | `Int8` | For each block of 256 values, an `f32` scale and then an `i8` for each value |
//! | `Sparse` | For each value that is sent, a `u32` index and an `f32`, by rising index |

use std::sync::Arc;

use half::{bf16, f16};

use super::first_flaw;
use crate::base::{Error, Real, Result};

const BLOCK_LEN: usize = 256;

/// How values are compressed before they are pushed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Compression {
    /// Half the bytes. Keeps 11 significant bits of each value, and saturates at ±65,504.
    F16,
    /// Half the bytes. Keeps 8 significant bits of each value, with the range of `f32`.
    BF16,
    /// 3.9 times fewer bytes: each block of 256 values is scaled to the range of an `i8`.
    Int8,
    /// Sends only this fraction of the values, chosen by largest magnitude, at 8 bytes each (Stich, Cordonnier and
    /// Jaggi 2018).
    TopK(f64),
}

/// The encoding of [`Compressed`] bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// The encoding of [`Compression::F16`].
    F16,
    /// The encoding of [`Compression::BF16`].
    BF16,
    /// The encoding of [`Compression::Int8`].
    Int8,
    /// The encoding of [`Compression::TopK`].
    Sparse,
}

/// Compressed values, as they are sent. Clones share the bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compressed {
    /// The encoding of `bytes`.
    pub codec: Codec,
    /// The shape of the decompressed values.
    pub shape: Vec<usize>,
    /// The encoded values.
    pub bytes: Arc<[u8]>,
}

impl Compression {
    /// Refuses a top-k fraction that is out of range.
    pub fn check(self) -> Result<()> {
        match self {
            Self::TopK(fraction) if !(fraction > 0.0 && fraction <= 1.0) => Err(Error::invalid(
                format!("top-k needs a fraction above 0 and at most 1, got {fraction:?}"),
            )),
            _ => Ok(()),
        }
    }

    /// Compresses a flat tensor, and leaves the residual (the compression error) in `values`.
    ///
    /// Fails without changing `values` if a value or its square is not finite.
    pub fn compress(self, values: &mut [f32]) -> Result<Compressed> {
        self.check()?;
        if let Some(flaw) = first_flaw(values) {
            return Err(Error::invalid(format!(
                "cannot compress {:e} at index {}",
                flaw.value, flaw.index
            )));
        }
        let (codec, bytes) = match self {
            Self::F16 => (Codec::F16, halve(values, f16::to_le_bytes)),
            Self::BF16 => (Codec::BF16, halve(values, bf16::to_le_bytes)),
            Self::Int8 => (Codec::Int8, quantise(values)),
            Self::TopK(fraction) => {
                crate::base::at_most("values for top-k", values.len(), u32::MAX as usize)?;
                (Codec::Sparse, sparsify(values, (fraction * values.len() as f64).ceil() as usize))
            }
        };
        Ok(Compressed { codec, shape: vec![values.len()], bytes: bytes.into() })
    }
}

fn halve<H: Real>(values: &mut [f32], to_bytes: fn(H) -> [u8; 2]) -> Vec<u8> {
    let code = |value: &mut f32| {
        let half = H::from_f64((*value).into());
        *value -= half.to_f64() as f32;
        to_bytes(half)
    };
    values.iter_mut().map(code).collect::<Vec<_>>().into_flattened()
}

fn quantise(values: &mut [f32]) -> Vec<u8> {
    /// Adding this constant leaves the nearest integer in the low bits of an `f32`, which lets the loop vectorise.
    const ROUNDER: f32 = 12_582_912.0;
    let mut bytes = Vec::with_capacity(Codec::Int8.dense_bytes(values.len()).unwrap_or(0));
    for block in values.chunks_mut(BLOCK_LEN) {
        let largest =
            f32::from_bits(block.iter().map(|value| value.abs().to_bits()).fold(0, u32::max));
        let scale = (largest / 127.0).max(f32::MIN_POSITIVE);
        let inverse = scale.recip();
        bytes.extend(scale.to_le_bytes());
        bytes.extend(block.iter_mut().map(|value| {
            let rounded = *value * inverse + ROUNDER;
            *value -= (rounded - ROUNDER) * scale;
            rounded.to_bits() as u8
        }));
    }
    bytes
}

/// Encodes the `count` values of largest magnitude, except for zeros. Ties go to the lower index.
fn sparsify(values: &mut [f32], count: usize) -> Vec<u8> {
    let size = |value: &f32| value.abs().to_bits();
    let Some(skipped) = values.len().checked_sub(count).filter(|_| count > 0) else {
        return Vec::new();
    };
    let mut sizes: Vec<u32> = values.iter().map(size).collect();
    let (_, &mut least, larger) = sizes.select_nth_unstable(skipped);
    let mut ties = 1 + larger.iter().filter(|&&other| other == least).count();

    let mut bytes = Vec::with_capacity(8 * count);
    for (index, value) in (0_u32..).zip(values).filter(|(_, value)| size(value) >= least.max(1)) {
        if size(value) == least {
            let Some(left) = ties.checked_sub(1) else { continue };
            ties = left;
        }
        bytes.extend(index.to_le_bytes());
        bytes.extend(std::mem::take(value).to_le_bytes());
    }
    bytes
}

impl Codec {
    /// The encoded size of `len` values, or `None` if the size depends on the values.
    fn dense_bytes(self, len: usize) -> Option<usize> {
        match self {
            Self::F16 | Self::BF16 => Some(len.saturating_mul(2)),
            Self::Int8 => Some(len.saturating_add(4 * len.div_ceil(BLOCK_LEN))),
            Self::Sparse => None,
        }
    }
}

impl Compressed {
    /// The number of values after decompression. For untrusted input, check this count before calling
    /// [`decompress`](Self::decompress), which allocates that many values.
    pub(crate) fn value_count(&self) -> usize {
        self.shape.iter().copied().fold(1, usize::saturating_mul)
    }

    /// Decodes the values. Fails if the bytes do not match the codec and the shape.
    pub fn decompress(&self) -> Result<Vec<f32>> {
        let (len, bytes) = (self.value_count(), &*self.bytes);
        let malformed = || {
            Error::invalid(format!(
                "{} bytes are not {len} values in the codec {:?}",
                bytes.len(),
                self.codec
            ))
        };
        if self
            .codec
            .dense_bytes(len)
            .map_or(!bytes.len().is_multiple_of(8), |expected| expected != bytes.len())
        {
            return Err(malformed());
        }
        let halves = bytes.as_chunks().0.iter().copied();
        match self.codec {
            Codec::F16 => Ok(halves.map(|half| f16::from_le_bytes(half).to_f32()).collect()),
            Codec::BF16 => Ok(halves.map(|half| bf16::from_le_bytes(half).to_f32()).collect()),
            Codec::Int8 => {
                let mut values = Vec::with_capacity(len);
                for (scale, codes) in
                    bytes.chunks(4 + BLOCK_LEN).filter_map(<[u8]>::split_first_chunk)
                {
                    let scale = f32::from_le_bytes(*scale);
                    values.extend(codes.iter().map(|code| f32::from(code.cast_signed()) * scale));
                }
                Ok(values)
            }
            Codec::Sparse => {
                let (mut values, mut least) = (vec![0.0; len], 0);
                for &[index, value] in bytes.as_chunks::<4>().0.as_chunks().0 {
                    let index = u32::from_le_bytes(index) as usize;
                    *values.get_mut(index).filter(|_| index >= least).ok_or_else(malformed)? =
                        f32::from_le_bytes(value);
                    least = index + 1;
                }
                Ok(values)
            }
        }
    }
}
