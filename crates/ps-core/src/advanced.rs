//! The advanced layer, which other paramserve crates build on. It may change in any release, with a line in the
//! changelog.
//!
//! It has the parts from which a server or a backend is built. Clients need none of them.
//!
//! ```text
//! Call ──Validator──> ValidatedCall ──Sequencer──> ShardWork ──Backend, on each shard──> Response
//! ```
//!
//! A [`Validator`] runs on the caller's thread and does all the checking that looks at values. The [`Sequencer`] puts
//! requests into one history. Each shard runs every [`ShardWork`] in that history's order, which makes pushes atomic
//! and pulls consistent with no lock on the weights.

pub use crate::base::{
    OptimizerInfo, OptionInfo, Position, Setting, SettingValue, ValueKind, panic_message,
};
pub use crate::cluster::{AnswerSlot, Lane, Routing};
pub use crate::format::{
    EncodedRecord, Header, LogRecord, StateSnapshot, TensorEntry, check_format, seal, unseal,
};
pub use crate::hardware::{for_each, prefetch, streaming};
pub use crate::memory::{Block, Budget, Charge, Memory, Reservation, SpillFile, SpillSpace};
pub use crate::protocol::{
    BatchId, Borrow, Confirm, Fetch, GroupAnswer, GroupCall, GroupKey, Holdings, Lineage, Loan,
    LogBatch, LogEnd, ModeSettings, Moment, Replicate, Return, ReturnedRows, Rules, ServerId,
    ServerInfo, Shipment, Standing, Vitals,
};
pub use crate::replication::{
    Arbiter, Candidate, CopyVerdict, Duty, Exposure, Feed, Follower, Move, Poll, Roles,
    StandbyHealth,
};
pub use crate::sequencer::{Action, Config, Sequencer, SequencerSettings, UnsavedBytes, Waiter};
pub use crate::shard::{
    Backend, BackendError, Capabilities, Changes, CpuBackend, RowIndex, RowStorage, RowWriter,
    ShardWork, SnapshotPurpose, SnapshotRequest, StagedParts, Stamp, TableEdit, TableStep, Term,
};
pub use crate::table::{Column, Record, RecordBatch, ShardSet, Sink, Table, TableCopy, TableId};
pub use crate::validate::{
    EditOp, Footprint, Gradient, Keys, Part, RowOut, RowsOut, States, ValidatedCall, ValidatedRead,
    ValidatedScan, Validator,
};
pub use crate::values::{Rounded, clipping_scale};
