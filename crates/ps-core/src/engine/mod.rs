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

pub use self::backend::{Abilities, Backend, BackendError};
pub use self::change::{Keys, Operation, TableEdit, TableStep, Term};
pub use self::command::Valid;
pub use self::cpu::CpuBackend;
pub use self::decision::Decision;
pub use self::destination::{Part, RowOut, RowsOut};
pub use self::fetch::Fetch;
pub use self::footprint::Footprint;
pub use self::gradient::Gradient;
pub use self::image::{Cut, Image, Position};
pub use self::listing::Listing;
pub use self::memory::{Memory, Reservation};
pub use self::order::Order;
#[cfg(test)]
pub(crate) use self::routes::shard_of;
pub use self::row_index::{RowCounts, RowIndex};
pub use self::sequencer::{Action, Config, Sequencer, Waiter};
pub use self::shard_set::ShardSet;
pub use self::snapshot::{Block, Budget, Charge, Column, Edition, Piece, Record, Sink};
pub use self::states::States;
pub use self::table::{Table, TableId};
pub use self::validate::Validator;
pub use crate::kernel::TILE_LEN;
