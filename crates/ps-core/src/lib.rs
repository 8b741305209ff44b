#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - A [`Kernel`] applies one [`Optimizer`] step.
//! - An [`AveragingStrategy`] merges the models of a round, and a [`Compression`] shrinks updates.
//! - Clients speak [`Request`] and [`Response`] through a [`Connection`].

#[cfg(feature = "ndarray")]
mod arrays;
mod averaging;
mod compression;
mod connection;
mod consistency;
mod dtype;
#[doc(hidden)]
pub mod engine;
mod error;
mod format;
mod id;
mod inspect;
mod job;
mod kernel;
pub mod limits;
#[doc(hidden)]
pub mod loan;
mod manage;
mod optimizer;
mod option_set;
mod place;
#[doc(hidden)]
pub mod prefetch;
mod range;
mod request;
mod response;
mod rounds;
mod schedule;
pub mod seed;
mod simd;
mod stats;
mod store;
#[doc(hidden)]
pub mod stored;
mod table;
mod tensor;
mod threads;
mod update;
mod version;
mod waiting;

pub use averaging::{AveragingStrategy, Merge, Merged, Merger, NodeUpdate};
pub use compression::{Codec, Compressed, Compression};
pub use connection::{Call, Caller, Connection, Moment, Reply, Vitals};
pub use consistency::{Consistency, DelayCompensation, Quorum};
pub use dtype::{DType, Element, Float, Real};
pub use error::{DeviceFault, Error, FileFault, Result, panic_message};
pub use half::{bf16, f16};
pub use id::{ClientId, PushId, TableName, WorkerId};
#[doc(hidden)]
pub use inspect::clipping_scale;
pub use job::{Assignment, JobSpec, Lease, Stage, Task, Verdict};
pub use kernel::Kernel;
pub use limits::Limits;
pub use manage::{Alteration, Manage, TableAction};
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use optimizer::{Adagrad, Adam, AdamW, Ftrl, Optimizer, Rates, RmsProp, RowwiseAdagrad, Sgd};
pub use place::Place;
pub use request::{Pull, Push, Read, Request};
pub use response::{Checkpointed, Joined, Pulled, Pushed, Response, Weights};
pub use rounds::{RoundReport, Rounds};
pub use schedule::Schedule;
pub use simd::SimdLevel;
pub use stats::{
    ParameterServerStats, Presence, Refusal, SnapshotStats, StalenessHistogram, TableStats,
    WorkerStats,
};
pub use store::{Cursor, Edit, EditKind, Page, Scan};
pub use table::{Layout, RowInit, TableSpec};
pub use tensor::{Tensor, TensorMemory};
pub use threads::{OneThread, Threads};
pub use update::{GradientUpdate, Gradients};
pub use version::{Epoch, Step, Version};
pub use waiting::{Absentee, WaitingFor};
