//! Defines the requests that clients send, the responses and statistics that servers return, the connection that
//! carries them, and the consistency modes. The types are the same within one process and over a network.

mod connection;
mod group;
mod job;
mod lineage;
mod loan;
mod manage;
mod modes;
mod replication;
mod request;
mod response;
mod row_requests;
mod stats;
mod update;

pub use self::connection::{Call, Caller, Connection, Moment, Reply, Standing, Vitals};
pub(crate) use self::group::{
    Batch, CallId, CheckpointMark, Commit, News, Outcome as GroupOutcome, Receipt, Report, Role,
    Sealable, Sealed, WaitingPart,
};
pub use self::group::{GroupAnswer, GroupCall, GroupKey};
pub use self::job::{Assignment, JobSpec, Lease, Verdict};
pub use self::lineage::{Holdings, Lineage, LogEnd, Rules, ServerId, ServerInfo};
pub use self::loan::{Borrow, Loan, Return, ReturnedRows};
pub use self::manage::{Manage, TableAction};
pub use self::modes::{
    Consistency, DelayCompensation, Evaluation, Metrics, ModeSettings, Quorum, RoundRecord,
    RoundReport, Rounds,
};
pub(crate) use self::modes::{check_metrics, weighted_means};
pub use self::replication::{BatchId, Confirm, Fetch, LogBatch, Replicate, Shipment};
pub use self::request::{Pull, Push, Read, Request};
pub use self::response::{Checkpointed, Joined, Pulled, Pushed, Response};
pub use self::row_requests::{Cursor, Edit, EditKind, Page, Scan};
pub use self::stats::{
    ParameterServerStats, Presence, Refusal, ReplicaStats, ReplicationStats, ServerRole,
    SnapshotStats, StalenessHistogram, TableStats, WorkerStats,
};
pub use self::update::{GradientUpdate, Gradients};
