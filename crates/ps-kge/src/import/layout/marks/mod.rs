//! Reads the columns beside a table's triples that mark a row as false, or give its split.

mod column;
mod survey;
mod words;

pub(crate) use self::column::Mark;
pub(super) use self::column::Role;
pub(crate) use self::survey::Survey;
pub(super) use self::words::{answer, is_blank, split_named};
