//! Streams an ordinary safetensors file into a server's tables.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use ps_core::stored::{Entry, Header};
use ps_core::{DType, Error, Layout, Result, TableName, TableStats, Tensor};

use super::Client;
use super::export::{FILE_NAME, KEYS, VALUES, at, page_rows};

/// A tensor, and where in the file it starts.
type Place<'a> = (&'a Entry, u64);

struct Source<'a> {
    path: &'a Path,
    file: File,
}

/// What the file has for one table.
struct Import<'a> {
    table: &'a TableStats,
    values: Place<'a>,
    keys: Option<Vec<u64>>,
}

impl Client {
    /// Assigns each tensor of a safetensors file, or of a folder that [`export`](Self::export) wrote,
    /// to the table of its name, and returns those tables. Create them first.
    ///
    /// A plain matrix gives a row table the rows 0, 1 and so on, as those of an embedding layer.
    /// Floats are converted to the table's dtype, and rows that the file lacks stay. The whole file is
    /// checked before anything is assigned, and a tensor that no table takes is an error. If an assignment
    /// fails after an earlier one was made, the error is [`Error::Unknown`].
    pub fn import(&self, path: impl AsRef<Path>) -> Result<Vec<TableName>> {
        let path = path.as_ref();
        let path = &if path.is_dir() { path.join(FILE_NAME) } else { path.into() };
        let mut file = File::open(path).map_err(at(path))?;
        let header = Header::read(path, file.metadata().map_err(at(path))?.len(), |out| {
            file.read_exact(out).map_err(at(path))
        })?;
        let (mut source, tables) = (Source { path, file }, self.stats()?.tables);

        let mut places: BTreeMap<_, _> =
            header.places().map(|place| (place.0.name.as_str(), place)).collect();
        let mut imports = Vec::new();
        for table in &tables {
            let mut take = |ending| places.remove(format!("{}{ending}", table.name).as_str());
            let (values, keys) = if matches!(table.layout, Layout::Rows { .. }) {
                (take(VALUES).or_else(|| take("")), take(KEYS))
            } else {
                (take(""), None)
            };
            match (values, keys.map(|keys| source.keys(keys)).transpose()?) {
                (Some(values @ (entry, _)), None)
                    if matches!(table.layout, Layout::Rows { .. })
                        && entry.name == table.name.as_str() =>
                {
                    let rows = entry
                        .shape
                        .first()
                        .filter(|_| entry.bytes() > 0)
                        .map_or(0, |&rows| rows as u64);
                    imports.push(Import { table, values, keys: Some((0..rows).collect()) });
                }
                (Some(values), keys) => imports.push(Import { table, values, keys }),
                (None, Some(_)) => {
                    return Err(
                        source.misfit(format_args!("it has no tensor \"{}{VALUES}\"", table.name))
                    );
                }
                (None, None) => {}
            }
        }
        if let Some(name) = places.keys().next() {
            return Err(source.misfit(format_args!(
                "no table takes its tensor {name:?}; create the tables first"
            )));
        }
        for import in &imports {
            source.each_piece(import, |_, values| {
                values.check_values(&import.table.name, self.worker_id())
            })?;
        }
        let has_begun = Cell::new(false);
        for import @ Import { table, .. } in &imports {
            let assigned = source.each_piece(import, |keys, values| {
                match keys {
                    Some(keys) => self.assign_rows(&table.name, keys, values),
                    None => self.assign(&table.name, values),
                }?;
                has_begun.set(true);
                Ok(())
            });
            assigned.map_err(|error| match error {
                Error::StateLost { .. } => error,
                _ if has_begun.get() => Error::unknown(format!(
                    "only a part of {} was imported; remove the cause and import it again. A piece for table {:?} failed: {error}",
                    path.display(),
                    table.name
                )),
                _ => error,
            })?;
        }
        Ok(imports.iter().map(|import| import.table.name.clone()).collect())
    }
}

impl Source<'_> {
    fn keys(&mut self, (entry, start): Place<'_>) -> Result<Vec<u64>> {
        let (None | Some(DType::I64), &[len]) = (entry.dtype, &entry.shape[..]) else {
            return Err(
                self.misfit(format_args!("{:?} must be a vector of 64-bit integers", entry.name))
            );
        };
        let keys: Vec<u64> =
            bytemuck::cast_slice(self.read(start, DType::I64, &[len])?.as_bytes()).into();
        let mut sorted = keys.clone();
        sorted.sort_unstable();
        match sorted.array_windows().find(|[a, b]| a == b) {
            Some([key, _]) => {
                Err(self.misfit(format_args!("{:?} has the key {key} twice", entry.name)))
            }
            None => Ok(keys),
        }
    }

    /// Calls `work` on the whole of a tensor or on each page of rows, in the table's dtype.
    fn each_piece(
        &mut self,
        import: &Import<'_>,
        work: impl Fn(Option<&[u64]>, Tensor) -> Result<()>,
    ) -> Result<()> {
        let Import { table, values: (entry, start), keys } = import;
        let (dtype, shape) = match (&table.layout, keys) {
            (Layout::Dense { dtype, shape } | Layout::Buffer { dtype, shape }, _) => {
                (*dtype, shape.clone())
            }
            (Layout::Rows { width }, Some(keys)) => (DType::F32, vec![keys.len(), *width]),
            _ => return Err(self.misfit(format_args!("it has no tensor \"{}{KEYS}\"", table.name))),
        };
        let converts = |stored: &DType| *stored == dtype || (stored.is_real() && dtype.is_real());
        let Some(stored) = entry.dtype.filter(converts).filter(|_| entry.shape == shape) else {
            let stored = entry.dtype.map_or("u64".into(), |dtype| dtype.to_string());
            return Err(self.misfit(format_args!(
                "{:?} is {stored} {:?}, and its table needs {dtype} {shape:?}",
                entry.name, entry.shape
            )));
        };
        let Some(keys) = keys else {
            return work(None, self.read(*start, stored, &shape)?.to_dtype(dtype)?);
        };
        let (width, mut start) = (shape[1], *start);
        // Each page is a version, and the first must not have expired by the last.
        let least_rows =
            table.expiry.map_or(0, |versions| (keys.len() as u64).div_ceil(versions) as usize);
        for keys in keys.chunks(page_rows(width).max(least_rows)) {
            let rows = self.read(start, stored, &[keys.len(), width])?;
            start += rows.as_bytes().len() as u64;
            work(Some(keys), rows.to_dtype(dtype)?)?;
        }
        Ok(())
    }

    fn read(&mut self, start: u64, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(dtype, shape);
        self.file
            .seek(SeekFrom::Start(start))
            .and_then(|_| self.file.read_exact(tensor.as_mut_bytes()))
            .map_err(at(self.path))?;
        Ok(tensor)
    }

    fn misfit(&self, problem: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}: {problem}; nothing was imported", self.path.display()))
    }
}
