//! Tables: their options, their layout, and which shard holds each value.

mod description;
mod frozen;
mod keys_by_shard;
mod records;
mod shard_set;
mod spec;

pub(crate) use self::description::TABLE_BYTES;
pub use self::description::{Table, TableId};
pub(crate) use self::frozen::Columns;
pub(crate) use self::keys_by_shard::{KeysByShard, RoutedKey, shard_of};
pub(crate) use self::records::Loan;
pub use self::records::{Block, Budget, Charge, Column, Record, RecordBatch, Sink, TableCopy};
pub use self::shard_set::ShardSet;
pub(crate) use self::spec::TableSchema;
pub use self::spec::{Layout, RowInit, TableSpec};
