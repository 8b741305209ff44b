//! Streams an ordinary safetensors file into a server's tables.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::Path;

use ps_core::advanced::Header;
use ps_core::{DType, Error, Layout, Result, TableName, TableStats, Tensor};

use super::baseline::{Sample, row_hash};
use super::file::{FILE_NAME, KEYS, LocatedTensor, PAGE_VALUES, REMOVED, TensorFile, VALUES};
use super::optimizer_state::page_len;
use super::prefixes::Prefixes;
use crate::client::Client;

/// The tensors in the file that belong to one table.
struct Import<'a> {
    table: &'a TableStats,
    values: LocatedTensor<'a>,
    keys: Option<Vec<u64>>,
    /// The keys to delete first, or `None` to clear the row table, so that it ends up with only the file's rows.
    removed: Option<Vec<u64>>,
}

/// The result of [`Client::import`]. It dereferences to the list of the tables that were set.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// The tables that were set.
    pub tables: Vec<TableName>,
    /// The file's tensors that matched no table, such as masks and other constant buffers.
    pub unused: Vec<String>,
}

impl Deref for Imported {
    type Target = [TableName];

    fn deref(&self) -> &[TableName] {
        &self.tables
    }
}

impl Client {
    /// The names of the tensors that [`import`](Self::import) would find at `path`. Part of the advanced layer.
    pub fn tensor_names(path: impl AsRef<Path>) -> Result<Vec<String>> {
        let (_, header) = TensorFile::open(path.as_ref())?;
        Ok(header.entries.into_iter().map(|entry| entry.name).collect())
    }

    /// Assigns the tensors of a safetensors file, or of a folder that [`export`](Self::export) wrote, to the tables
    /// with the same names. Create the tables first. Tables that the file lacks are not changed.
    ///
    /// Importing an export leaves each row table with exactly the exported rows, and requires that every exported table
    /// exists. An [export of changes](Self::export_since) sets and deletes only the rows that it lists.
    ///
    /// In any other file, the tensors' names may differ from the tables' names by a common prefix, and a plain
    /// matrix sets the rows 0, 1 and so on of a row table. Floats are converted to the table's dtype.
    ///
    /// The whole file is checked before anything is assigned. If an assignment fails after an earlier one was made,
    /// the error is [`Error::Unknown`].
    pub fn import(&self, path: impl AsRef<Path>) -> Result<Imported> {
        let (mut source, header) = TensorFile::open(path.as_ref())?;
        let (path, tables) = (source.path.clone(), self.stats()?.tables);
        let (imports, unused) = source.match_tables(&header, &tables)?;
        for import in &imports {
            import.table.check_room_for(import.keys.as_deref().unwrap_or_default())?;
            if !self.holds(import, Sample::read(&header, import.table.name.as_str()))? {
                return Err(source.mismatch(format_args!(
                    "it has the changes since an export that table {:?} does not hold; load the earlier exports first, in order",
                    import.table.name
                )));
            }
            source.for_each_chunk(import, |_, values| {
                values.check_values(&import.table.name, self.worker_id())
            })?;
        }
        let has_begun = Cell::new(false);
        let mut assign = |import: &Import<'_>| {
            let name = &import.table.name;
            if import.removed.is_none() {
                self.clear(name)?;
                has_begun.set(true);
            }
            for keys in import.removed.iter().flat_map(|removed| removed.chunks(PAGE_VALUES)) {
                self.delete_rows(name, keys)?;
                has_begun.set(true);
            }
            source.for_each_chunk(import, |keys, values| {
                match keys {
                    Some(keys) => self.assign_rows(name, keys, values),
                    None => self.assign(name, values),
                }?;
                has_begun.set(true);
                Ok(())
            })
        };
        for import @ Import { table, .. } in &imports {
            assign(import).map_err(|error| match error {
                Error::StateLost { .. } => error,
                _ if has_begun.get() => Error::unknown(format!(
                    "only a part of {} was imported; remove the cause and import it again. A piece for table {:?} failed: {error}",
                    path.display(),
                    table.name
                )),
                _ => error,
            })?;
        }
        let tables = imports.iter().map(|import| import.table.name.clone()).collect();
        Ok(Imported { tables, unused })
    }

    /// Whether the table has those rows of `sample` that the import leaves as they are.
    fn holds(&self, import: &Import<'_>, Sample(sample): Sample) -> Result<bool> {
        let mut sample: BTreeMap<_, _> =
            sample.into_iter().filter(|_| import.removed.is_some()).collect();
        import.keys.iter().chain(&import.removed).flatten().for_each(|key| _ = sample.remove(key));
        if sample.is_empty() {
            return Ok(true);
        }
        let rows =
            self.lookup_rows(&import.table.name, sample.keys().copied().collect::<Vec<_>>())?;
        let values = rows.values.as_bytes().chunks(rows.values.as_bytes().len() / sample.len());
        // A table of 16 bits may have rounded what it was given.
        let is_exact = import.table.options.dtype.is_none();
        let are_same =
            sample.iter().zip(values).all(|((&key, &hash), row)| row_hash(key, row) == hash);
        Ok(!rows.found.contains(&false) && (are_same || !is_exact))
    }
}

impl TensorFile {
    /// Matches the file's tensors to `tables`. Also returns the names of the tensors that match no table.
    fn match_tables<'a>(
        &mut self,
        header: &'a Header,
        tables: &'a [TableStats],
    ) -> Result<(Vec<Import<'a>>, Vec<String>)> {
        let mut places: BTreeMap<_, _> =
            header.places().map(|located| (located.0.name.as_str(), located)).collect();
        let mut unused: BTreeSet<_> = places.keys().copied().collect();
        // A tied weight is stored once, and the metadata maps its other names to the stored tensor.
        for (alias, name) in &header.metadata {
            if let Some(&tied) = places.get(name.as_str()) {
                places.entry(alias).or_insert(tied);
            }
        }
        let is_export = self.path.ends_with(FILE_NAME);
        let names: Vec<_> = tables.iter().map(|table| table.name.as_str()).collect();
        let tensors: Vec<_> = places.keys().copied().filter(|_| !is_export).collect();
        let prefixes = Prefixes::find(&tensors, &names).map_err(|both| {
            let [first, second] = both.map(|Prefixes { of_tensors, of_tables }| [of_tensors, of_tables].concat());
            self.mismatch(format_args!("its names fit the tables' as well with the prefix {first:?} as with {second:?}; rename its tensors"))
        })?;

        let mut imports = Vec::new();
        for table in tables {
            let mut take = |ending| {
                let located = prefixes
                    .tensors_for(&format!("{}{ending}", table.name))
                    .find_map(|name| places.get(name.as_str()).copied());
                located.inspect(|(entry, _)| _ = unused.remove(entry.name.as_str()))
            };
            let is_rows = matches!(table.layout, Layout::Rows { .. });
            // The state dict of a PyTorch embedding names its values `rows`.
            let [values, rows, keys] =
                [VALUES, ".rows", KEYS].map(|ending| is_rows.then(|| take(ending)).flatten());
            let has_own_table = names.contains(&format!("{}{REMOVED}", table.name).as_str());
            let removed = (keys.is_some() && !has_own_table).then(|| take(REMOVED)).flatten();
            let [keys, removed] =
                [keys, removed].map(|keys| keys.map(|keys| self.distinct_keys(keys)).transpose());
            imports.extend(match (values.or(rows), keys?) {
                (Some(values), keys) => Some(Import { table, values, keys, removed: removed? }),
                (None, Some(_)) => return Err(self.missing_tensor(table, VALUES)),
                (None, None) => take("").map(|values @ (entry, _)| {
                    let rows = entry.shape.first().filter(|_| entry.bytes() > 0).unwrap_or(&0);
                    let keys = is_rows.then(|| (0..*rows as u64).collect());
                    Import { table, values, keys, removed: Some(Vec::new()) }
                }),
            });
        }
        if let Some(name) = unused.first().filter(|_| is_export || imports.is_empty()) {
            return Err(self.mismatch(format_args!(
                "no table takes its tensor {name:?}; create the tables first"
            )));
        }
        Ok((imports, unused.into_iter().map(Into::into).collect()))
    }

    /// Reads a row table's keys, and checks that they are distinct.
    fn distinct_keys(&mut self, located @ (entry, _): LocatedTensor<'_>) -> Result<Vec<u64>> {
        let Some(keys) = self.keys(located)? else {
            return Err(
                self.mismatch(format_args!("{:?} must be a vector of 64-bit integers", entry.name))
            );
        };
        let mut sorted = keys.clone();
        sorted.sort_unstable();
        match sorted.array_windows().find(|[a, b]| a == b) {
            Some([key, _]) => {
                Err(self.mismatch(format_args!("{:?} has the key {key} twice", entry.name)))
            }
            None => Ok(keys),
        }
    }

    /// Calls `work` on a whole dense tensor, or on each page of rows with its keys, converted to the table's dtype.
    fn for_each_chunk(
        &mut self,
        import: &Import<'_>,
        work: impl Fn(Option<&[u64]>, Tensor) -> Result<()>,
    ) -> Result<()> {
        let Import { table, values: (entry, start), keys, .. } = import;
        let (dtype, shape) = match (&table.layout, keys) {
            (Layout::Dense { dtype, shape } | Layout::Buffer { dtype, shape }, _) => {
                (*dtype, shape.clone())
            }
            (Layout::Rows { width }, Some(keys)) => (DType::F32, vec![keys.len(), *width]),
            _ => return Err(self.missing_tensor(table, KEYS)),
        };
        let converts = |stored: &DType| *stored == dtype || (stored.is_real() && dtype.is_real());
        let Some(stored) = entry.dtype.filter(converts).filter(|_| entry.shape == shape) else {
            let stored = entry.dtype.map_or("u64".into(), |dtype| dtype.to_string());
            return Err(self.mismatch(format_args!(
                "{:?} is {stored} {:?}, and its table needs {dtype} {shape:?}",
                entry.name, entry.shape
            )));
        };
        let Some(keys) = keys else {
            return work(None, self.read(*start, stored, &shape)?.to_dtype(dtype)?);
        };
        let (width, mut start) = (shape[1], *start);
        for keys in keys.chunks(page_len(table, keys.len(), PAGE_VALUES / width)) {
            let rows = self.read(start, stored, &[keys.len(), width])?;
            start += rows.as_bytes().len() as u64;
            work(Some(keys), rows.to_dtype(dtype)?)?;
        }
        Ok(())
    }

    fn missing_tensor(&self, table: &TableStats, ending: &str) -> Error {
        self.mismatch(format_args!("it has no tensor \"{}{ending}\"", table.name))
    }

    fn mismatch(&self, problem: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}: {problem}; nothing was imported", self.path.display()))
    }
}
