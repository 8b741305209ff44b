//! The arrays of one call or answer: cut into chunks on one side, and put together on the other.

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::cast_slice;
use bytes::Bytes;
use ps_core::{DType, Error, Result, Tensor};

use super::proto::{self, array};

/// Small enough to stay in the cache between its copies.
const CHUNK_BYTES: usize = 256 << 10;
/// Smaller arrays share a chunk.
const LEAST_CHUNK_BYTES: usize = 16 << 10;
const MAX_RANK: usize = 64;

const DTYPES: [(array::DType, DType); 9] = [
    (array::DType::F32, DType::F32),
    (array::DType::F64, DType::F64),
    (array::DType::F16, DType::F16),
    (array::DType::Bf16, DType::BF16),
    (array::DType::U8, DType::U8),
    (array::DType::I8, DType::I8),
    (array::DType::I16, DType::I16),
    (array::DType::I32, DType::I32),
    (array::DType::I64, DType::I64),
];

/// Arrays to send. It shares their memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct Packer {
    pub(crate) arrays: Vec<proto::Array>,
    values: VecDeque<Bytes>,
}

struct TensorBytes(Tensor);

impl AsRef<[u8]> for TensorBytes {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

struct KeyBytes(Arc<[u64]>);

impl AsRef<[u8]> for KeyBytes {
    fn as_ref(&self) -> &[u8] {
        cast_slice(&self.0)
    }
}

impl Packer {
    pub(crate) fn tensor(&mut self, tensor: Tensor) -> u32 {
        let (dtype, _) = DTYPES
            .into_iter()
            .find(|(_, dtype)| *dtype == tensor.dtype())
            .expect("every dtype has a tag");
        let shape = tensor.shape().to_vec();
        self.add(dtype, &shape, Bytes::from_owner(TensorBytes(tensor)))
    }

    pub(crate) fn keys(&mut self, keys: Arc<[u64]>) -> u32 {
        self.add(array::DType::I64, &[keys.len()], Bytes::from_owner(KeyBytes(keys)))
    }

    pub(crate) fn bytes(&mut self, bytes: impl AsRef<[u8]> + Send + 'static) -> u32 {
        self.add(array::DType::U8, &[bytes.as_ref().len()], Bytes::from_owner(bytes))
    }

    fn add(&mut self, dtype: array::DType, shape: &[usize], values: Bytes) -> u32 {
        self.arrays.push(proto::Array {
            dtype: dtype.into(),
            shape: shape.iter().map(|&side| side as u64).collect(),
        });
        self.values.extend(Some(values).filter(|values| !values.is_empty()));
        self.arrays.len() as u32 - 1
    }

    pub(crate) fn len(&self) -> u64 {
        self.values.iter().map(|values| values.len() as u64).sum()
    }

    pub(crate) fn chunks(mut self) -> impl Iterator<Item = Bytes> {
        std::iter::from_fn(move || (!self.values.is_empty()).then(|| self.next_chunk()))
    }

    /// Only small pieces are copied, to share a frame.
    fn next_chunk(&mut self) -> Bytes {
        let mut joined = Vec::new();
        while let Some(mut values) = self.values.pop_front() {
            let piece = values.split_to(values.len().min(CHUNK_BYTES - joined.len()));
            if !values.is_empty() {
                self.values.push_front(values);
            }
            if joined.is_empty() && (piece.len() >= LEAST_CHUNK_BYTES || self.values.is_empty()) {
                return piece;
            }
            joined.extend_from_slice(&piece);
            if joined.len() == CHUNK_BYTES {
                break;
            }
        }
        joined.into()
    }
}

/// The arrays that a head announces, for which no memory has been taken yet.
#[derive(Debug)]
pub(crate) struct Claim {
    forms: Vec<(DType, Vec<usize>)>,
    pub(crate) bytes: u64,
}

impl Claim {
    pub(crate) fn new(arrays: &[proto::Array]) -> Result<Self> {
        let mut claim = Self { forms: Vec::new(), bytes: 0 };
        for proto::Array { dtype, shape } in arrays {
            let known = DTYPES.into_iter().find(|(tag, _)| i32::from(*tag) == *dtype);
            let (_, dtype) =
                known.ok_or_else(|| Error::invalid(format!("there is no dtype {dtype}")))?;
            // An empty array must not hide sides whose product overflows.
            let bound = shape
                .iter()
                .try_fold(dtype.size() as u64, |bytes, &side| bytes.checked_mul(side.max(1)));
            let bound =
                bound.filter(|&bytes| isize::try_from(bytes).is_ok() && shape.len() <= MAX_RANK);
            let bytes = bound.ok_or_else(|| {
                Error::invalid("an array has more than 64 sides, or more values than any memory")
            })?;
            claim.bytes = claim.bytes.saturating_add(if shape.contains(&0) { 0 } else { bytes });
            claim.forms.push((dtype, shape.iter().map(|&side| side as usize).collect()));
        }
        Ok(claim)
    }

    /// `spare` may have memory for the array of this index, dtype and length.
    pub(crate) fn allocate(
        self,
        mut spare: impl FnMut(usize, DType, usize) -> Option<Tensor>,
    ) -> Unpacker {
        let tensor = |(index, (dtype, shape)): (usize, &(DType, Vec<usize>))| {
            Some(Tensor::recycled(spare(index, *dtype, shape.iter().product()), *dtype, shape))
        };
        Unpacker {
            tensors: self.forms.iter().enumerate().map(tensor).collect(),
            current: 0,
            filled: 0,
        }
    }
}

/// Arrays that are being received, and then taken out one by one.
#[derive(Debug)]
pub(crate) struct Unpacker {
    tensors: Vec<Option<Tensor>>,
    current: usize,
    /// The bytes of the current one that have come.
    filled: usize,
}

impl Unpacker {
    /// The caller gives it no more than was claimed.
    pub(crate) fn fill(&mut self, mut data: &[u8]) {
        while !data.is_empty() {
            let room =
                &mut self.tensors[self.current].as_mut().expect("none is taken yet").as_mut_bytes()
                    [self.filled..];
            let (piece, rest) = data.split_at(data.len().min(room.len()));
            room[..piece.len()].copy_from_slice(piece);
            (self.current, self.filled) = if piece.len() == room.len() {
                (self.current + 1, 0)
            } else {
                (self.current, self.filled + piece.len())
            };
            data = rest;
        }
    }

    pub(crate) fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors.iter().flatten()
    }

    pub(crate) fn tensor(&mut self, index: u32) -> Result<Tensor> {
        let tensor = self.tensors.get_mut(index as usize).and_then(Option::take);
        tensor.ok_or_else(|| {
            Error::invalid(format!("array {index} does not exist, or is named twice"))
        })
    }

    pub(crate) fn keys<T: for<'a> From<&'a [u64]>>(&mut self, index: u32) -> Result<T> {
        Ok(cast_slice::<i64, u64>(self.tensor(index)?.as_slice()?).into())
    }
}
