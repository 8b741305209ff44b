//! The life of a row in a shard, whichever backend holds its values.

mod expiry;
mod index;
mod slot_map;

pub use self::index::{RowCounts, RowIndex};
