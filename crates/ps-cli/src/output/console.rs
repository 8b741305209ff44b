//! Writes to the two standard streams without panicking when one is closed.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Context;

/// Writes a line of progress or a warning. Nobody can be told if that fails.
macro_rules! note {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($arguments)*);
    }};
}
pub(crate) use note;

/// Writes a result. A reader that has had enough, such as `head`, is no error.
pub(crate) fn print(result: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{result}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// `1234567` as `1,234,567`.
pub(crate) fn grouped(count: usize) -> impl Display {
    indicatif::HumanCount(count as u64)
}

/// Three significant digits, without an exponent or trailing zeros.
pub(crate) fn rounded(value: f64) -> impl Display {
    format!("{value:.2e}").parse().unwrap_or(value)
}

/// `1 epoch`, `2 epochs`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
