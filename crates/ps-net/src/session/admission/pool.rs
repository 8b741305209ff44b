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
    Upload(DType, usize),
    Read(TableName),
}

#[derive(Debug)]
pub(crate) struct TensorPool {
    max_bytes: usize,
    /// Oldest first.
    tensors: Mutex<VecDeque<(PoolKey, Tensor)>>,
}

impl TensorPool {
    /// The server's memory limit does not count pooled tensors, so the pool holds at most `spare_bytes`.
    pub(super) fn new(spare_bytes: u64) -> Self {
        Self { max_bytes: spare_bytes.min(MAX_BYTES) as usize, tensors: Mutex::default() }
    }

    /// Removes the oldest tensor under the `wanted` key that nothing else refers to.
    pub(crate) fn take(&self, wanted: &PoolKey) -> Option<Tensor> {
        let mut tensors = self.tensors.lock();
        let index =
            tensors.iter().position(|(key, tensor)| key == wanted && !tensor.is_shared())?;
        tensors.remove(index).map(|(_, tensor)| tensor)
    }

    /// Adds a tensor, and evicts the oldest if the pool is full. The tensor may still be in use, and becomes available
    /// once its other references are dropped.
    pub(crate) fn keep(&self, key: PoolKey, tensor: &Tensor) {
        if !(MIN_BYTES..=self.max_bytes).contains(&tensor.as_bytes().len()) {
            return;
        }
        let mut tensors = self.tensors.lock();
        tensors.push_back((key, tensor.clone()));
        while tensors.iter().map(|(_, tensor)| tensor.as_bytes().len()).sum::<usize>()
            > self.max_bytes
        {
            tensors.pop_front();
        }
    }
}
