//! Writes to standard output and standard error without panicking on a closed stream, and formats numbers.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Context;

/// Writes a progress line or a warning to standard error. A failed write is ignored, as there is nowhere to report it.
macro_rules! note {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($arguments)*);
    }};
}
pub(crate) use note;

/// Writes a result to standard output. A pipe closed early, as by `head`, is not an error.
pub(crate) fn print(result: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{result}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Formats `1234567` as `1,234,567`.
pub(crate) fn grouped(count: usize) -> impl Display {
    indicatif::HumanCount(count as u64)
}

/// Formats `value` to three significant digits, without an exponent or trailing zeros.
pub(crate) fn rounded(value: f64) -> impl Display {
    format!("{value:.2e}").parse().unwrap_or(value)
}

/// Formats a count with its noun: `1 epoch`, `2 epochs`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
