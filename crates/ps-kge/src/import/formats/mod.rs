//! Detects a file's format and compression, and opens it as rows of text or as RDF. Also finds a folder's split files,
//! recognizes headers and defines the reading options.

mod bytes;
mod header;
mod json;
mod options;
#[cfg(feature = "parquet")]
mod parquet;
mod rows;
mod split_files;
mod text;

pub(crate) use self::bytes::Bytes;
pub(crate) use self::header::{HeaderWords, TripleHeader, id_space};
pub use self::options::{Columns, FalseIf, FloatIds, IdSpaces, ReadOptions};
pub(crate) use self::rows::{Opened, Row, Rows, Syntax, open, open_table};
pub(crate) use self::split_files::{SplitFiles, parts_of, plain_name, sibling};
