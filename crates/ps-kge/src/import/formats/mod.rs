//! Detects a file's format and compression, and opens it as rows of text or as RDF. Also finds a folder's split files,
//! recognizes headers and defines the reading options.

mod bytes;
mod header;
mod options;
#[cfg(feature = "parquet")]
mod parquet;
mod rows;
mod split_files;
mod text;

pub(crate) use self::bytes::Bytes;
pub(crate) use self::header::{HeaderWords, TripleHeader};
pub use self::options::{Columns, ReadOptions};
pub(crate) use self::rows::{Opened, Row, Rows, Syntax, open, open_table};
pub(crate) use self::split_files::{SplitFiles, plain_name, sibling};
