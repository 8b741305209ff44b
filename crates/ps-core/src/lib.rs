#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - A [`Kernel`] applies one [`Optimizer`] step.
//! - An [`AveragingStrategy`] merges the models of a round, and a [`Compression`] shrinks updates.
//! - Clients speak [`Request`] and [`Response`] through a [`Connection`].

pub mod advanced;
mod averaging;
mod base;
mod cluster;
mod format;
mod hardware;
mod memory;
mod optimizer;
mod protocol;
mod replication;
mod sequencer;
mod shard;
mod table;
mod validate;
mod values;

pub use averaging::{AveragingStrategy, Merge, Merged, Merger, NodeUpdate};
pub use base::{
    Absentee, ClientId, DType, DeviceFault, Element, Epoch, Error, FileFault, Float, Layout,
    Limits, Place, PushId, Real, Result, Step, TableName, Task, Tensor, TensorMemory, Version,
    WaitingFor, Weights, WorkerId, limits, seed,
};
pub use half::{bf16, f16};
pub use hardware::{OneThread, SimdLevel, Threads};
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use optimizer::*;
pub use protocol::{
    Assignment, Call, Caller, Checkpointed, Connection, Consistency, Cursor, DelayCompensation,
    Edit, EditKind, Evaluation, GradientUpdate, Gradients, JobSpec, Joined, Lease, Manage, Metrics,
    Page, ParameterServerStats, Presence, Pull, Pulled, Push, Pushed, Quorum, Read, Refusal,
    ReplicaStats, ReplicationStats, Reply, Request, Response, RoundRecord, RoundReport, Rounds,
    Scan, ServerRole, SnapshotStats, StalenessHistogram, TableAction, TableStats, Verdict,
    WorkerStats,
};
pub use table::{Alteration, Eviction, RowDType, RowInit, TableOptions, TableSpec};
pub use values::{Codec, Compressed, Compression};
