//! Keeps the memory of large tensors for the next call, which spares it their page faults.

use std::collections::VecDeque;

use parking_lot::Mutex;
use ps_core::{DType, TableName, Tensor};

/// The allocator recycles smaller ones well enough.
const MIN_BYTES: usize = 128 << 10;
const MAX_BYTES: u64 = 512 << 20;

/// What a tensor was for.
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
    /// No limit counts what it keeps, so that is at most `spare_bytes`.
    pub(super) fn new(spare_bytes: u64) -> Self {
        Self { max_bytes: spare_bytes.min(MAX_BYTES) as usize, tensors: Mutex::default() }
    }

    pub(crate) fn take(&self, wanted: &PoolKey) -> Option<Tensor> {
        let mut tensors = self.tensors.lock();
        let index =
            tensors.iter().position(|(key, tensor)| key == wanted && !tensor.is_shared())?;
        tensors.remove(index).map(|(_, tensor)| tensor)
    }

    /// The tensor may still be in use. It is free once its other owners have let go.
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
