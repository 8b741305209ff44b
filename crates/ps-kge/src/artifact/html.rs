//! Escapes text and lays out tables for the report.

use std::fmt::{self, Display, Write};

/// Displays text with HTML and SVG markup characters escaped.
pub(super) struct Escaped<'a>(pub(super) &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(letter)),
            _ => f.write_char(letter),
        })
    }
}

pub(super) fn decimal(value: f64) -> String {
    format!("{value:.3}")
}

pub(super) fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    titles: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    f.write_str("<div class=scroll><table>")?;
    if titles.iter().any(|title| !title.is_empty()) {
        write!(f, "<tr><th>{}", titles.join("<th>"))?;
    }
    for row in rows {
        f.write_str("\n<tr>")?;
        row.iter().try_for_each(|cell| write!(f, "<td>{}", Escaped(cell)))?;
    }
    f.write_str("</table></div>")
}
