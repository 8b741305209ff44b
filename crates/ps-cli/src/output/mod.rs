//! Formats and prints the subcommands' messages, results and tables.

mod console;
pub(crate) mod results;
mod table;

pub(crate) use self::console::{counted, grouped, note, print, rounded};
pub(crate) use self::table::{Format, aligned};
