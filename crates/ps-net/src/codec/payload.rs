//! Splits the arrays of a call or an answer into chunks for sending, and reassembles them on receipt.

use std::ops::Range;
use std::sync::{Arc, Weak};

use bytemuck::cast_slice;
use bytes::Bytes;
use parking_lot::Mutex;
use ps_core::advanced::streaming;
use ps_core::{DType, Error, Result, Tensor};
use serde::de::DeserializeOwned;

use super::proto;
use super::proto::array;

/// The largest chunk: small enough to stay in the CPU's cache between its copies.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;
/// Arrays below this size are copied together into one chunk.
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

/// The arrays to send. The packer shares their memory instead of copying it.
#[derive(Debug, Default)]
pub(crate) struct Packer {
    pub(crate) arrays: Vec<proto::Array>,
    /// The values of the arrays that are not empty.
    values: Vec<Values>,
    /// Each chunk that points into `values` holds a clone, so the reference count shows whether any is still in use.
    readers: Arc<()>,
}

#[derive(Clone, Debug)]
enum Values {
    Tensor(Tensor),
    Keys(Arc<[u64]>),
    Bytes(Bytes),
}

impl Values {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Tensor(tensor) => tensor.as_bytes(),
            Self::Keys(keys) => cast_slice(keys),
            Self::Bytes(bytes) => bytes,
        }
    }
}

/// A call or an answer that is being sent. It lives until HTTP/2 has written its last chunk.
pub(crate) trait Sending: Send + Sync + 'static {
    fn payload(&self) -> &Mutex<Packer>;

    /// Called when the last chunk is handed to HTTP/2.
    fn ends(&self) {}
}

/// A range of one array's memory. Fields drop in the order of declaration, so `values` has been released by the time
/// that anyone sees `_reader` or `_sending` drop.
struct Chunk<S> {
    values: Values,
    range: Range<usize>,
    _reader: Arc<()>,
    _sending: Arc<S>,
}

impl<S> AsRef<[u8]> for Chunk<S> {
    fn as_ref(&self) -> &[u8] {
        &self.values.bytes()[self.range.clone()]
    }
}

/// The chunks of a payload, produced lazily. The iterator drops its reference to `sending` with the last chunk.
pub(crate) fn chunks<S: Sending>(sending: Arc<S>) -> impl Iterator<Item = Bytes> {
    let (mut sending, mut place) = (Some(sending), [0, 0]);
    std::iter::from_fn(move || {
        let own = sending.take()?;
        let payload = own.payload().lock();
        let chunk = payload.next_chunk(&mut place, &own);
        if place[0] < payload.values.len() {
            sending = Some(own.clone());
        } else {
            own.ends();
        }
        Some(chunk).filter(|chunk| !chunk.is_empty())
    })
}

pub(super) fn describe(dtype: DType, shape: &[usize]) -> proto::Array {
    let (tag, _) =
        DTYPES.into_iter().find(|(_, known)| *known == dtype).expect("every dtype has a tag");
    proto::Array { dtype: tag.into(), shape: shape.iter().map(|&side| side as u64).collect() }
}

impl Packer {
    pub(crate) fn tensor(&mut self, tensor: Tensor) -> u32 {
        self.add(describe(tensor.dtype(), tensor.shape()), Values::Tensor(tensor))
    }

    pub(crate) fn keys(&mut self, keys: Arc<[u64]>) -> u32 {
        self.add(describe(DType::I64, &[keys.len()]), Values::Keys(keys))
    }

    pub(crate) fn bytes(&mut self, bytes: impl AsRef<[u8]> + Send + 'static) -> u32 {
        self.add(
            describe(DType::U8, &[bytes.as_ref().len()]),
            Values::Bytes(Bytes::from_owner(bytes)),
        )
    }

    fn add(&mut self, array: proto::Array, values: Values) -> u32 {
        self.arrays.push(array);
        self.values.extend(Some(values).filter(|values| !values.bytes().is_empty()));
        self.arrays.len() as u32 - 1
    }

    pub(crate) fn len(&self) -> u64 {
        self.values.iter().map(|values| values.bytes().len() as u64).sum()
    }

    /// Replaces each tensor whose caller wants its memory back by a copy. If there was one, returns a weak reference
    /// that stays alive while an earlier chunk may still read the original memory.
    pub(crate) fn release_memory(&mut self) -> Option<Weak<()>> {
        let release = |values: &mut Values| match values {
            Values::Tensor(tensor) => usize::from(tensor.copy_if_recalled()),
            Values::Keys(_) | Values::Bytes(_) => 0,
        };
        let copies: usize = self.values.iter_mut().map(release).sum();
        (copies > 0).then(|| Arc::downgrade(&std::mem::take(&mut self.readers)))
    }

    /// The chunk that starts at byte `offset` of array `index`. Only small arrays are copied, to share a frame.
    fn next_chunk<S: Sending>(&self, [index, offset]: &mut [usize; 2], sending: &Arc<S>) -> Bytes {
        let mut joined = Vec::new();
        while let Some(values) = self.values.get(*index).filter(|_| joined.len() < CHUNK_BYTES) {
            let range = *offset..values.bytes().len().min(*offset + CHUNK_BYTES - joined.len());
            (*index, *offset) = if range.end == values.bytes().len() {
                (*index + 1, 0)
            } else {
                (*index, range.end)
            };
            if joined.is_empty()
                && (range.len() >= LEAST_CHUNK_BYTES || *index == self.values.len())
            {
                return Bytes::from_owner(Chunk {
                    values: values.clone(),
                    range,
                    _reader: self.readers.clone(),
                    _sending: sending.clone(),
                });
            }
            joined.extend_from_slice(&values.bytes()[range]);
        }
        joined.into()
    }
}

/// The arrays that a call or an answer announces, whose sizes are checked before any memory is allocated.
#[derive(Debug)]
pub(crate) struct Claim {
    pub(super) forms: Vec<(DType, Vec<usize>)>,
    pub(crate) bytes: u64,
}

impl Claim {
    pub(crate) fn new(arrays: &[proto::Array]) -> Result<Self> {
        let mut claim = Self { forms: Vec::new(), bytes: 0 };
        for proto::Array { dtype, shape } in arrays {
            let known = DTYPES.into_iter().find(|(tag, _)| i32::from(*tag) == *dtype);
            let (_, dtype) =
                known.ok_or_else(|| Error::invalid(format!("there is no dtype {dtype}")))?;
            // A dimension of 0 must not hide other dimensions whose product overflows.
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

    /// The arrays' bytes, plus the copies that decoding makes of keys and of compressed values.
    pub(crate) fn memory_bytes(&self) -> u64 {
        let copied = self.forms.iter().filter(|(dtype, _)| matches!(dtype, DType::I64 | DType::U8));
        copied
            .map(|(dtype, shape)| (dtype.size() * shape.iter().product::<usize>()) as u64)
            .fold(self.bytes, u64::saturating_add)
    }

    /// Allocates the arrays. `spare` may return a tensor to reuse for the array with this index, dtype and length.
    pub(crate) fn allocate(
        self,
        mut spare: impl FnMut(usize, DType, usize) -> Option<Tensor>,
    ) -> Result<Unpacker> {
        let tensor = |(index, (dtype, shape)): (usize, &(DType, Vec<usize>))| {
            Tensor::recycled(spare(index, *dtype, shape.iter().product()), *dtype, shape).map(Some)
        };
        Ok(Unpacker {
            tensors: self.forms.iter().enumerate().map(tensor).collect::<Result<_>>()?,
            current: 0,
            filled: 0,
        })
    }
}

/// Arrays that are filled as their bytes arrive, and then taken out by index.
#[derive(Debug)]
pub(crate) struct Unpacker {
    tensors: Vec<Option<Tensor>>,
    current: usize,
    /// How many bytes of the current array have arrived.
    filled: usize,
}

impl Unpacker {
    /// Appends `data` to the arrays. Requires that the total does not exceed the bytes of the [`Claim`].
    pub(crate) fn fill(&mut self, mut data: &[u8]) {
        while !data.is_empty() {
            let tensor =
                self.tensors[self.current].as_mut().expect("none is taken yet").as_mut_bytes();
            let (len, room) = (tensor.len(), &mut tensor[self.filled..]);
            let (piece, rest) = data.split_at(data.len().min(room.len()));
            streaming::concat(&mut room[..piece.len()], len, [piece]);
            (self.current, self.filled) = if piece.len() == room.len() {
                (self.current + 1, 0)
            } else {
                (self.current, self.filled + piece.len())
            };
            data = rest;
        }
    }

    /// Replaces each tensor whose caller wants its memory back by a copy, which receives the remaining bytes.
    pub(crate) fn release_memory(&mut self) {
        for tensor in self.tensors.iter_mut().flatten() {
            tensor.copy_if_recalled();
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

    pub(crate) fn json<T: DeserializeOwned>(&mut self, index: u32) -> Result<T> {
        serde_json::from_slice(self.tensor(index)?.as_bytes())
            .map_err(|error| Error::invalid(format!("array {index}: {error}")))
    }

    pub(crate) fn keys<T: for<'a> From<&'a [u64]>>(&mut self, index: u32) -> Result<T> {
        Ok(cast_slice::<i64, u64>(self.tensor(index)?.as_slice()?).into())
    }
}
