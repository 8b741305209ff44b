//! The advanced layer: the commands for knowledge graphs as functions, which the Python package calls.
//!
//! Each takes the words of a command line, and returns what `--json` prints. It may change in any release.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::Parser;
use ps_kge::SavedModel;
use serde_json::Value;

use crate::commands;
use crate::commands::model::{evaluate, predict, score, similar};
use crate::flags::WrongUsage;
use crate::grammar::{Arguments, Command};
use crate::output::predictions::calibration_to_json;
use crate::output::{Answer, Output};
pub use crate::signals::Host;

/// Runs `train` with `flags`. Its progress and warnings go to `host`.
pub fn train(flags: Vec<String>, host: &Arc<Host>) -> Result<Value> {
    let Command::Train(arguments) = parse("train", flags)? else {
        unreachable!("the command is given")
    };
    Ok(json(commands::train::run(&arguments, host)?))
}

/// A model folder, loaded once for any number of commands.
#[derive(Debug)]
pub struct Model(SavedModel);

impl Model {
    /// Loads the model that `train` has saved in `folder`.
    pub fn load(folder: &Path) -> Result<Self> {
        Ok(Self(SavedModel::load(folder)?.calibrated()))
    }

    /// What the model's probabilities were calibrated on, or `null`.
    pub fn probabilities(&self) -> Value {
        calibration_to_json(&self.0)
    }

    /// Runs `predict`, `score`, `similar` or `evaluate` on this model, whatever folder `words` name. Also returns the
    /// lines that the command writes to standard error.
    pub fn ask(&self, command: &str, words: Vec<String>) -> Result<(Value, Vec<String>)> {
        let Answer { output, notes } = match parse(command, words)? {
            Command::Predict(arguments) => predict::answer(&arguments, &self.0),
            Command::Score(arguments) => score::answer(&arguments, &self.0),
            Command::Similar(arguments) => similar::answer(&arguments, &self.0),
            Command::Evaluate(arguments) => evaluate::answer(&arguments, &self.0),
            _ => bail!(WrongUsage(format!("{command} is not a command of a model"))),
        }?;
        Ok((json(output), notes))
    }
}

fn parse(command: &str, words: Vec<String>) -> Result<Command> {
    let words = ["paramserve", command, "--json"].map(String::from).into_iter().chain(words);
    let problem = |error: clap::Error| {
        let text = error.to_string();
        let lines = text
            .lines()
            .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
        WrongUsage(
            lines.collect::<Vec<_>>().join("\n").trim_start_matches("error: ").trim_end().into(),
        )
    };
    Ok(Arguments::try_parse_from(words).map_err(problem)?.command)
}

fn json(output: Output) -> Value {
    match output {
        Output::Json(value) => value,
        Output::Text(_) => unreachable!("--json is given"),
    }
}
