//! A sharded parameter server on OS threads.
//!
//! [`ParameterServer`] is a [`Connection`], so the `Client` and `Worker` of `ps-worker` use it as
//! they would any other server. There are two shorter ways in that need no other crate:
//! [`ParameterServer::new`] and [`ParameterServerMsg`]. To merge models round by round with no server
//! at all, use a [`DistributedCoordinator`].
//!
//! ```
//! use std::sync::Arc;
//!
//! use ps_coordinator::{ParameterServer, Sgd, TableSpec};
//! use ps_worker::Client;
//!
//! let server = Arc::new(ParameterServer::builder().shards(2).start()?);
//! let client = Client::join(server, "a")?;
//! let version = client.create(TableSpec::dense("w", vec![1.0_f32, 2.0], Sgd::new(0.5)))?;
//! client.push("w", vec![2.0_f32, 2.0], version)?;
//! assert_eq!(client.pull("w")?.values.as_slice::<f32>()?, [0.0, 1.0]);
//! # Ok::<(), ps_coordinator::Error>(())
//! ```

mod builder;
mod checkpointing;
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
