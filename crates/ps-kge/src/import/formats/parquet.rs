//! Reads a Parquet file as rows of text, with the column names as the first row.

use std::borrow::Cow;
use std::fmt::Write;
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use parquet::basic::ConvertedType;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::RowIter;
use parquet::schema::types::Type;

use super::bytes::MAX_UNPACKED_BYTES;
use super::rows::number_cell;
use super::{ReadOptions, Row, Rows};
use crate::base::{Error, Result, clean};

pub(super) fn open(path: &Path, options: &ReadOptions) -> Result<Rows> {
    let file = File::open(path).map_err(Error::io(path))?;
    let reader = guarded(path, || SerializedFileReader::new(file))?;
    let chunks = reader
        .metadata()
        .row_groups()
        .iter()
        .flat_map(parquet::file::metadata::RowGroupMetaData::columns);
    if chunks.map(|chunk| u128::from(chunk.uncompressed_size().cast_unsigned())).sum::<u128>()
        > MAX_UNPACKED_BYTES.into()
    {
        return Err(Error::file(
            path,
            format_args!("it unpacks to more than {} GiB", MAX_UNPACKED_BYTES >> 30),
        ));
    }
    let (columns, is_verbatim) =
        (reader.metadata().file_metadata().schema().get_fields().to_vec(), options.is_verbatim);
    let mut header = Row::new(0, Vec::new());
    for column in &columns {
        each_leaf(column, &Field::Null, "", &mut |name, _, _| {
            header.cells.push(clean(name).into())
        });
    }
    let (mut records, path, mut line) =
        (RowIter::from_file_into(Box::new(reader)), PathBuf::from(path), 0);
    let next = move || {
        let record = guarded(&path, || records.next().transpose()).transpose()?;
        line += 1;
        Some(record.map(|record| {
            let mut row = Row::new(line, Vec::new());
            for (column, (_, field)) in columns.iter().zip(record.get_column_iter()) {
                each_leaf(column, field, "", &mut |_, leaf, field| {
                    row.cells.push(match field {
                        Field::Bytes(bytes) if is_verbatim => {
                            clean(&String::from_utf8_lossy(bytes.data())).into()
                        }
                        Field::Float(_) | Field::Double(_) if is_verbatim => field.to_string(),
                        Field::Bytes(bytes)
                            if matches!(leaf, Type::PrimitiveType { type_length: 16, .. }) =>
                        {
                            hexadecimal(bytes.data())
                        }
                        _ => cell(field),
                    });
                });
            }
            row
        }))
    };
    Rows::new([Ok(header)].into_iter().chain(std::iter::from_fn(next)), true)
}

/// Calls `take` with the name, the type and the value of `column`, or of each of its members if it is a struct. The
/// member `id` of a struct `start` is called `start.id`.
fn each_leaf(
    column: &Type,
    field: &Field,
    prefix: &str,
    take: &mut dyn FnMut(&str, &Type, &Field),
) {
    let name = if prefix.is_empty() {
        Cow::from(column.name())
    } else {
        format!("{prefix}.{}", column.name()).into()
    };
    if column.is_primitive() || column.get_basic_info().converted_type() != ConvertedType::NONE {
        return take(&name, column, field);
    }
    let mut values =
        if let Field::Group(members) = field { Some(members.get_column_iter()) } else { None };
    for member in column.get_fields() {
        each_leaf(
            member,
            values.as_mut().and_then(Iterator::next).map_or(&Field::Null, |(_, value)| value),
            &name,
            take,
        );
    }
}

fn cell(field: &Field) -> String {
    match field {
        Field::Null => String::new(),
        Field::Str(text) => clean(text).into(),
        // Some writers do not declare their strings. Any other bytes must stay distinct.
        Field::Bytes(bytes) => str::from_utf8(bytes.data())
            .ok()
            .filter(|text| clean(text) == *text && !text.contains(char::is_control))
            .map_or_else(|| hexadecimal(bytes.data()), String::from),
        Field::Float(value) => number_cell((*value).into()),
        Field::Double(value) => number_cell(*value),
        Field::ListInternal(list) => list.elements().iter().map(cell).collect::<Vec<_>>().join("|"),
        other => other.to_string(),
    }
}

/// Writes 16 bytes as a UUID, and any others as `0x` and their digits.
fn hexadecimal(bytes: &[u8]) -> String {
    let is_uuid = bytes.len() == 16;
    let mut text = String::from(if is_uuid { "" } else { "0x" });
    for (place, byte) in bytes.iter().enumerate() {
        let dash = if is_uuid && [4, 6, 8, 10].contains(&place) { "-" } else { "" };
        write!(text, "{dash}{byte:02x}").expect("a string takes any text");
    }
    text
}

/// Turns errors and panics into file errors, since the `parquet` crate panics on some damaged files.
fn guarded<T>(path: &Path, read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let problem = match panic::catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(panic) => ps_core::advanced::panic_message(&*panic).into(),
    };
    Err(Error::file(path, format_args!("it cannot be read as Parquet: {problem}")))
}
