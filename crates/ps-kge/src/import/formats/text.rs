//! Reads delimited text as rows: detects the separator, and unquotes the cells.

use std::io::Read;
use std::path::{Path, PathBuf};

use csv::{ByteRecord, Reader, ReaderBuilder};

use super::bytes::{RowLimit, as_text};
use super::{Bytes, HeaderWords, ReadOptions, Row, Rows, TripleHeader};
use crate::base::{Error, Result, clean, shell_word};

const SEPARATORS: [(u8, &str); 5] =
    [(b'\t', "tabs"), (b',', "commas"), (b';', "semicolons"), (b'|', "bars"), (b' ', "spaces")];

pub(super) fn open(
    path: &Path,
    bytes: Bytes,
    options: &ReadOptions,
    holds_triples: bool,
    format: &mut Vec<String>,
) -> Result<Rows> {
    let separator = options
        .separator
        .map_or_else(|| find_separator(path, bytes.first_lines(), holds_triples, options), Ok)?;
    format.push(format!("separated by {}", name(separator)));
    let (mut reader, mut record) =
        (reader(RowLimit { bytes, since_row: 0 }, separator), ByteRecord::new());
    let (path, encoding) = (PathBuf::from(path), options.decoder());
    let next = move || {
        let (first_line, read) = (reader.position().line(), reader.read_byte_record(&mut record));
        reader.get_mut().since_row = 0;
        // Count back from the record's end, since its start position includes skipped blank lines. The text always ends
        // with a line end.
        let breaks = record.as_slice().split(|&byte| byte == b'\n').count() as u64;
        let line = reader.position().line().saturating_sub(breaks).max(first_line);
        match read {
            Ok(false) => None,
            Ok(true) => {
                let cells = record
                    .iter()
                    .map(|bytes| as_text(bytes, encoding))
                    .collect::<Result<Vec<_>, _>>();
                Some(
                    cells
                        .map(|cells| row(cells, separator, line))
                        .map_err(|problem| Error::line(&path, line, problem)),
                )
            }
            Err(error) => Some(Err(Error::line(&path, first_line, error))),
        }
    };
    let is_blank = |row: &Result<Row>| row.as_ref().is_ok_and(|row| row.filled() == 0);
    Rows::new(std::iter::from_fn(next).filter(move |row| !is_blank(row)), false)
}

/// Quoting is off for tabs, where a lone quote is far more often part of a name than the start of a quoted field.
fn reader<R: Read>(bytes: R, separator: u8) -> Reader<R> {
    ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .quoting(separator != b'\t')
        .from_reader(bytes)
}

fn row<'a>(fields: impl IntoIterator<Item = &'a str>, separator: u8, line: u64) -> Row {
    let mut row = Row::new(line, Vec::new());
    for text in fields.into_iter().filter(|text| separator != b' ' || !text.is_empty()) {
        // The CSV reader leaves the quotes on a tab-separated field, and on a field that starts with a space.
        let may_be_quoted = separator == b'\t' || text.starts_with(' ');
        match clean(text).strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
            Some(inside) if may_be_quoted && !inside.replace("\"\"", "").contains('"') => {
                row.push_quoted(clean(inside).replace("\"\"", "\""));
            }
            _ => row.cells.push(clean(text).into()),
        }
    }
    row
}

/// How well a separator splits a file's first lines. The fields are in the order of their weight.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::struct_excessive_bools, reason = "they are compared in order")]
struct Fit {
    /// Tabs are the least likely separator to be part of a name.
    is_tabs: bool,
    has_header: bool,
    /// Most rows are equally wide, and not by spaces, which are the most likely to be part of a name.
    is_usual: bool,
    /// All rows are equally wide, be it only as pairs.
    is_even: bool,
    /// The most rows of one width that is enough.
    alike: usize,
}

impl Fit {
    fn new(lines: &[u8], separator: u8, holds_triples: bool) -> Self {
        let records = reader(lines, separator).into_records().map_while(Result::ok).take(200);
        let rows: Vec<_> = records
            .map(|record| row(&record, separator, 0))
            .filter(|row| row.filled() > 0)
            .collect();
        let is_header = |row: &Row| {
            if holds_triples {
                TripleHeader::find(row).is_some()
            } else {
                row.filled() > 1 && HeaderWords::new(row).of_nodes().is_some()
            }
        };
        let mut widths: Vec<_> =
            rows.iter().filter(|row| !row.is_comment()).map(|row| row.cells.len()).collect();
        // Titles have no separator.
        let titles = widths.iter().take(3).take_while(|&&width| width == 1).count();
        let is_even = widths[titles..].first().is_some_and(|&first| {
            first > 1 && widths[titles..].iter().all(|&width| width == first)
        }) && 2 * titles <= widths.len();
        widths.sort_unstable();
        let least = if holds_triples { 3 } else { 2 };
        let alike = widths
            .chunk_by(PartialEq::eq)
            .filter(|same| same[0] >= least)
            .map(<[_]>::len)
            .max()
            .unwrap_or(0);
        let is_usual = alike > 0 && 2 * alike >= widths.len();
        Self {
            is_tabs: separator == b'\t' && (is_even || is_usual || (alike > 0 && widths.len() < 8)),
            has_header: (alike > 0 || is_even) && rows.iter().take(20).any(is_header),
            is_usual: is_usual && separator != b' ',
            is_even,
            alike,
        }
    }
}

fn find_separator(
    path: &Path,
    lines: &[u8],
    holds_triples: bool,
    options: &ReadOptions,
) -> Result<u8> {
    let fits = SEPARATORS.map(|(separator, _)| Fit::new(lines, separator, holds_triples));
    let best = fits.into_iter().max().unwrap_or_default();
    let mut winners = SEPARATORS
        .into_iter()
        .zip(fits)
        .filter(|(_, fit)| *fit == best)
        .map(|(separator, _)| separator);
    let flag =
        |separator: u8| format!("--separator {}", shell_word(&char::from(separator).to_string()));
    // Names with spaces in a table of pairs can look like a table of triples.
    let of_pairs = SEPARATORS
        .into_iter()
        .zip(fits)
        .find(|(_, fit)| fit.is_even && *fit != best)
        .map(|(separator, _)| separator);
    let (first, second) = match (winners.next(), of_pairs) {
        (Some(spaces @ (b' ', _)), Some(other))
            if holds_triples && !best.has_header && !options.is_verbatim =>
        {
            (Some(other), Some(spaces))
        }
        (first, _) => (first, winners.next().filter(|(second, _)| *second != b' ')),
    };
    let problem = match (first, second) {
        _ if best == Fit::default() => {
            let mut others =
                (b'!'..=b'~').filter(|byte| byte.is_ascii_punctuation() && !b"\"-".contains(byte));
            match others.find(|&other| holds_triples && Fit::new(lines, other, true).is_usual) {
                Some(other) => format!(
                    "it has none of the usual separators; to use {}, say {}",
                    name(other),
                    flag(other)
                ),
                None => {
                    return Ok(b"\t,;|"
                        .iter()
                        .copied()
                        .find(|byte| lines.contains(byte))
                        .unwrap_or(b'\t'));
                }
            }
        }
        (Some((first, one)), Some((second, other))) => {
            let advice = if holds_triples {
                format!("say {} or {}", flag(first), flag(second))
            } else {
                "add a header, or separate them with tabs".into()
            };
            format!("its fields could be separated by {one} or by {other}; {advice}")
        }
        (winner, _) => return Ok(winner.map_or(b'\t', |(separator, _)| separator)),
    };
    Err(Error::file(path, problem))
}

fn name(separator: u8) -> String {
    SEPARATORS
        .iter()
        .find(|(known, _)| *known == separator)
        .map_or_else(|| format!("{:?}", char::from(separator)), |(_, name)| (*name).into())
}
