//! Keeps the memory of large tensors for the next call, which spares it their page faults.

use std::collections::VecDeque;

use parking_lot::Mutex;
use ps_core::{DType, TableName, Tensor};

/// The allocator recycles smaller ones well enough.
const LEAST_BYTES: usize = 128 << 10;
const MOST_BYTES: u64 = 512 << 20;

/// What a tensor was for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Upload(DType, usize),
    Read(TableName),
}

#[derive(Debug)]
pub(crate) struct Pool {
    most_bytes: usize,
    /// Oldest first.
    tensors: Mutex<VecDeque<(Purpose, Tensor)>>,
}

impl Pool {
    /// No limit counts what it keeps, so that is at most `spare_bytes`.
    pub(super) fn new(spare_bytes: u64) -> Self {
        Self { most_bytes: spare_bytes.min(MOST_BYTES) as usize, tensors: Mutex::default() }
    }

    pub(crate) fn take(&self, wanted: &Purpose) -> Option<Tensor> {
        let mut tensors = self.tensors.lock();
        let place = tensors
            .iter()
            .position(|(purpose, tensor)| purpose == wanted && !tensor.is_shared())?;
        tensors.remove(place).map(|(_, tensor)| tensor)
    }

    /// The tensor may still be in use. It is free once its other owners have let go.
    pub(crate) fn keep(&self, purpose: Purpose, tensor: &Tensor) {
        if !(LEAST_BYTES..=self.most_bytes).contains(&tensor.as_bytes().len()) {
            return;
        }
        let mut tensors = self.tensors.lock();
        tensors.push_back((purpose, tensor.clone()));
        while tensors.iter().map(|(_, tensor)| tensor.as_bytes().len()).sum::<usize>()
            > self.most_bytes
        {
            tensors.pop_front();
        }
    }
}
