//! The life of a row in a shard, whichever backend holds its values.

mod expiry;
mod index;
mod slot_map;
mod writer;

pub use self::index::RowIndex;
pub use self::writer::{RowStorage, RowWriter};
