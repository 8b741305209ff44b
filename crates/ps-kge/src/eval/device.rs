//! Selects the CPU or a GPU for training and ranking.

use std::time::Duration;

use ps_core::Result;
#[cfg(feature = "gpu")]
use ps_gpu::{Gpu, advanced::Queue, advanced::product_rate};
use ps_worker::advanced::Recall;

use super::{Ranking, Shortlist, tiles};
use crate::base::{Embeddings, Query};

/// Where gradients and scores are computed. The default is the CPU. With the `gpu` feature, a `Gpu` converts into a
/// `Device`.
///
/// The device is independent of where the server keeps its tables, which may be on the CPU in both cases.
#[derive(Clone, Debug, Default)]
pub struct Device {
    #[cfg(feature = "gpu")]
    pub(crate) gpu: Option<Gpu>,
    table_limit: Option<u64>,
    pub(crate) recall: Recall,
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        #[cfg(feature = "gpu")]
        if self.gpu != other.gpu {
            return false;
        }
        self.table_limit == other.table_limit
    }
}

#[cfg(feature = "gpu")]
impl From<Gpu> for Device {
    fn from(gpu: Gpu) -> Self {
        Self { gpu: Some(gpu), ..Self::default() }
    }
}

#[cfg(feature = "gpu")]
impl Device {
    /// Keeps the tables on the GPU only if they take at most `bytes`, including their optimizer state. By default they
    /// stay there whenever the GPU has room.
    #[must_use]
    pub fn table_limit(self, bytes: u64) -> Self {
        Self { table_limit: Some(bytes), ..self }
    }

    pub(crate) fn max_table_bytes(&self) -> u64 {
        self.table_limit.unwrap_or(u64::MAX)
    }
}

#[cfg_attr(
    not(feature = "gpu"),
    expect(
        clippy::unnecessary_wraps,
        clippy::unused_self,
        reason = "only a GPU has state, or can fail"
    )
)]
impl Device {
    /// `cpu`, or the adapter's name.
    pub fn name(&self) -> String {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = &self.gpu {
            return gpu.info().name;
        }
        "cpu".into()
    }

    /// Whether the device is a GPU. A software adapter counts as one.
    pub fn is_gpu(&self) -> bool {
        #[cfg(feature = "gpu")]
        return self.gpu.is_some();
        #[cfg(not(feature = "gpu"))]
        false
    }

    /// Waits until the server has every training step that this device, or a clone of it, has run so far. Returns
    /// `false` if that takes longer than `timeout`.
    ///
    /// A GPU that holds the tables returns them to the server only every few seconds. Call this before a checkpoint, so
    /// that the checkpoint includes the latest steps. Flushing does not change the result of training.
    pub fn flush(&self, timeout: Duration) -> bool {
        self.recall.wait(timeout)
    }

    /// Benchmarks the GPU. Returns `None` for the CPU and for a software adapter.
    pub(crate) fn measure_gpu(&self) -> Result<Option<GpuCapacity>> {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = self.gpu.as_ref().filter(|gpu| !gpu.is_software()) {
            return Ok(Some(GpuCapacity {
                rate: product_rate(gpu)?,
                largest_array: Queue::largest_array(gpu),
                table_bytes: self.max_table_bytes(),
            }));
        }
        Ok(None)
    }

    /// The filtered rank of each question's answer.
    pub(crate) fn ranks(&self, model: &Embeddings, ranking: &Ranking) -> Result<Vec<f64>> {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = &self.gpu {
            return crate::eval::gpu::ranks(gpu, model, ranking);
        }
        Ok(ranking.ranks(model))
    }

    /// Runs [`tiles::scan`] or its GPU equivalent.
    pub(crate) fn scan<'q, S: Shortlist + Send>(
        &self,
        model: &Embeddings,
        queries: &'q [Query],
        candidates: &[u32],
        shortlist: impl Fn(&'q [Query]) -> S + Sync,
    ) -> Result<Vec<S>> {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = &self.gpu {
            return crate::eval::gpu::scan(gpu, model, queries, candidates, shortlist);
        }
        Ok(tiles::scan(model, queries, candidates, shortlist))
    }
}

/// The measured speed and the memory limits of a hardware GPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GpuCapacity {
    /// Floating-point operations per second, in large matrix products.
    pub(crate) rate: f64,
    /// The most floats in one array.
    pub(crate) largest_array: usize,
    /// The user's limit on the resident tables, including their optimizer state.
    pub(crate) table_bytes: u64,
}
