//! Reads and writes the header of a safetensors file whose tensors are streamed, and never all in memory.
//!
//! A writer reserves space for the header, writes the tensors, and then fills that space. The format allows padding
//! with spaces after the header's JSON.

use std::collections::HashMap;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::base::{DType, FileFault, Result};

/// The largest header that the safetensors format allows.
const MAX_BYTES: u64 = 100_000_000;
const LENGTH_BYTES: u64 = 8;

/// One tensor of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorEntry {
    /// The tensor's name.
    pub name: String,
    /// The element type, or `None` for `u64`.
    pub dtype: Option<DType>,
    /// The tensor's shape.
    pub shape: Vec<usize>,
}

/// The tensors of a file, in the order of their values.
#[derive(Clone, Debug, Default)]
pub struct Header {
    /// The file offset of the first tensor.
    pub start: u64,
    /// The tensors, which follow each other in the file with no gaps.
    pub entries: Vec<TensorEntry>,
    /// The file's free-form metadata. A tied weight appears here, mapped to the name of the stored
    /// tensor that it shares.
    pub metadata: HashMap<String, String>,
}

impl TensorEntry {
    /// The size of the tensor's values in bytes.
    pub fn bytes(&self) -> u64 {
        (self.dtype.map_or(size_of::<u64>(), DType::size) * self.shape.iter().product::<usize>())
            as u64
    }
}

impl Header {
    /// An empty header with enough space for `tensors`, each given as (bytes in its name, rank).
    pub fn with_room(tensors: impl IntoIterator<Item = (usize, usize)>) -> Self {
        // A byte of a name takes at most 6 when escaped, and a number 21 with its comma.
        let room: usize =
            tensors.into_iter().map(|(name, rank)| 64 + 6 * name + 21 * (2 + rank)).sum();
        Self {
            start: (room as u64 + 2 * LENGTH_BYTES).next_multiple_of(64).min(MAX_BYTES),
            ..Self::default()
        }
    }

    /// Adds an entry to the metadata, and reserves space for it. Call this before writing any tensor.
    pub fn note(&mut self, name: String, text: String) {
        self.start +=
            (32 + serde_json::json!([name, text]).to_string().len() as u64).next_multiple_of(64);
        self.metadata.insert(name, text);
    }

    /// The bytes that precede the first tensor. `path` only names the file in errors.
    pub fn to_bytes(&self, path: &Path) -> Result<Vec<u8>> {
        let info = |(entry, start): (&TensorEntry, u64)| {
            let start = (start - self.start) as usize;
            let data_offsets = (start, start + entry.bytes() as usize);
            (
                entry.name.clone(),
                TensorInfo { dtype: tag(entry.dtype), shape: entry.shape.clone(), data_offsets },
            )
        };
        let notes = Some(self.metadata.clone()).filter(|notes| !notes.is_empty());
        let metadata =
            Metadata::new(notes, self.places().map(info).collect()).expect("there are no gaps");
        let mut bytes = (self.start - LENGTH_BYTES).to_le_bytes().to_vec();
        serde_json::to_writer(&mut bytes, &metadata).expect("plain data");
        if bytes.len() as u64 > self.start {
            return Err(
                FileFault::Io.at(path, "the names and shapes of its tensors take more than 100 MB")
            );
        }
        bytes.resize(self.start as usize, b' ');
        Ok(bytes)
    }

    /// Parses the header of the file at `path`, which has `len` bytes. `read` fills a slice with the file's next bytes.
    pub fn read(
        path: &Path,
        len: u64,
        mut read: impl FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let damaged = |problem: &dyn std::fmt::Display| {
            FileFault::Damaged
                .at(path, format_args!("it is not a whole safetensors file: {problem}"))
        };
        let mut length = [0; LENGTH_BYTES as usize];
        if len < LENGTH_BYTES {
            return Err(damaged(&"it has no header"));
        }
        read(&mut length)?;
        let length = u64::from_le_bytes(length);
        if length > MAX_BYTES.min(len.saturating_sub(LENGTH_BYTES)) {
            return Err(damaged(&"its header is too long"));
        }
        let mut text = vec![0; length as usize];
        read(&mut text)?;
        let metadata: Metadata = serde_json::from_slice(&text).map_err(|error| damaged(&error))?;
        let start = LENGTH_BYTES + length;
        if metadata.data_len() as u64 != len - start {
            return Err(damaged(&format_args!(
                "its tensors have {} bytes, and need {}",
                len - start,
                metadata.data_len()
            )));
        }
        let entry = |name: String| {
            let TensorInfo { dtype, shape, .. } =
                metadata.info(&name).expect("a name of its own").clone();
            // Models store masks as booleans of one byte each, which load as `u8`.
            let dtype = if dtype == Dtype::BOOL { Dtype::U8 } else { dtype };
            let mut known = DType::ALL.iter().copied().map(Some).chain([None]);
            let unknown = || {
                FileFault::Damaged
                    .at(path, format_args!("tensor {name:?} holds {dtype}, which no table can"))
            };
            Ok(TensorEntry {
                dtype: known.find(|&known| tag(known) == dtype).ok_or_else(unknown)?,
                name,
                shape,
            })
        };
        Ok(Self {
            start,
            entries: metadata.offset_keys().into_iter().map(entry).collect::<Result<_>>()?,
            metadata: metadata.metadata().clone().unwrap_or_default(),
        })
    }

    /// Each tensor with its file offset.
    pub fn places(&self) -> impl Iterator<Item = (&TensorEntry, u64)> {
        self.entries.iter().scan(self.start, |next, entry| {
            Some((entry, std::mem::replace(next, *next + entry.bytes())))
        })
    }
}

fn tag(dtype: Option<DType>) -> Dtype {
    match dtype {
        Some(DType::F16) => Dtype::F16,
        Some(DType::BF16) => Dtype::BF16,
        Some(DType::F32) => Dtype::F32,
        Some(DType::F64) => Dtype::F64,
        Some(DType::U8) => Dtype::U8,
        Some(DType::I8) => Dtype::I8,
        Some(DType::I16) => Dtype::I16,
        Some(DType::I32) => Dtype::I32,
        Some(DType::I64) => Dtype::I64,
        None => Dtype::U64,
    }
}
