//! Turns a file into rows of text, whatever its format and compression.

mod bytes;
mod folder;
pub(crate) mod header;
mod options;
#[cfg(feature = "parquet")]
mod parquet;
pub(crate) mod rows;
mod text;

pub(crate) use self::bytes::Bytes;
pub(crate) use self::folder::{SplitFiles, plain_name, sibling};
pub(crate) use self::header::{ROLES, TripleHeader, Words};
pub use self::options::{Columns, ReadOptions};
pub(crate) use self::rows::{Opened, Row, Rows, clean, open_table};
