//! Recycles the buffers of large tensors between calls, which saves the page faults of fresh allocations.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use ps_core::{DType, TableName, Tensor};

/// Smaller tensors are not pooled, since the allocator recycles them well enough.
const MIN_BYTES: usize = 128 << 10;
const MAX_BYTES: u64 = 512 << 20;
/// The allocator is trimmed after the pool's size in fresh uploads, but no more often than after this many bytes.
const MIN_BYTES_BETWEEN_TRIMS: usize = 64 << 20;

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
    /// The bytes of the uploads that the pool had no tensor for, since the allocator was last trimmed.
    fresh_bytes: AtomicUsize,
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
        Self {
            max_bytes: spare_bytes.min(MAX_BYTES) as usize,
            contents: Mutex::default(),
            fresh_bytes: 0.into(),
        }
    }

    /// Removes the newest tensor under the `wanted` key that nothing else refers to, which the CPU's cache most likely
    /// still holds.
    pub(crate) fn take(&self, wanted: &PoolKey) -> Option<Tensor> {
        let mut contents = self.contents.lock();
        let is_free = |(key, tensor): &(PoolKey, Tensor)| key == wanted && !tensor.is_shared();
        let index = contents.tensors.iter().rposition(is_free)?;
        contents.remove(index)
    }

    /// Like [`take`](Self::take), for an upload that is otherwise allocated afresh.
    pub(crate) fn take_for_upload(&self, dtype: DType, len: usize) -> Option<Tensor> {
        let (spare, bytes) = (self.take(&PoolKey::upload(dtype, len)), len * dtype.size());
        if spare.is_none()
            && self.fresh_bytes.fetch_add(bytes, Relaxed)
                > self.max_bytes.max(MIN_BYTES_BETWEEN_TRIMS)
        {
            self.fresh_bytes.store(0, Relaxed);
            trim_allocator();
        }
        spare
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

/// Returns freed memory to the system. glibc keeps it for the thread that allocated it, so a server would otherwise
/// hold a whole round's uploads once for each of its threads: 14 GiB instead of 4 in the benchmark of 1,000 sites.
fn trim_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "only glibc's own call does this")]
    // SAFETY: `malloc_trim` releases only free pages, under the allocator's own locks.
    let _ = unsafe { libc::malloc_trim(0) };
}
