//! Detects a file's format, and opens it as rows of cells or as RDF.

use std::path::Path;

use encoding_rs::Encoding;
use oxttl::{NQuadsParser, NTriplesParser};

use super::bytes::as_text;
use super::{Bytes, ReadOptions, json, plain_name, text};
use crate::base::{Error, Result};

/// The number of leading rows from which a table's layout is detected.
const FIRST_ROWS: usize = 500;

/// A row of a table.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub(crate) line: u64,
    /// The cells, trimmed by [`clean`](crate::base::clean).
    pub(crate) cells: Vec<String>,
    /// A bit for each of the first 64 cells, which is set if the cell stood in quotes between tabs.
    quoted: u64,
}

impl Row {
    pub(crate) fn new(line: u64, cells: Vec<String>) -> Self {
        Self { line, cells, quoted: 0 }
    }

    pub(super) fn push_quoted(&mut self, cell: String) {
        self.quoted |= 1_u64.unbounded_shl(self.cells.len() as u32);
        self.cells.push(cell);
    }

    pub(crate) fn was_quoted(&self, column: usize) -> bool {
        self.quoted.unbounded_shr(column as u32) & 1 == 1
    }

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

/// The cell for a float in a typed format. Data frames turn integer ids into floats where one is missing, so 2.0 is `2`.
pub(super) fn number_cell(value: f64) -> String {
    if value.is_nan() { String::new() } else { value.to_string() }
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
        let mut rest = rows.fuse();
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

/// Opens a file of triples or another table, and describes the detected format in `format`.
pub(crate) fn open(
    path: &Path,
    options: &ReadOptions,
    holds_triples: bool,
    format: &mut Vec<String>,
) -> Result<Opened> {
    let bytes = Bytes::open(path, format).map_err(Error::io(path))?;
    let advice = match bytes.start() {
        #[cfg(feature = "parquet")]
        [b'P', b'A', b'R', b'1', 0x15 | 0x19, ..]
            if format.is_empty() && options.separator.is_none() =>
        {
            format.push("Parquet".into());
            return super::parquet::open(path, options).map(Opened::Rows);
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
        start => {
            let marked = Encoding::for_bom(start).map(|(encoding, _)| encoding);
            format.extend(
                marked
                    .or(options.decoder())
                    .map(Encoding::name)
                    .filter(|name| *name != "UTF-8")
                    .map(String::from),
            );
            let bytes = bytes.into_text(options.decoder()).map_err(Error::io(path))?;
            return open_text(path, bytes, options, holds_triples, format);
        }
    };
    Err(Error::file(path, advice))
}

fn open_text(
    path: &Path,
    bytes: Bytes,
    options: &ReadOptions,
    holds_triples: bool,
    format: &mut Vec<String>,
) -> Result<Opened> {
    let lines = bytes.first_lines();
    if let Some(advice) = other_format(lines) {
        return Err(Error::file(path, advice));
    }
    let syntax = Syntax::of(path, lines).filter(|_| options.separator.is_none());
    // In the wrong encoding nothing else can be detected, so this is checked first. A literal of RDF may hold a NUL.
    for (line, text) in (1..).zip(lines.split_inclusive(|&byte| byte == b'\n')) {
        if text.ends_with(b"\n")
            && (syntax.is_none() || line == 1 && text.get(1) == Some(&0) || !text.contains(&0))
        {
            as_text(text, options.decoder()).map_err(|problem| Error::line(path, line, problem))?;
        }
    }
    if let Some(syntax) = syntax {
        return Ok(Opened::Rdf(syntax, bytes));
    }
    if options.separator.is_none() && json::is_json(lines) {
        format.push("JSON Lines".into());
        return json::open(path, bytes, options).map(Opened::Rows);
    }
    text::open(path, bytes, options, holds_triples, format).map(Opened::Rows)
}

/// What a text file is, if it is known not to hold a table or RDF that can be read.
fn other_format(lines: &[u8]) -> Option<&'static str> {
    let start =
        String::from_utf8_lossy(&lines[..lines.len().min(2000)]).trim_start().to_lowercase();
    let starts_with = |marks: &[&str]| marks.iter().any(|mark| start.starts_with(mark));
    if starts_with(&["version https://git-lfs."]) {
        Some("it is a Git LFS pointer, not the data; fetch the data with `git lfs pull`")
    } else if starts_with(&["<!doctype html", "<html"]) {
        Some("it is a web page, not the data; download the raw file")
    } else if !starts_with(&["<?xml", "<!doctype ", "<!--", "<rdf:rdf", "<graphml", "<gexf"]) {
        None
    } else if start.contains("rdf:rdf") {
        Some("it is RDF/XML; convert it to Turtle or N-Triples")
    } else {
        Some("it is XML, such as GraphML or GEXF; export its edges as CSV")
    }
}

/// Opens a table that is not one of triples. Of `options`, only the encoding applies to it.
pub(crate) fn open_table(
    path: &Path,
    options: &ReadOptions,
    separator: Option<u8>,
) -> Result<Rows> {
    let options = ReadOptions { separator, ..options.clone() };
    match open(path, &options, false, &mut Vec::new())? {
        Opened::Rows(rows) => Ok(rows),
        Opened::Rdf(..) => Err(Error::file(path, "expected a table, and found RDF")),
    }
}

/// A syntax of RDF.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Syntax {
    NTriples,
    NQuads,
    Turtle,
    TriG,
}

impl Syntax {
    /// Detects RDF by the file's extension, or else by its first statement.
    fn of(path: &Path, lines: &[u8]) -> Option<Self> {
        let mut lines = lines.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let first =
            lines.find(|line| !line.is_empty() && !line.starts_with(b"#")).unwrap_or_default();
        match plain_name(path).1.as_str() {
            "nt" => Some(Self::NTriples),
            "nq" => Some(Self::NQuads),
            "trig" => Some(Self::TriG),
            "ttl" | "n3" => Some(Self::Turtle),
            _ if [&b"@prefix "[..], b"@base ", b"PREFIX "]
                .iter()
                .any(|start| first.starts_with(start))
                && first.contains(&b'<') =>
            {
                Some(Self::Turtle)
            }
            _ if NTriplesParser::new().for_slice(first).next()?.is_ok() => Some(Self::NTriples),
            _ => NQuadsParser::new().for_slice(first).next()?.ok().map(|_| Self::NQuads),
        }
    }
}
