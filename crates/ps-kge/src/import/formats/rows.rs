//! Detects a file's format, and opens it as rows of cells or as RDF.

use std::path::Path;

use oxttl::NTriplesParser;

use super::{Bytes, plain_name, text};
use crate::base::{Error, Result};

/// The number of leading rows from which a table's layout is detected.
const FIRST_ROWS: usize = 500;

/// A row that is not blank.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub(crate) line: u64,
    /// The cells, trimmed by [`clean`](crate::base::clean).
    pub(crate) cells: Vec<String>,
    /// Whether any cell was not UTF-8, and was decoded as Windows-1252.
    pub(crate) is_windows_1252: bool,
}

impl Row {
    pub(crate) fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    /// The number of cells up to the last one that is not empty.
    pub(crate) fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub(crate) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    pub(crate) fn is_comment(&self) -> bool {
        self.cell(0).starts_with('#')
    }
}

/// The rows of a table. The `first` ones are buffered for layout detection.
pub(crate) struct Rows {
    pub(crate) first: Vec<Row>,
    rest: Box<dyn Iterator<Item = Result<Row>>>,
    /// Whether the first row is known to be a header.
    pub(crate) has_header: bool,
}

impl Rows {
    pub(super) fn new(
        rows: impl Iterator<Item = Result<Row>> + 'static,
        has_header: bool,
    ) -> Result<Self> {
        let mut rest = rows.filter(|row| !row.as_ref().is_ok_and(|row| row.filled() == 0)).fuse();
        Ok(Self {
            first: rest.by_ref().take(FIRST_ROWS).collect::<Result<_>>()?,
            rest: Box::new(rest),
            has_header,
        })
    }

    /// All rows after the first `skipped`.
    pub(crate) fn after(self, skipped: usize) -> impl Iterator<Item = Result<Row>> {
        self.first.into_iter().skip(skipped).map(Ok).chain(self.rest)
    }
}

pub(crate) enum Opened {
    Rows(Rows),
    Rdf(Syntax, Bytes),
}

/// Opens a file whose rows should have at least `width` cells, and describes the detected format in `format`.
pub(crate) fn open(
    path: &Path,
    separator: Option<u8>,
    width: usize,
    format: &mut Vec<String>,
) -> Result<Opened> {
    let bytes = Bytes::open(path, format).map_err(Error::io(path))?;
    let advice = match bytes.start() {
        #[cfg(feature = "parquet")]
        [b'P', b'A', b'R', b'1', 0x15 | 0x19, ..] if format.is_empty() && separator.is_none() => {
            format.push("Parquet".into());
            return super::parquet::open(path).map(Opened::Rows);
        }
        [b'P', b'A', b'R', b'1', 0x15 | 0x19, ..] => {
            "it is Parquet, which must be unpacked, takes no separator, and needs the parquet feature"
        }
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            "it is a workbook or a zip file; save it as CSV, or unpack it"
        }
        [b'B', b'Z', b'h', _, b'1', b'A', ..]
        | [0xfd, b'7', b'z', ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is packed with something other than gzip; unpack it",
        _ => {
            let bytes = bytes.into_text(format).map_err(Error::io(path))?;
            if separator.is_none() && is_json(bytes.first_lines()) {
                return Err(Error::file(path, "it is JSON; save it as CSV or Parquet"));
            }
            return match Syntax::of(path, bytes.first_lines()).filter(|_| separator.is_none()) {
                Some(syntax) => Ok(Opened::Rdf(syntax, bytes)),
                None => text::open(path, bytes, separator, width, format).map(Opened::Rows),
            };
        }
    };
    Err(Error::file(path, advice))
}

fn is_json(text: &[u8]) -> bool {
    let mut marks = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        [marks.next(), marks.next()],
        [Some(b'{'), Some(b'"')] | [Some(b'['), Some(b'"' | b'{' | b'[')]
    )
}

/// Like [`open`], for a file that must be a table.
pub(crate) fn open_table(path: &Path, separator: Option<u8>, width: usize) -> Result<Rows> {
    match open(path, separator, width, &mut Vec::new())? {
        Opened::Rows(rows) => Ok(rows),
        Opened::Rdf(..) => Err(Error::file(path, "expected a table, and found RDF")),
    }
}

/// A syntax of RDF.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Syntax {
    NTriples,
    Turtle,
}

impl Syntax {
    /// Detects RDF by the file's extension, or else by its first statement.
    fn of(path: &Path, lines: &[u8]) -> Option<Self> {
        let mut lines = lines.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let first =
            lines.find(|line| !line.is_empty() && !line.starts_with(b"#")).unwrap_or_default();
        match plain_name(path).1.as_str() {
            "nt" => Some(Self::NTriples),
            "ttl" | "n3" => Some(Self::Turtle),
            _ if [&b"@prefix "[..], b"@base ", b"PREFIX "]
                .iter()
                .any(|start| first.starts_with(start))
                && first.contains(&b'<') =>
            {
                Some(Self::Turtle)
            }
            _ => NTriplesParser::new().for_slice(first).next()?.ok().map(|_| Self::NTriples),
        }
    }
}
