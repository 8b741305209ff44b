//! Recycles the buffers of large tensors between calls, which saves the page faults of fresh allocations.

use std::collections::VecDeque;

use parking_lot::Mutex;
use ps_core::{DType, TableName, Tensor};

/// Smaller tensors are not pooled, since the allocator recycles them well enough.
const MIN_BYTES: usize = 128 << 10;
const MAX_BYTES: u64 = 512 << 20;

/// What a pooled tensor was used for, and so which later use it is likely to fit.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum PoolKey {
    Upload { dtype: DType, size_class: u32 },
    Read(TableName),
}

impl PoolKey {
    /// The key of an upload of `len` values. A push of rows seldom has the same length twice, so lengths within a
    /// factor of √2 share a key.
    pub(crate) fn upload(dtype: DType, len: usize) -> Self {
        Self::Upload { dtype, size_class: (len.max(1) as u128).pow(2).ilog2() }
    }
}

#[derive(Debug)]
pub(crate) struct TensorPool {
    max_bytes: usize,
    contents: Mutex<Contents>,
}

#[derive(Debug, Default)]
struct Contents {
    /// Oldest first.
    tensors: VecDeque<(PoolKey, Tensor)>,
    bytes: usize,
}

impl Contents {
    fn remove(&mut self, index: usize) -> Option<Tensor> {
        let (_, tensor) = self.tensors.remove(index)?;
        self.bytes -= tensor.as_bytes().len();
        Some(tensor)
    }
}

impl TensorPool {
    /// The server's memory limit does not count pooled tensors, so the pool holds at most `spare_bytes` of values.
    pub(super) fn new(spare_bytes: u64) -> Self {
        Self { max_bytes: spare_bytes.min(MAX_BYTES) as usize, contents: Mutex::default() }
    }

    /// Removes the newest tensor under the `wanted` key that nothing else refers to, which the CPU's cache most likely
    /// still holds.
    pub(crate) fn take(&self, wanted: &PoolKey) -> Option<Tensor> {
        let mut contents = self.contents.lock();
        let is_free = |(key, tensor): &(PoolKey, Tensor)| key == wanted && !tensor.is_shared();
        let index = contents.tensors.iter().rposition(is_free)?;
        contents.remove(index)
    }

    /// Adds a tensor, and evicts the oldest if the pool is full. The tensor may still be in use, and becomes available
    /// once its other references are dropped.
    pub(crate) fn keep(&self, key: PoolKey, tensor: &Tensor) {
        let bytes = tensor.as_bytes().len();
        if !(MIN_BYTES..=self.max_bytes).contains(&bytes) {
            return;
        }
        // Declared before the lock, so that evicted tensors are freed after it is released.
        let mut evicted = Vec::new();
        let mut contents = self.contents.lock();
        contents.tensors.push_back((key, tensor.clone()));
        contents.bytes += bytes;
        while contents.bytes > self.max_bytes {
            evicted.push(contents.remove(0));
        }
    }
}
