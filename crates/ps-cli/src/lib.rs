#![doc = include_str!("../README.md")]

pub mod advanced;
mod commands;
mod flags;
mod grammar;
mod output;
mod signals;

use std::ffi::OsString;

use clap::{CommandFactory, Parser};

use crate::commands::model::{evaluate, export, predict, score, similar};
use crate::commands::{
    completions, devices, inspect, promote, reshard, rewind, serve, status, token, train,
};
use crate::flags::WrongUsage;
use crate::grammar::{Arguments, Command};
use crate::output::{Output, note};

const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// Runs a command line, whose first item is the program's name, and returns the exit status.
///
/// The status is 0 on success, 2 for wrong usage and 1 for any other failure. Ctrl-C ends the process with status 130.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let arguments = match serve::with_config_flags(arguments.into_iter().map(Into::into).collect())
    {
        Ok(arguments) => arguments,
        Err(error) => {
            note!("error: {error:#}");
            return WRONG_USAGE;
        }
    };
    let command = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments.command,
        Err(message) => {
            let _ = message.print();
            return if message.use_stderr() { WRONG_USAGE } else { 0 };
        }
    };
    signals::install();
    let is_server = matches!(command, Command::Serve(_));
    let logger = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    // This fails if an embedding program has already installed a logger, which is then kept.
    let _ = if is_server { logger.try_init() } else { logger.without_time().try_init() };
    let outcome = match command {
        Command::Train(arguments) => {
            train::run(&arguments, &signals::PROCESS).and_then(Output::print)
        }
        Command::Evaluate(arguments) => evaluate::run(&arguments),
        Command::Predict(arguments) => predict::run(&arguments),
        Command::Score(arguments) => score::run(&arguments),
        Command::Similar(arguments) => similar::run(&arguments),
        Command::Export(arguments) => export::run(&arguments),
        Command::Inspect(arguments) => inspect::run(&arguments),
        Command::Serve(arguments) => serve::run(&arguments),
        Command::Status(arguments) => status::run(&arguments),
        Command::Token(arguments) => token::run(&arguments),
        Command::Promote(arguments) => promote::run(&arguments),
        Command::Reshard(arguments) => reshard::run(&arguments),
        Command::Rewind(arguments) => rewind::run(&arguments),
        Command::Devices(arguments) => devices::run(&arguments),
        Command::Completions { shell } => completions::run(shell, grammar()),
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

/// Returns every command and flag, for generating completions and the reference. Part of the advanced layer.
pub fn grammar() -> clap::Command {
    Arguments::command()
}
