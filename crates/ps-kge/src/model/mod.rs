//! The embedding models: their scores and losses, and the training step on the CPU and the GPU.

mod cpu;
mod embeddings;
mod ensemble;
#[cfg(feature = "gpu")]
mod gpu;
mod matrix;
mod scoring;

pub(crate) use self::cpu::{ENTITIES, RELATIONS};
pub use self::cpu::{KgeModel, Negatives};
pub(crate) use self::embeddings::Shape;
#[cfg(feature = "gpu")]
pub use self::gpu::{GpuModel, step_time};
#[cfg(feature = "gpu")]
pub(crate) use self::gpu::{Resident, padded};
pub use self::scoring::Loss;
pub(crate) use self::scoring::{CandidateMemory, Metric, MetricScratch, dot};
