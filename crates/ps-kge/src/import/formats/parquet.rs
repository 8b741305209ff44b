//! Reads a Parquet file as rows of text, with the column names as the first row.

use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::RowIter;

use super::bytes::MAX_UNPACKED_BYTES;
use super::{Row, Rows};
use crate::base::{Error, Result, clean};

pub(super) fn open(path: &Path) -> Result<Rows> {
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
    let columns = reader.metadata().file_metadata().schema().get_fields();
    let row = |line, cells| Row { line, cells, is_windows_1252: false };
    let header = row(0, columns.iter().map(|column| clean(column.name()).into()).collect());
    let (mut records, path, mut line) =
        (RowIter::from_file_into(Box::new(reader)), PathBuf::from(path), 0);
    let next = move || {
        let record = guarded(&path, || records.next().transpose()).transpose()?;
        line += 1;
        let cells =
            record.map(|record| record.get_column_iter().map(|(_, field)| cell(field)).collect());
        Some(cells.map(|cells| row(line, cells)))
    };
    Rows::new([Ok(header)].into_iter().chain(std::iter::from_fn(next)), true)
}

fn cell(field: &Field) -> String {
    match field {
        Field::Null => String::new(),
        Field::Str(text) => clean(text).into(),
        Field::Bytes(bytes) => clean(&String::from_utf8_lossy(bytes.data())).into(),
        other => other.to_string(),
    }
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
