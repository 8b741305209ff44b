//! Recycles the memory of the large arrays that every training step needs anew.
//!
//! The page faults of a fresh array take longer than filling it. NumPy's arrays also start in the middle of a cache
//! line, so that each row of 32 values touches three lines instead of two.

use std::collections::VecDeque;

use memmap2::MmapMut;
use parking_lot::Mutex;
use ps_worker::{DType, Error, Tensor, TensorMemory};
use pyo3::prelude::*;

use crate::arrays::Output;
use crate::error::Result;

const HUGE_PAGE_BYTES: usize = 2 << 20;
const MOST_IDLE_BYTES: usize = 256 << 20;
const MOST_IDLE_BUFFERS: usize = 16;

/// Oldest first. It is locked only while the interpreter is attached, so a fork never finds it locked.
static IDLE: Mutex<VecDeque<MmapMut>> = Mutex::new(VecDeque::new());

/// The first `len` bytes of a mapping, which becomes idle when this is dropped.
struct Buffer {
    mapping: Option<MmapMut>,
    len: usize,
}

/// Returns `len` bytes with unspecified values, which start on a page.
#[pyfunction]
pub(crate) fn buffer(len: usize) -> Result<Output> {
    let mapping = take_idle(len).map_or_else(|| map(len), Ok)?;
    Ok(Output(Tensor::over(Buffer { mapping: Some(mapping), len }, DType::U8, &[len])?))
}

/// Takes the most recently used mapping that fits `len` bytes without wasting half of itself.
fn take_idle(len: usize) -> Option<MmapMut> {
    let mut idle = IDLE.lock();
    let index =
        idle.iter().rposition(|mapping| (mapping.len() / 2..=mapping.len()).contains(&len))?;
    idle.remove(index)
}

/// Maps an eighth more than `len` bytes, since the number of a batch's distinct rows varies.
fn map(len: usize) -> ps_worker::Result<MmapMut> {
    let room = len.saturating_add(len / 8);
    let pages = room.checked_next_multiple_of(HUGE_PAGE_BYTES).filter(|&pages| pages / 2 <= len);
    let mapping =
        MmapMut::map_anon(pages.unwrap_or(room)).map_err(Error::system("allocate an array"))?;
    // The advice may fail, because small pages also work on a system without huge pages.
    #[cfg(target_os = "linux")]
    let _ = mapping.advise(memmap2::Advice::HugePage);
    Ok(mapping)
}

impl TensorMemory for Buffer {
    fn bytes(&self) -> &[u8] {
        self.mapping.as_ref().map_or(&[], |mapping| &mapping[..self.len])
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        self.mapping.as_mut().map(|mapping| &mut mapping[..self.len])
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut idle = IDLE.lock();
        idle.extend(self.mapping.take().filter(|mapping| mapping.len() <= MOST_IDLE_BYTES));
        while idle.len() > MOST_IDLE_BUFFERS
            || idle.iter().map(|mapping| mapping.len()).sum::<usize>() > MOST_IDLE_BYTES
        {
            idle.pop_front();
        }
    }
}
