//! Describes tables: their specs, schemas, options and initial rows, which shard holds each value, what they count
//! against the memory limit, and the records in which a table is saved or frozen.

mod counts;
mod description;
mod frozen;
mod keys_by_shard;
mod options;
mod placement;
mod records;
mod row_format;
mod row_init;
mod schema;
mod shard_set;
mod sizes;
mod spec;

pub(crate) use self::counts::{Event, RowCounts};
pub use self::description::{Table, TableId};
pub(crate) use self::frozen::Columns;
pub(crate) use self::keys_by_shard::{KeysByShard, RoutedKey};
pub use self::options::{Alteration, Eviction, RowDType, TableOptions};
pub(crate) use self::placement::{BUCKET_BITS, Placement, fits_quotas, leading_bits, share};
pub use self::records::{Column, Record, RecordBatch, Sink, TableCopy};
pub(crate) use self::row_format::RowFormat;
pub use self::row_init::RowInit;
pub(crate) use self::schema::TableSchema;
pub use self::shard_set::ShardSet;
pub(crate) use self::sizes::{FEW_ROWS, TABLE_BYTES};
pub use self::spec::TableSpec;
