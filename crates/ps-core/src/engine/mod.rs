//! The parts from which a server or a backend is built. Clients need none of this.
//!
//! ```text
//! Call ──Validator──> Valid ──Sequencer──> Order ──Backend, on each shard──> Response
//! ```
//!
//! A [`Validator`] runs on the caller's thread and does all the checking that looks at values. The
//! [`Sequencer`] puts requests into one history. Each shard runs its [`Order`]s in that history's
//! order, which makes pushes atomic and pulls consistent with no lock on the weights.

mod backend;
mod catalog;
mod cpu;
mod destination;
mod fetch;
mod gradient;
mod order;
mod routes;
mod sequencer;
mod shard_set;
mod table;
mod validate;
mod values;

pub use backend::{Backend, BackendError};
pub use cpu::CpuBackend;
pub use destination::{Part, RowsOut};
pub use fetch::Fetch;
pub use gradient::Gradient;
pub use order::{Order, TableStep, Term};
pub use sequencer::{Action, Config, Sequencer, Waiter};
pub use shard_set::ShardSet;
pub use table::{Table, TableId};
pub use validate::{Valid, Validator};
