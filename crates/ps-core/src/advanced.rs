//! The parts from which a server or a backend is built. Clients need none of this.
//!
//! ```text
//! Call ──Validator──> Valid ──Sequencer──> Order ──Backend, on each shard──> Response
//! ```
//!
//! A [`Validator`] runs on the caller's thread and does all the checking that looks at values. The
//! [`Sequencer`] puts requests into one history. Each shard runs its [`ShardWork`]s in that history's
//! order, which makes pushes atomic and pulls consistent with no lock on the weights.

pub use crate::base::panic_message;
pub use crate::cluster::{Flight, Next, Routing};
pub use crate::format::{
    Header, LogRecord, Position, SnapshotRequest, StateSnapshot, TensorEntry, check_format, seal,
    unseal,
};
pub use crate::hardware::prefetch;
pub use crate::memory::{Memory, Reservation};
pub use crate::optimizer::TILE_LEN;
pub use crate::protocol::{Borrow, Loan, Moment, Return, ReturnedRows, Stage, Vitals};
pub use crate::sequencer::{Action, Config, Sequencer, Waiter};
pub use crate::shard::{
    Backend, BackendError, Capabilities, CpuBackend, EditOp, Keys, RowCounts, RowIndex, ShardWork,
    TableEdit, TableStep, Term,
};
pub use crate::table::{
    Block, Budget, Charge, Column, Record, RecordBatch, ShardSet, Sink, Table, TableCopy, TableId,
};
pub use crate::validate::{
    Footprint, Gradient, Part, RowOut, RowsOut, States, ValidatedCall, ValidatedRead,
    ValidatedScan, Validator,
};
pub use crate::values::clipping_scale;
