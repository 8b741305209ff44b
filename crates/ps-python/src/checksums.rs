//! Computes checksums of weights, which the Python package uses to detect in-place changes.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use ps_coordinator::{OneThread, ScopedThreads, Tensor, Threads, seed};
use pyo3::prelude::*;

use crate::arrays::Input;

const PIECE_BYTES: usize = 1 << 20;
/// Below this, starting threads costs more than it saves.
const LEAST_SHARED_BYTES: usize = 4 << 20;

/// Returns a checksum for each array. Optimizer state dicts store these, so the algorithm must never change.
#[pyfunction]
pub(crate) fn checksums(py: Python<'_>, arrays: Vec<Input>) -> Vec<u32> {
    let tensors: Vec<Tensor> = arrays.into_iter().map(Into::into).collect();
    let sums: Vec<_> = tensors.iter().map(|_| AtomicU32::new(0)).collect();
    let pieces: Vec<_> = tensors
        .iter()
        .zip(&sums)
        .flat_map(|(tensor, sum)| {
            (0..)
                .zip(tensor.as_bytes().chunks(PIECE_BYTES))
                .map(move |(place, bytes)| (sum, place, bytes))
        })
        .collect();
    let next = AtomicUsize::new(0);
    let work = || {
        while let Some(&(sum, place, bytes)) = pieces.get(next.fetch_add(1, Relaxed)) {
            sum.fetch_add(seed::derive(crc32fast::hash(bytes).into(), place) as u32, Relaxed);
        }
    };
    let is_large =
        pieces.iter().map(|(.., bytes)| bytes.len()).sum::<usize>() >= LEAST_SHARED_BYTES;
    py.detach(|| if is_large { ScopedThreads::default().run(&work) } else { OneThread.run(&work) });
    sums.iter().map(|sum| sum.load(Relaxed)).collect()
}
