//! What a command has to say, kept as a value so that a program can take it instead of a terminal.

use anyhow::Result;
use serde_json::Value;

use super::{note, print};

/// What goes to standard output.
#[derive(Debug)]
pub(crate) enum Output {
    Text(String),
    Json(Value),
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) output: Output,
    /// The lines for standard error.
    pub(crate) notes: Vec<String>,
}

impl Output {
    pub(crate) fn print(self) -> Result<()> {
        match self {
            Self::Text(text) => print(text),
            Self::Json(value) => print(value),
        }
    }
}

impl Answer {
    pub(crate) fn print(self) -> Result<()> {
        self.output.print()?;
        self.notes.iter().for_each(|line| note!("{line}"));
        Ok(())
    }
}
