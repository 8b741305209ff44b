//! Where gradients and scores are computed.

use std::time::Duration;

use ps_core::Result;
#[cfg(feature = "gpu")]
use ps_gpu::{Gpu, advanced::Queue, advanced::product_rate};
use ps_worker::advanced::Recall;

use super::{Ranking, Shortlist, tiles};
use crate::base::Query;
use crate::model::Embeddings;
use crate::train::Card;

/// Where gradients and scores are computed. The default is the CPU. With the `gpu` feature, make one from a `Gpu`.
///
/// This is apart from where the server keeps its tables, which may be on the CPU either way.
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
    /// Keeps the tables on the GPU only if, with their optimizer state, they take at most `bytes`. Default:
    /// whenever the GPU has room.
    #[must_use]
    pub fn table_limit(self, bytes: u64) -> Self {
        Self { table_limit: Some(bytes), ..self }
    }

    pub(crate) fn most_table_bytes(&self) -> u64 {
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

    /// Whether it is a GPU, even one in software.
    pub fn is_gpu(&self) -> bool {
        #[cfg(feature = "gpu")]
        return self.gpu.is_some();
        #[cfg(not(feature = "gpu"))]
        false
    }

    /// Waits until the server has every step that this device, or a clone of it, has trained so far. Returns
    /// `false` if that takes longer than `timeout`.
    ///
    /// A GPU that keeps the tables returns them every few seconds. Call this before a checkpoint, so that
    /// the checkpoint lacks nothing. It changes no result.
    pub fn flush(&self, timeout: Duration) -> bool {
        self.recall.wait(timeout)
    }

    /// Measures it, if it is a real card.
    pub(crate) fn card(&self) -> Result<Option<Card>> {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = self.gpu.as_ref().filter(|gpu| !gpu.is_software()) {
            return Ok(Some(Card {
                rate: product_rate(gpu)?,
                largest_array: Queue::largest_array(gpu),
                table_bytes: self.most_table_bytes(),
            }));
        }
        Ok(None)
    }

    /// The rank of each question's answer.
    pub(crate) fn ranks(&self, model: &Embeddings, ranking: &Ranking) -> Result<Vec<f64>> {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = &self.gpu {
            return crate::eval::gpu::ranks(gpu, model, ranking);
        }
        Ok(ranking.ranks(model))
    }

    /// As [`tiles::scan`].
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
