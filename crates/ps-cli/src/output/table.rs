//! Formats rows of results as aligned text, CSV or JSON.

use std::borrow::Cow;

use anyhow::Result;
use clap::Args;
use ps_kge::advanced::as_cell;
use serde_json::{Map, Value};

use super::Output;

#[derive(Debug, Args)]
pub(crate) struct Format {
    /// Print the results as CSV. A name that a spreadsheet would treat as a formula is prefixed with an apostrophe
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print the results as one JSON object
    #[arg(long)]
    json: bool,
}

impl Format {
    pub(crate) fn is_text(&self) -> bool {
        !(self.csv || self.json)
    }

    /// Formats `rows` as CSV or JSON. The JSON form is a list of objects under the key `name`.
    pub(crate) fn rows<const N: usize>(
        &self,
        name: &str,
        titles: [&str; N],
        rows: impl Iterator<Item = [Value; N]>,
    ) -> Result<Output> {
        if self.json {
            let object = |row: [Value; N]| {
                titles.into_iter().map(String::from).zip(row).collect::<Map<_, _>>()
            };
            let list = rows.map(object).map(Value::Object).collect();
            return Ok(Output::Json(Value::from_iter([(name, Value::Array(list))])));
        }
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(titles)?;
        for row in rows {
            let cells = row.each_ref().map(|value| match value {
                Value::String(text) => as_cell(text),
                Value::Null => Cow::default(),
                other => other.to_string().into(),
            });
            writer.write_record(cells.iter().map(|cell| cell.as_bytes()))?;
        }
        Ok(Output::Text(String::from_utf8(writer.into_inner()?)?.trim_end().into()))
    }
}

/// Formats `rows` as aligned columns. A column whose title starts with a space is right-aligned, and one that is
/// empty in every row is left out. Control characters are escaped, so that names from the data cannot inject terminal
/// sequences.
pub(crate) fn aligned<const N: usize>(
    titles: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let visible = |cell: String| {
        cell.chars()
            .flat_map(|letter| {
                if letter.is_control() { letter.escape_debug().collect() } else { vec![letter] }
            })
            .collect::<String>()
    };
    let rows: Vec<_> = [titles.map(|title| title.trim().into())]
        .into_iter()
        .chain(rows.map(|row| row.map(visible)))
        .collect();
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let is_filled: [_; N] =
        std::array::from_fn(|column| rows[1..].iter().any(|row| !row[column].is_empty()));
    let is_shown = |column: &usize| is_filled[*column] || rows.len() == 1;
    let line = |row: &[String; N]| {
        let cell = |column: usize| {
            let (text, padding) =
                (&row[column], " ".repeat(widths[column] - row[column].chars().count()));
            if titles[column].starts_with(' ') {
                padding + text
            } else {
                format!("{text}{padding}")
            }
        };
        (0..N).filter(is_shown).map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
