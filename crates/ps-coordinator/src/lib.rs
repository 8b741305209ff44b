#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - [`ServerBuilder`] sets the [`Consistency`], the [`Storage`] and the [`Device`].
//! - [`ParameterServerMsg`] is a channel into a server, for programs made of actors.
//! - A [`DistributedCoordinator`] merges models round by round, with no server at all.

mod facade;
mod flow;
mod pipeline;
mod server;
pub mod storage;

pub use crossbeam_channel;
pub use facade::{
    CommunicationResult, DistributedCoordinator, ParameterServerMsg, RoundState, RoundStats,
};
pub use flow::default_memory_limit;
pub use pipeline::LogPositions;
pub use ps_core::*;
#[cfg(feature = "gpu")]
pub use ps_gpu as gpu;
pub use ps_thread::ScopedThreads;
pub use server::{Device, ParameterServer, ServerBuilder};
pub use storage::Storage;
