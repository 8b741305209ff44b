//! Compresses rounded weights without loss, whole or as the change from weights that the client holds.
//!
//! The message `Rounding` in `paramserve.proto` states the format.

use std::iter;

use ps_core::advanced::Rounded;
use ps_core::{DType, Error, Result, Tensor};

use super::fields::required;
use super::payload::describe;
use super::{Claim, proto};

/// Rounded weights have few repeats for a higher level to find.
const ZSTD_LEVEL: i32 = 1;

pub(crate) fn encode(weights: &Rounded, held: Option<&Rounded>) -> Tensor {
    let mut numbers = [&weights.exponents[..], &weights.multiples].concat();
    if let Some(held) = held {
        let expected =
            held.exponents.iter().copied().chain(on_the_grid_of(&weights.exponents, held));
        numbers.iter_mut().zip(expected).for_each(|(own, held)| *own = own.wrapping_sub(held));
    }
    let zigzag = |number: &i16| (number << 1 ^ number >> 15).to_le_bytes();
    let plane = |byte: usize| numbers.iter().map(move |number| zigzag(number)[byte]);
    let bytes: Vec<u8> = plane(0).chain(plane(1)).collect();
    let mut packed = zstd::bulk::compress(&bytes, ZSTD_LEVEL).expect("any bytes can be compressed");
    packed.shrink_to_fit();
    packed.into()
}

/// The header of weights in the form of `exact`.
pub(crate) fn header(exact: &Tensor, tag: &[u8], is_change: bool) -> proto::Rounding {
    let array = Some(describe(exact.dtype(), exact.shape()));
    proto::Rounding { array, tag: tag.to_vec(), is_change }
}

pub(crate) fn decode(
    header: &proto::Rounding,
    packed: &[u8],
    held: Option<&Rounded>,
) -> Result<Rounded> {
    let malformed = || Error::invalid("the rounded weights are malformed");
    let array = required(header.array.clone(), "array")?;
    let (dtype, shape) = Claim::new(&[array])?.forms.swap_remove(0);
    let len: usize = shape.iter().product();
    let blocks = len.div_ceil(Rounded::BLOCK_LEN);
    let mut bytes = Tensor::recycled(None, DType::U8, &[(blocks + len).saturating_mul(2)])?;
    let written = zstd::bulk::decompress_to_buffer(packed, bytes.as_mut_bytes());
    written.ok().filter(|&written| written == bytes.len()).ok_or_else(malformed)?;

    let (low, high) = bytes.as_bytes().split_at(blocks + len);
    let mut numbers = low.iter().zip(high).map(|(&low, &high)| {
        let zigzag = u16::from_le_bytes([low, high]);
        (zigzag >> 1 ^ (zigzag & 1).wrapping_neg()).cast_signed()
    });
    let mut exponents: Vec<_> = numbers.by_ref().take(blocks).collect();
    let mut multiples: Vec<_> = numbers.collect();
    if header.is_change {
        let held = held.filter(|held| held.multiples.len() == len).ok_or_else(malformed)?;
        let add = |(change, held): (&mut i16, i16)| *change = change.wrapping_add(held);
        exponents.iter_mut().zip(held.exponents.iter().copied()).for_each(add);
        multiples.iter_mut().zip(on_the_grid_of(&exponents, held)).for_each(add);
    }
    Ok(Rounded { dtype, shape, exponents, multiples })
}

/// The multiples of `held`, shifted to blocks with these `exponents`.
fn on_the_grid_of(exponents: &[i16], held: &Rounded) -> impl Iterator<Item = i16> {
    let blocks = held.multiples.chunks(Rounded::BLOCK_LEN);
    blocks.zip(iter::zip(&held.exponents, exponents)).flat_map(|(multiples, (old, &new))| {
        let shift = old.saturating_sub(new).clamp(-15, 15);
        multiples.iter().map(move |multiple| multiple << shift.max(0) >> (-shift).max(0))
    })
}

#[cfg(test)]
mod tests {
    use ps_core::seed;

    use super::*;

    fn weights(case: u64, scale: f32) -> Tensor {
        let value = |index| scale * (seed::derive(case, index) as f32 / u64::MAX as f32 - 0.5);
        (0..1000).map(value).collect::<Vec<_>>().into()
    }

    #[test]
    fn any_weights_survive_as_a_change_from_any_others() {
        for (case, scale) in (0..).zip([0.0, 1e-30, 0.4, 1.0, 2.5, 1e30]) {
            let (exact, held) = (weights(case, scale), Rounded::of(&weights(9, 1.0)).unwrap());
            let rounded = Rounded::of(&exact).unwrap();
            for held in [None, Some(&held)] {
                let (header, packed) =
                    (header(&exact, b"", held.is_some()), encode(&rounded, held));
                assert_eq!(decode(&header, packed.as_bytes(), held).unwrap(), rounded);
            }
        }
    }

    #[test]
    fn bytes_that_do_not_fit_their_header_are_refused() {
        let exact = weights(0, 1.0);
        let packed = encode(&Rounded::of(&exact).unwrap(), None);
        let packed = packed.as_bytes();
        assert!(decode(&header(&exact, b"", false), &packed[..99], None).is_err());
        assert!(decode(&header(&exact, b"", true), packed, None).is_err());
        for len in [999, 1001] {
            let other = Tensor::zeros(DType::F32, &[len]);
            assert!(decode(&header(&other, b"", false), packed, None).is_err());
        }
    }
}
