//! Reads the tensors of a safetensors file piece by piece, and names the parts of an export.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use ps_core::advanced::{Header, TensorEntry};
use ps_core::{DType, Error, FileFault, Result, Tensor};

pub(super) const FILE_NAME: &str = "weights.safetensors";
/// The endings of a row table's tensors. Only a table that holds changes has removed keys.
pub(super) const KEYS: &str = ".keys";
pub(super) const VALUES: &str = ".values";
pub(super) const REMOVED: &str = ".removed";
/// How many values of a row table are read at a time.
pub(super) const PAGE_VALUES: usize = 1 << 20;

/// A tensor's entry in the header, and the offset of its bytes in the file.
pub(super) type LocatedTensor<'a> = (&'a TensorEntry, u64);

pub(super) fn io_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| FileFault::Io.at(path, error)
}

/// An open safetensors file.
pub(super) struct TensorFile {
    pub(super) path: PathBuf,
    file: File,
}

impl TensorFile {
    /// Opens `path` itself or, in a folder, the file of an export or else of a Hugging Face model.
    pub(super) fn open(path: &Path) -> Result<(Self, Header)> {
        let [ours, theirs] = [FILE_NAME, "model.safetensors"].map(|name| path.join(name));
        let path = match path.is_dir() {
            false => path.into(),
            true if !ours.exists() && theirs.exists() => theirs,
            true => ours,
        };
        let mut file = File::open(&path).map_err(io_error(&path))?;
        let len = file.metadata().map_err(io_error(&path))?.len();
        let header = Header::read(&path, len, |out| file.read_exact(out).map_err(io_error(&path)))?;
        Ok((Self { path, file }, header))
    }

    pub(super) fn read(&mut self, start: u64, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(dtype, shape);
        self.read_into(start, tensor.as_mut_bytes()).map(|()| tensor)
    }

    /// Reads a tensor of keys, or returns `None` if it is not a vector of 64-bit integers.
    pub(super) fn keys(&mut self, (entry, start): LocatedTensor<'_>) -> Result<Option<Vec<u64>>> {
        let (None | Some(DType::I64), &[len]) = (entry.dtype, &entry.shape[..]) else {
            return Ok(None);
        };
        let mut keys = vec![0; len];
        self.read_into(start, bytemuck::cast_slice_mut(&mut keys)).map(|()| Some(keys))
    }

    pub(super) fn read_into(&mut self, start: u64, out: &mut [u8]) -> Result<()> {
        self.file
            .seek(SeekFrom::Start(start))
            .and_then(|_| self.file.read_exact(out))
            .map_err(io_error(&self.path))
    }
}
