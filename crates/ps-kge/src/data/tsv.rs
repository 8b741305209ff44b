//! Reads a file of tab-separated triples.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use foldhash::HashSet;

use super::names::Names;
use crate::{Error, Result, TripleSample};

const MAX_LINE_BYTES: usize = 1 << 20;

/// The words that make a first line a header, for the head, the relation and the tail.
const HEADER_WORDS: [&[&str]; 3] =
    [&["head", "subject", "source"], &["relation", "predicate"], &["tail", "object", "target"]];

/// The distinct triples of a file, in the order of their first appearance. There is at least one.
pub(super) fn read(path: &Path, names: &mut Names) -> Result<Vec<TripleSample>> {
    let mut file = BufReader::new(File::open(path).map_err(Error::io(path))?);
    let (mut triples, mut bytes) = (Vec::new(), Vec::new());
    let mut columns = None;
    for line in 1.. {
        bytes.clear();
        let mut limited = file.by_ref().take(MAX_LINE_BYTES as u64 + 1);
        if limited.read_until(b'\n', &mut bytes).map_err(Error::io(path))? == 0 {
            break;
        }
        let at_line = |problem| Error::Line { path: path.into(), line, problem };
        let Some(fields) = split_line(&bytes).map_err(at_line)? else { continue };
        let unquoted = unquote(fields);
        let fields =
            unquoted.as_ref().map_or(fields, |fields| fields.each_ref().map(String::as_str));
        if columns.is_none() {
            columns = header_columns(fields);
            if columns.is_some() {
                continue;
            }
        }
        let triple = names.triple(columns.get_or_insert([0, 1, 2]).map(|column| fields[column]));
        triples.push(
            triple.ok_or_else(|| at_line(format!("a graph holds at most {} names", u32::MAX)))?,
        );
    }

    let mut distinct = HashSet::default();
    triples.retain(|&triple| distinct.insert(triple));
    if triples.is_empty() { Err(Error::file(path, "it holds no triples")) } else { Ok(triples) }
}

/// A line's three fields without the white space around them, or `None` if the line is blank.
fn split_line(bytes: &[u8]) -> Result<Option<[&str; 3]>, String> {
    if bytes.len() > MAX_LINE_BYTES {
        return Err(format!(
            "a line can have at most {MAX_LINE_BYTES} bytes; is this a file of triples?"
        ));
    }
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or("this is not UTF-8 text; save the file as UTF-8, uncompressed")?;
    // Files that were joined end to end can have a byte-order mark on any line.
    let text = text.trim_start_matches('\u{feff}');
    let has_three_fields = text.split('\t').count() == 3;
    let text = text.trim_end();
    if text.is_empty() {
        return Ok(None);
    }
    if text.contains('\r') {
        return Err("there is a carriage return inside the line; end lines with LF or CRLF".into());
    }
    let mut fields = text.split('\t').map(str::trim);
    match [fields.next(), fields.next(), fields.next(), fields.next()] {
        [Some(""), Some(_), Some(_), None] | [_, Some(""), Some(_), None] => {
            Err("a field is empty".into())
        }
        [_, _, None, _] if has_three_fields => Err("a field is empty".into()),
        [Some(first), Some(second), Some(third), None] => Ok(Some([first, second, third])),
        _ => Err(format!(
            "expected 3 fields, found {}; separate the head, the relation and the tail with one tab each",
            text.split('\t').count()
        )),
    }
}

/// The fields without their quotes, if all are quoted. A lone quoted field may be a literal, and stays.
fn unquote(fields: [&str; 3]) -> Option<[String; 3]> {
    let inside = |field: &str| {
        Some(field.strip_prefix('"')?.strip_suffix('"')?.trim().replace(r#""""#, "\""))
    };
    let [first, second, third] = fields.map(|field| inside(field).filter(|name| !name.is_empty()));
    Some([first?, second?, third?])
}

/// The columns of the head, the relation and the tail, if `fields` is a header.
fn header_columns(fields: [&str; 3]) -> Option<[usize; 3]> {
    let column = |words: &[&str]| {
        fields.iter().position(|field| words.iter().any(|word| field.eq_ignore_ascii_case(word)))
    };
    let [head, relation, tail] = HEADER_WORDS.map(column);
    Some([head?, relation?, tail?])
}
