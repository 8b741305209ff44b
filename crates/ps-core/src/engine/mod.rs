//! The parts from which a server or a backend is built. Clients need none of this.
//!
//! ```text
//! Call ──Validator──> Valid ──Sequencer──> Order ──Backend, on each shard──> Response
//! ```
//!
//! A [`Validator`] runs on the caller's thread and does all the checking that looks at values. The
//! [`Sequencer`] puts requests into one history. Each shard runs its [`Order`]s in that history's
//! order, which makes pushes atomic and pulls consistent with no lock on the weights.

mod aligned;
mod backend;
mod catalog;
mod change;
mod command;
mod cpu;
mod decision;
mod destination;
mod fetch;
mod footprint;
mod frozen;
mod gradient;
mod image;
mod listing;
mod memory;
mod order;
mod recency;
mod regroup;
mod replacement;
mod robust;
mod routes;
pub mod routing;
mod row_index;
mod sequencer;
mod shard_set;
mod slabs;
mod slot_map;
mod snapshot;
mod states;
mod table;
mod validate;

pub use backend::{Abilities, Backend, BackendError};
pub use change::{Keys, Operation, TableEdit, TableStep, Term};
pub use command::Valid;
pub use cpu::CpuBackend;
pub use decision::Decision;
pub use destination::{Part, RowOut, RowsOut};
pub use fetch::Fetch;
pub use footprint::Footprint;
pub use gradient::Gradient;
pub use image::{Cut, Image, Position};
pub use listing::Listing;
pub use memory::{Memory, Reservation};
pub use order::Order;
pub use row_index::{RowCounts, RowIndex};
pub use sequencer::{Action, Config, Sequencer, Waiter};
pub use shard_set::ShardSet;
pub use snapshot::{Block, Budget, Charge, Column, Edition, Piece, Record, Sink};
pub use states::States;
pub use table::{Table, TableId};
pub use validate::Validator;

pub use crate::kernel::TILE_LEN;
#[cfg(test)]
pub(crate) use routes::shard_of;
