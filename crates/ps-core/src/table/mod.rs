//! Describes tables: their specs, schemas, options and initial rows, which shard holds each value, and the records in
//! which a table is saved or frozen.

mod description;
mod frozen;
mod keys_by_shard;
mod options;
mod records;
mod row_init;
mod schema;
mod shard_set;
mod spec;

pub(crate) use self::description::TABLE_BYTES;
pub use self::description::{RowCounts, Table, TableId};
pub(crate) use self::frozen::Columns;
pub(crate) use self::keys_by_shard::{KeysByShard, RoutedKey, shard_of};
pub use self::options::{Alteration, TableOptions};
pub use self::records::{Column, Record, RecordBatch, Sink, TableCopy};
pub use self::row_init::RowInit;
pub(crate) use self::schema::TableSchema;
pub use self::shard_set::ShardSet;
pub use self::spec::TableSpec;
