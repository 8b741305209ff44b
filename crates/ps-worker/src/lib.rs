#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - [`Client`] pulls and pushes, for those who write their own loop.
//! - [`Worker`] is a whole training loop around a [`Model`].
//! - [`Router`] makes one connection of several servers.

mod batch;
#[doc(hidden)]
pub mod borrowing;
mod client;
mod config;
mod error;
mod exchange;
mod feed;
mod feedback;
mod handle;
mod heartbeat;
mod lent;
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
pub use client::{Client, ClientBuilder, Imported, OptimizerState, TableState};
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
