//! Formats and prints the subcommands' messages, results and tables.

mod answer;
mod console;
pub(crate) mod predictions;
pub(crate) mod results;
mod table;

pub(crate) use self::answer::{Answer, Output};
pub(crate) use self::console::{counted, grouped, note, print, rounded};
pub(crate) use self::table::{Format, aligned};
