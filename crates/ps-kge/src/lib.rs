//! Knowledge-graph embeddings, trained through a parameter server.
//!
//! A [`Graph`] is read from files or generated, [`Settings`] are chosen for it, and [`train`] runs
//! the whole job: workers, validation after each epoch, and the best model at the end.
//!
//! ```
//! use std::sync::Arc;
//!
//! use ps_coordinator::ParameterServer;
//! use ps_kge::{Graph, Options, Settings};
//!
//! let graph = Graph::family(300, 0);
//! let mut options = Options::default();
//! (options.dim, options.epochs) = (Some(64), Some(10));
//! let settings = Settings::choose(&graph, &options)?;
//!
//! let server = Arc::new(ParameterServer::builder().start()?);
//! let trained = ps_kge::train(server, &graph, &settings, |_| {})?;
//! assert!(trained.embeddings.evaluate(&graph).unwrap().overall.mrr > 0.5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod data;
mod embeddings;
mod error;
mod evaluation;
mod export;
mod files;
mod job;
mod model;
mod predict;
mod rank;
mod read;
mod report;
mod saved;
mod tiles;

pub use data::{Audit, Graph, HeldOut, Labels, Lookup, Split, TripleSample};
pub use embeddings::Embeddings;
pub use error::{Error, Result};
pub use evaluation::{Evaluation, RelationScores};
pub use export::as_cell;
pub use job::{
    EpochRecord, Event, LossKind, Options, Plan, Settings, Trained, join, resume, train,
};
pub use model::{KgeModel, Loss, ModelKind, Negatives};
pub use predict::{Prediction, Predictor, Question};
pub use ps_worker::{Connection, WorkerError};
pub use rank::Metrics;
pub use read::{Columns, FileReport, ReadOptions, Reading};
pub use report::Report;
pub use saved::SavedModel;
