//! The `paramserve` command: it wires the other crates together, and shows what they do.
//!
//! Results go to standard output, and progress and warnings to standard error.

mod arguments;
mod console;
mod devices;
mod evaluate;
mod inspect;
mod interrupt;
mod progress;
mod report;
mod results;
mod run_folder;
mod train;

use std::ffi::OsString;

use clap::Parser;

use crate::arguments::{Arguments, Command, WrongUsage};
use crate::console::note;

const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// Runs a command line, whose first item is the program's name, and returns the exit status.
///
/// That is 0 on success, 2 for wrong usage and 1 for any other failure. Ctrl-C ends the process with
/// status 130.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let command = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments.command,
        Err(message) => {
            let _ = message.print();
            return if message.use_stderr() { WRONG_USAGE } else { 0 };
        }
    };
    interrupt::install();
    let outcome = match command {
        Command::Train(arguments) => train::run(&arguments),
        Command::Evaluate(arguments) => evaluate::run(&arguments),
        Command::Inspect(arguments) => inspect::run(&arguments),
        Command::Devices(arguments) => devices::run(&arguments),
    };
    let Err(error) = outcome else { return 0 };
    note!("error: {error:#}");
    if error.is::<WrongUsage>()
        || matches!(error.downcast_ref(), Some(ps_kge::Error::Setting { .. }))
    {
        WRONG_USAGE
    } else {
        FAILURE
    }
}
