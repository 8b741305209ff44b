#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - [`ServerBuilder`] sets the [`Consistency`], the [`Storage`] and the [`Device`].
//! - [`ParameterServerMsg`] is a channel into a server, for programs made of actors.
//! - A [`DistributedCoordinator`] merges models round by round, with no server at all.

mod builder;
mod capacity;
mod checkpointing;
mod clock;
mod credit;
mod device;
mod distributed;
mod health;
mod journaling;
mod mailbox;
mod merging;
mod outlet;
mod pending;
mod pipeline;
mod sequencing;
mod server;
mod shard;
mod short;
pub mod storage;
mod threads;

pub use builder::ServerBuilder;
pub use crossbeam_channel;
pub use device::Device;
pub use distributed::{CommunicationResult, DistributedCoordinator, RoundState, RoundStats};
pub use mailbox::ParameterServerMsg;
pub use ps_core::*;
#[cfg(feature = "gpu")]
pub use ps_gpu as gpu;
pub use server::ParameterServer;
pub use storage::Storage;
pub use threads::ScopedThreads;
