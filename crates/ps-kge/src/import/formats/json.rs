//! Reads JSON Lines as rows. The keys of the objects are the header, and a line that is an array is a row as it is.

use std::fmt;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::bytes::{RowLimit, as_text};
use super::rows::number_cell;
use super::{Bytes, ReadOptions, Row, Rows};
use crate::base::{Error, Result, clean};

const MAX_KEYS: usize = 1000;
const NOT_LINES: &str = "expected JSON Lines, with one object or one array of names on each line; \
                         save a JSON document as JSON Lines, CSV or Parquet";

fn is_blank_or_comment(line: &[u8]) -> bool {
    matches!(line.trim_ascii(), [] | [b'#', ..] | [b'/', b'/', ..])
}

/// The bytes of `text` that are neither white space nor in a comment.
fn marks(text: &[u8]) -> impl Iterator<Item = &u8> {
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !is_blank_or_comment(line));
    lines.flatten().filter(|byte| !byte.is_ascii_whitespace())
}

pub(super) fn is_json(text: &[u8]) -> bool {
    let mut marks = marks(text);
    matches!(
        [marks.next(), marks.next()],
        [Some(b'{'), Some(b'"')] | [Some(b'['), Some(b'"' | b'{' | b'[')]
    )
}

/// A key such as `negated` may first appear on any line, so objects are read twice: for their keys, and for their values.
pub(super) fn open(path: &Path, bytes: Bytes, options: &ReadOptions) -> Result<Rows> {
    if marks(bytes.start()).next() == Some(&b'[') {
        let row =
            |(line, values): (u64, Vec<Value>)| Row::new(line, values.iter().map(cell).collect());
        return Rows::new(lines(path, bytes, options, array).map(move |line| line.map(row)), false);
    }
    if !path.is_file() {
        return Err(Error::file(path, "JSON Lines cannot be read from a pipe; save it as a file"));
    }
    let (mut header, mut columns) = (Vec::new(), HashMap::default());
    for line in lines(path, bytes, options, object) {
        let (line, fields) = line?;
        for (key, _) in fields {
            columns.entry(key).or_insert_with_key(|key| {
                header.push(clean(key).to_owned());
                header.len() - 1
            });
        }
        if header.len() > MAX_KEYS {
            return Err(Error::line(
                path,
                line,
                format_args!("the objects have more than {MAX_KEYS} keys"),
            ));
        }
    }
    let row = move |(line, fields): (u64, Vec<(String, Value)>)| {
        let mut cells = vec![String::new(); columns.len()];
        for (column, value) in
            fields.iter().filter_map(|(key, value)| Some((*columns.get(key)?, value)))
        {
            cells[column] = cell(value);
        }
        Row::new(line, cells)
    };
    let again =
        Bytes::open(path, &mut Vec::new()).and_then(|bytes| bytes.into_text(options.decoder()));
    let rows = lines(path, again.map_err(Error::io(path))?, options, object)
        .map(move |line| line.map(&row));
    Rows::new([Ok(Row::new(0, header))].into_iter().chain(rows), true)
}

/// Each line that is neither blank nor a comment, with its number.
fn lines<T>(
    path: &Path,
    bytes: Bytes,
    options: &ReadOptions,
    parse: fn(&str) -> Option<T>,
) -> impl Iterator<Item = Result<(u64, T)>> + use<T> {
    let (path, encoding) = (PathBuf::from(path), options.decoder());
    let (mut reader, mut buffer, mut line) =
        (BufReader::new(RowLimit { bytes, since_row: 0 }), Vec::new(), 0);
    std::iter::from_fn(move || {
        loop {
            (line, reader.get_mut().since_row) = (line + 1, 0);
            buffer.clear();
            let parsed = match reader.read_until(b'\n', &mut buffer) {
                Ok(0) => return None,
                Ok(_) if is_blank_or_comment(&buffer) => continue,
                Ok(_) => as_text(&buffer, encoding)
                    .and_then(|text| parse(text).ok_or_else(|| NOT_LINES.into())),
                Err(error) => Err(error.to_string()),
            };
            return Some(
                parsed
                    .map(|value| (line, value))
                    .map_err(|problem| Error::line(&path, line, problem)),
            );
        }
    })
}

fn array(line: &str) -> Option<Vec<Value>> {
    let values: Vec<Value> = serde_json::from_str(line).ok()?;
    values.iter().all(|value| !value.is_array() && !value.is_object()).then_some(values)
}

/// An object's fields in their order. The field `id` of an inner object `start` is called `start.id`.
fn object(line: &str) -> Option<Vec<(String, Value)>> {
    struct Fields;

    impl<'de> Visitor<'de> for Fields {
        type Value = Vec<(String, Value)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut fields = Vec::new();
            while let Some((key, raw)) = map.next_entry::<_, &RawValue>()? {
                // An integer id may have more digits than any number type.
                let is_integer = raw.get().bytes().all(|byte| byte.is_ascii_digit());
                let value = if is_integer {
                    raw.get().into()
                } else {
                    serde_json::from_str(raw.get()).map_err(A::Error::custom)?
                };
                flatten(key, value, &mut fields);
            }
            Ok(fields)
        }
    }

    let mut parser = serde_json::Deserializer::from_str(line);
    parser.deserialize_map(Fields).ok().filter(|_| parser.end().is_ok())
}

fn flatten(key: String, value: Value, fields: &mut Vec<(String, Value)>) {
    if let Value::Object(inner) = value {
        inner.into_iter().for_each(|(name, value)| flatten(format!("{key}.{name}"), value, fields));
    } else {
        fields.push((key, value));
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => clean(text).into(),
        Value::Number(number) if number.is_f64() => {
            number_cell(number.as_f64().unwrap_or(f64::NAN))
        }
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join("|"),
        Value::Bool(_) | Value::Number(_) | Value::Object(_) => value.to_string(),
    }
}
