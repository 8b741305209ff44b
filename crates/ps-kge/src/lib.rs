#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - A [`Graph`] is read from files or generated, and [`Settings`] are chosen for it.
//! - [`train`] runs the whole job: workers, validation after each epoch, and the best model at the end.
//! - A [`Device`] says where that is computed: on the CPU, or with the `gpu` feature on a GPU.
//! - A [`Predictor`] answers questions, and a [`SavedModel`] is the folder that the command writes.

mod data;
mod device;
mod embeddings;
mod error;
mod evaluation;
mod export;
mod files;
mod format;
#[cfg(feature = "gpu")]
mod gpu;
mod job;
mod model;
mod predict;
mod rank;
mod read;
mod report;
mod saved;
mod tiles;

pub use data::{Audit, Graph, HeldOut, Labels, Lookup, Split, TripleSample};
pub use device::Device;
pub use embeddings::Embeddings;
pub use error::{Error, Result};
pub use evaluation::{Evaluation, RelationScores};
#[doc(hidden)]
pub use export::as_cell;
#[cfg(feature = "gpu")]
pub use gpu::GpuModel;
#[cfg(feature = "gpu")]
#[doc(hidden)]
pub use gpu::step_time;
pub use job::{
    EpochRecord, Event, LossKind, Options, Plan, Settings, Trained, join, resume, train,
};
pub use model::{KgeModel, Loss, ModelKind, Negatives};
pub use predict::{Prediction, Predictor, Question};
#[cfg(feature = "gpu")]
pub use ps_gpu::{self, Gpu};
pub use ps_worker::{self, Connection, ParameterServerStats, WorkerError};
pub use rank::Metrics;
pub use read::{Columns, FileReport, ReadOptions, Reading};
pub use report::Report;
pub use saved::SavedModel;
