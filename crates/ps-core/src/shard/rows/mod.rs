//! Indexes, initializes, expires and removes a shard's rows, whichever backend holds their values.

mod expiry;
mod index;
mod slot_map;
mod writer;

pub use self::index::RowIndex;
pub use self::writer::{RowStorage, RowWriter};
