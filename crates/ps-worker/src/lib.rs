//! The client side of paramserve, for any [`Connection`].
//!
//! - [`Client`] pulls and pushes, for those who write their own loop.
//! - [`Worker`] is a whole training loop around a [`Model`].
//! - [`Router`] makes one connection of several servers.
//!
//! ```
//! use std::sync::Arc;
//!
//! use ps_coordinator::ParameterServer;
//! use ps_worker::{Batch, Error, Model, Sgd, TableSpec, TableView, Worker, WorkerConfig};
//!
//! /// Finds the mean of its samples.
//! struct Mean;
//!
//! impl Model for Mean {
//!     type Sample = f32;
//!     type Error = Error;
//!
//!     fn tables(&self) -> Vec<TableSpec> {
//!         vec![TableSpec::dense("mean", vec![0.0_f32], Sgd::new(0.1))]
//!     }
//!
//!     fn gradients(&mut self, batch: &Batch<f32>, tables: &mut [TableView]) -> Result<f64, Error> {
//!         let (mean, gradient) = tables[0].weights_and_gradient::<f32>()?;
//!         gradient[0] = mean[0] - batch.samples().sum::<f32>() / batch.len() as f32;
//!         Ok(f64::from(gradient[0].abs()))
//!     }
//! }
//!
//! let server = Arc::new(ParameterServer::builder().start()?);
//! let config = WorkerConfig::new("a").epochs(100);
//! let loss = Worker::with_model(config, server, vec![1.0, 2.0, 6.0], Mean).run()?;
//! assert!(loss.last().unwrap() < 1e-3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod client;
mod config;
mod error;
mod exchange;
mod feed;
mod feedback;
mod handle;
mod heartbeat;
mod loss;
mod model;
mod node;
mod replica;
mod router;
mod session;
mod shuffle;
mod supervisor;
mod ticket;
mod training;
mod worker;

pub use batch::Batch;
pub use client::{Client, ClientBuilder};
pub use config::WorkerConfig;
pub use error::{BoxError, WorkerError};
pub use handle::WorkerHandle;
pub use loss::{StepLoss, WorkerLoss};
pub use model::{Model, Sample, TableView};
pub use ps_core::*;
pub use router::Router;
pub use supervisor::{Decision, EpochEnd, Supervisor};
pub use ticket::Ticket;
pub use worker::Worker;
