//! Runs a shard's part of each request: defines the work that shards are sent, and the backends that run it.

mod backend;
mod conversion;
mod cpu;
mod log_values;
mod mutation;
mod replacement;
mod robust;
mod rows;
mod snapshot;
mod staged;
mod work;

pub use self::backend::{Backend, BackendError, Capabilities, TableEdit, TableStep, Term};
pub(crate) use self::conversion::Conversion;
pub use self::cpu::CpuBackend;
pub(crate) use self::log_values::Values;
pub(crate) use self::mutation::TableMutation;
pub(crate) use self::replacement::Replacement;
pub(crate) use self::robust::RobustMerge;
pub(crate) use self::rows::ticks;
pub use self::rows::{Changes, RowIndex, RowStorage, RowWriter, Stamp};
pub use self::snapshot::{SnapshotPurpose, SnapshotRequest};
pub use self::staged::StagedParts;
pub(crate) use self::staged::{Measurement, StagedWrite};
pub(crate) use self::work::LogMeta;
pub use self::work::ShardWork;
