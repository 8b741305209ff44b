#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - [`ServerBuilder`] sets the [`Consistency`], the [`Storage`] and the [`Device`], and makes a server a
//!   [replica](ServerBuilder::follow) of another.
//! - [`ParameterServerMsg`] is a channel into a server, for programs made of actors.
//! - A [`DistributedCoordinator`] merges models round by round, with no server at all.

mod engine;
mod facade;
mod flow;
mod pipeline;
mod replication;
mod server;
pub mod storage;

pub use crossbeam_channel;
pub use engine::Device;
pub use facade::{
    CommunicationResult, DistributedCoordinator, ParameterServerMsg, RoundState, RoundStats,
};
pub use flow::default_memory_limit;
pub use pipeline::LogPositions;
pub use ps_core::*;
#[cfg(feature = "gpu")]
pub use ps_gpu as gpu;
pub use ps_thread::ScopedThreads;
pub use server::{ParameterServer, ServerBuilder};
pub use storage::Storage;
