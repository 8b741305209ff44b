#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - A [`Graph`] is read from files or generated, and [`Settings`] are chosen for it.
//! - [`train`] runs the whole job: workers, validation after each epoch, and the best model at the end.
//! - A [`Device`] says where that is computed: on the CPU, or with the `gpu` feature on a GPU.
//! - [`Embeddings::ensemble`] averages models, and a [`Calibration`] turns scores into probabilities.
//! - A [`Predictor`] answers questions, and a [`SavedModel`] is the folder that the command writes.

pub mod advanced;
mod artifact;
mod base;
mod eval;
mod format;
mod graph;
mod import;
mod model;
mod predict;
mod probability;
mod train;

pub use artifact::{Objective, Report, SavedModel};
pub use base::{Embeddings, Error, Labels, ModelKind, Result, TripleSample};
pub use eval::{Bin, Classification, Device, Evaluation, Metrics, RelationScores};
pub use graph::{Audit, FileReport, Graph, Lookup, Reading, Split};
pub use import::{Columns, FalseIf, FloatIds, HeldOut, IdSpaces, ReadOptions};
#[cfg(feature = "gpu")]
pub use model::GpuModel;
pub use model::{KgeModel, Loss, Negatives};
pub use predict::{InputRow, Prediction, Predictor, Question};
pub use probability::Calibration;
#[cfg(feature = "gpu")]
pub use ps_gpu::{self, Gpu};
pub use ps_worker::{self, Connection, ParameterServerStats, WorkerError};
pub use train::{EpochRecord, Event, LossKind, Options, Settings, Trained, join, resume, train};
