//! Implements the life of a shard's rows for every backend.
//!
//! `index` gives each key a slot, with `directory` and `slot_map`. `admission` decides when a row is first stored, and
//! `expiry` and `eviction` when it leaves, both by a `ranking`. `changes` tracks what the next checkpoint must hold.
//! `writer` applies all of that to a backend's storage.

mod admission;
mod changes;
mod directory;
mod eviction;
mod expiry;
mod index;
mod ranking;
mod slot_map;
mod writer;

pub use self::changes::Changes;
pub(crate) use self::eviction::ticks;
pub use self::index::RowIndex;
pub use self::writer::{RowStorage, RowWriter, Stamp};
