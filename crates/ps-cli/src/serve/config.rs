//! Reads a TOML file as more flags, so that one parser checks both.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, bail};
use toml::{Table, Value};

use crate::credentials::read;

/// The command line, with the flags of the file that `serve --config` names put before its own.
pub(crate) fn with_file(mut words: Vec<OsString>) -> Result<Vec<OsString>> {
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
        let value = match value {
            _ if key == "config" => bail!("{}: one file cannot name another", path.display()),
            Value::Boolean(false) => continue,
            Value::Boolean(true) => String::new(),
            Value::String(text) => format!("={text}"),
            Value::Integer(number) => format!("={number}"),
            Value::Float(number) => format!("={number}"),
            _ => bail!("{}: {key} must be text, a number, true or false", path.display()),
        };
        flags.push(format!("--{}{value}", key.replace('_', "-")).into());
    }
    words.splice(2..2, flags);
    Ok(words)
}
