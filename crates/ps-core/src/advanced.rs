//! The parts from which a server or a backend is built. Clients need none of this.
//!
//! ```text
//! Call ──Validator──> Valid ──Sequencer──> Order ──Backend, on each shard──> Response
//! ```
//!
//! A [`Validator`] runs on the caller's thread and does all the checking that looks at values. The
//! [`Sequencer`] puts requests into one history. Each shard runs its [`Order`]s in that history's
//! order, which makes pushes atomic and pulls consistent with no lock on the weights.

pub use crate::base::panic_message;
pub use crate::cluster::{Flight, Next, Routing};
pub use crate::format::{
    Cut, Decision, Header, Image, Position, TensorEntry, check_format, seal, unseal,
};
pub use crate::hardware::prefetch;
pub use crate::memory::{Memory, Reservation};
pub use crate::optimizer::TILE_LEN;
pub use crate::protocol::{Borrow, Loan, Moment, Return, ReturnedRows, Stage, Vitals};
pub use crate::sequencer::{Action, Config, Sequencer, Waiter};
pub use crate::shard::{
    Abilities, Backend, BackendError, CpuBackend, Keys, Operation, Order, RowCounts, RowIndex,
    TableEdit, TableStep, Term,
};
pub use crate::table::{
    Block, Budget, Charge, Column, Edition, Piece, Record, ShardSet, Sink, Table, TableId,
};
pub use crate::validate::{
    Fetch, Footprint, Gradient, Listing, Part, RowOut, RowsOut, States, Valid, Validator,
};
pub use crate::values::clipping_scale;
