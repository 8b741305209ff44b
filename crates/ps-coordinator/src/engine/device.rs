//! Chooses between the CPU and the GPU backend for a server's shards.

use ps_core::SimdLevel;
use ps_core::advanced::{Backend, BackendError, CpuBackend};
use ps_thread::ScopedThreads;

/// A few cores saturate the memory bus, and every further shard is one more thread to wake.
const MOST_DEFAULT_SHARDS: usize = 8;

/// Where a server keeps its weights and runs its optimizers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Device {
    /// Main memory, with optimizer kernels for this SIMD instruction set.
    Cpu(SimdLevel),
    /// A GPU. Requires the `gpu` feature.
    #[cfg(feature = "gpu")]
    Gpu(ps_gpu::Gpu),
}

/// The CPU, with the widest SIMD instructions that it supports.
impl Default for Device {
    fn default() -> Self {
        Self::Cpu(SimdLevel::best())
    }
}

#[cfg(feature = "gpu")]
impl From<ps_gpu::Gpu> for Device {
    fn from(gpu: ps_gpu::Gpu) -> Self {
        Self::Gpu(gpu)
    }
}

impl Device {
    pub(crate) fn default_shards(&self) -> usize {
        match self {
            Self::Cpu(_) => ScopedThreads::default().0.get().min(MOST_DEFAULT_SHARDS),
            #[cfg(feature = "gpu")]
            Self::Gpu(_) => 1,
        }
    }

    #[cfg_attr(
        not(feature = "gpu"),
        expect(clippy::unnecessary_wraps, reason = "only a GPU can fail")
    )]
    pub(crate) fn backend(
        &self,
        shard: usize,
        seed: u64,
    ) -> Result<Box<dyn Backend>, BackendError> {
        Ok(match self {
            Self::Cpu(level) => Box::new(CpuBackend::new(shard, *level, seed)),
            #[cfg(feature = "gpu")]
            Self::Gpu(gpu) => Box::new(gpu.backend(shard)?),
        })
    }
}
