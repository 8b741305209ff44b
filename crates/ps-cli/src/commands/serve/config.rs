//! Converts the `--config` TOML file to flags, so that one parser validates both the file and the command line.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::error::ErrorKind;
use clap::{Args, Command};
use ps_coordinator::ServerBuilder;
use ps_coordinator::advanced::{Setting, ValueKind};
use toml::{Table, Value};

use super::Serve;
use crate::flags::read;

/// Inserts the flags from the `serve --config` file into the command line. They go before the explicit flags, which
/// therefore take precedence.
pub(crate) fn with_config_flags(mut words: Vec<OsString>) -> Result<Vec<OsString>> {
    let named = |(place, word): (usize, &OsString)| match word.to_str()? {
        "--config" => words.get(place + 1).cloned(),
        word => word.strip_prefix("--config=").map(Into::into),
    };
    let Some(path) = words.iter().enumerate().rev().find_map(named).filter(|_| words[1] == "serve")
    else {
        return Ok(words);
    };
    let path = Path::new(&path);
    let table: Table = read(path)?.parse().with_context(|| path.display().to_string())?;

    let mut flags = Vec::new();
    for (key, value) in table {
        let is_switch = |setting: &Setting| {
            setting.kind == ValueKind::Switch && setting.name == key.replace('-', "_")
        };
        let (key, value) = match value {
            Value::Boolean(false) if ServerBuilder::settings().any(is_switch) => {
                (format!("no-{key}"), Value::Boolean(true))
            }
            value => (key, value),
        };
        let value = match value {
            _ if key == "config" => bail!("{}: one file cannot name another", path.display()),
            Value::Boolean(false) => continue,
            Value::Boolean(true) => String::new(),
            Value::String(text) if text.starts_with("~/") => {
                bail!("{}: {key} starts with ~, which only a shell expands", path.display())
            }
            Value::String(text) => format!("={text}"),
            Value::Integer(number) => format!("={number}"),
            Value::Float(number) => format!("={number}"),
            _ => bail!("{}: {key} must be text, a number, true or false", path.display()),
        };
        let flag = format!("--{}{value}", key.replace('_', "-"));
        check(&flag).with_context(|| format!("{}: {key}", path.display()))?;
        flags.push(flag.into());
    }
    words.splice(2..2, flags);
    Ok(words)
}

/// Validates one flag in isolation. A missing companion flag is not an error, since it may be given elsewhere.
fn check(flag: &str) -> Result<()> {
    let Err(error) =
        Serve::augment_args(Command::new("serve")).try_get_matches_from(["serve", flag])
    else {
        return Ok(());
    };
    match error.kind() {
        ErrorKind::MissingRequiredArgument => Ok(()),
        ErrorKind::UnknownArgument | ErrorKind::DisplayHelp => {
            bail!("there is no such setting; serve --help lists them")
        }
        ErrorKind::TooManyValues => bail!("expected true or false"),
        _ => bail!(
            "{}",
            error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ")
        ),
    }
}
