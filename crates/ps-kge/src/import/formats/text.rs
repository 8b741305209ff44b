//! Reads delimited text as rows: detects the separator, and unquotes and decodes the cells.

use std::io::Read;
use std::path::{Path, PathBuf};

use csv::{ByteRecord, Reader, ReaderBuilder};
use encoding_rs::WINDOWS_1252;

use super::bytes::RowLimit;
use super::{Bytes, Row, Rows, TripleHeader};
use crate::base::{Error, Result, clean};

const SEPARATORS: [(u8, &str); 5] =
    [(b'\t', "tabs"), (b',', "commas"), (b';', "semicolons"), (b'|', "bars"), (b' ', "spaces")];

pub(super) fn open(
    path: &Path,
    bytes: Bytes,
    separator: Option<u8>,
    width: usize,
    format: &mut Vec<String>,
) -> Result<Rows> {
    let separator =
        separator.map_or_else(|| find_separator(path, bytes.first_lines(), width), Ok)?;
    format.push(format!("separated by {}", name(separator)));
    let (mut reader, mut record) =
        (reader(RowLimit { bytes, since_row: 0 }, separator), ByteRecord::new());
    let path = PathBuf::from(path);
    let next = move || {
        let (first_line, read) = (reader.position().line(), reader.read_byte_record(&mut record));
        reader.get_mut().since_row = 0;
        // Count back from the record's end, since its start position includes skipped blank lines. The text always ends
        // with a line end.
        let breaks = record.as_slice().split(|&byte| byte == b'\n').count() as u64;
        let line = reader.position().line().saturating_sub(breaks).max(first_line);
        match read {
            Ok(false) => None,
            Ok(true) if record.as_slice().contains(&0) => {
                Some(Err(Error::line(&path, line, "this is not text")))
            }
            Ok(true) => Some(Ok(row(&record, separator, line))),
            Err(error) => Some(Err(Error::line(&path, first_line, error))),
        }
    };
    Rows::new(std::iter::from_fn(next), false)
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

fn row(record: &ByteRecord, separator: u8, line: u64) -> Row {
    let mut is_windows_1252 = false;
    let cell = |bytes: &[u8]| {
        let text = str::from_utf8(bytes).map_or_else(
            |_| {
                is_windows_1252 = true;
                WINDOWS_1252.decode_without_bom_handling(bytes).0
            },
            Into::into,
        );
        // The CSV reader leaves the quotes on a tab-separated field, and on a field that starts with a space.
        let may_be_quoted = separator == b'\t' || text.starts_with(' ');
        match clean(&text).strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
            Some(inside) if may_be_quoted && !inside.replace("\"\"", "").contains('"') => {
                clean(inside).replace("\"\"", "\"")
            }
            _ => clean(&text).into(),
        }
    };
    let cells =
        record.iter().filter(|bytes| separator != b' ' || !bytes.is_empty()).map(cell).collect();
    Row { line, cells, is_windows_1252 }
}

/// Detects the separator. Tabs win if they split the lines consistently, then a separator that yields a header, and
/// then the one that yields the most rows of equal width.
fn find_separator(path: &Path, lines: &[u8], width: usize) -> Result<u8> {
    let fits = SEPARATORS.map(|(separator, _)| {
        let records = reader(lines, separator).into_byte_records().map_while(Result::ok).take(200);
        let rows: Vec<_> = records
            .map(|record| row(&record, separator, 0))
            .filter(|row| row.filled() > 0)
            .collect();
        let has_header = rows.iter().take(20).any(|row| TripleHeader::find(row).is_some());
        let mut widths: Vec<_> =
            rows.iter().filter(|row| !row.is_comment()).map(|row| row.cells.len()).collect();
        widths.sort_unstable();
        let alike = widths
            .chunk_by(PartialEq::eq)
            .filter(|same| same[0] >= width.max(2))
            .map(<[_]>::len)
            .max()
            .unwrap_or(0);
        // Tabs are the least likely separator to be part of a name, and spaces the most likely.
        let is_plain =
            separator == b'\t' && alike > 0 && (2 * alike >= widths.len() || widths.len() < 8);
        (
            is_plain,
            has_header && alike > 0,
            alike > 0 && separator != b' ' && 2 * alike >= widths.len(),
            alike,
        )
    });
    let best = fits.into_iter().max().unwrap_or_default();
    let mut winners = SEPARATORS
        .into_iter()
        .zip(fits)
        .filter(|(_, fit)| *fit == best)
        .map(|(separator, _)| separator);
    match (winners.next(), winners.next()) {
        _ if best.3 == 0 => {
            Ok(b"\t,;|".iter().copied().find(|byte| lines.contains(byte)).unwrap_or(b'\t'))
        }
        (Some((_, one)), Some((second, other))) if second != b' ' => Err(Error::file(
            path,
            format_args!(
                "its fields could be separated by {one} or by {other}; say which with --separator"
            ),
        )),
        (winner, _) => Ok(winner.map_or(b'\t', |(separator, _)| separator)),
    }
}

fn name(separator: u8) -> String {
    SEPARATORS
        .iter()
        .find(|(known, _)| *known == separator)
        .map_or_else(|| format!("{:?}", char::from(separator)), |(_, name)| (*name).into())
}
