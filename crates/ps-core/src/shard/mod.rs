//! A shard's part of each request: the work that it is sent, and the backends that run the work.

mod backend;
mod cpu;
mod replacement;
mod robust;
mod rows;
mod work;

pub(crate) use self::backend::TableMutation;
pub use self::backend::{
    Backend, BackendError, Capabilities, EditOp, Keys, TableEdit, TableStep, Term,
};
pub use self::cpu::CpuBackend;
pub(crate) use self::replacement::Replacement;
pub(crate) use self::robust::RobustMerge;
pub use self::rows::{RowCounts, RowIndex};
pub use self::work::ShardWork;
pub(crate) use self::work::{LogMeta, pulled};
