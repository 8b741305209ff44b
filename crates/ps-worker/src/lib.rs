#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - [`Client`] pulls weights and pushes gradients, for a training loop of your own.
//! - [`Worker`] is a whole training loop around a [`Model`].
//! - [`bags`] pools the rows of many tables for a recommender.
//! - [`Router`] presents several servers that share a model as one connection.

pub mod advanced;
pub mod bags;
mod client;
mod cluster;
mod federated;
mod model;
mod run;
mod text_ids;
mod train;
mod transfer;

pub use client::{Client, ClientBuilder, Ticket};
pub use cluster::Router;
pub use model::{Batch, BoxError, Model, Sample, TableView};
pub use ps_core::*;
pub use text_ids::{hash_id, hash_ids};
pub use train::{
    Decision, EpochEnd, StepLoss, Supervisor, Worker, WorkerConfig, WorkerError, WorkerHandle,
    WorkerLoss,
};
pub use transfer::{Imported, OptimizerState, TableState};
