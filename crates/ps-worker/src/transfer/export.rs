//! Streams a server's weights, or what has changed since an earlier export, into an ordinary safetensors file.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use bytemuck::cast_slice;
use ps_core::advanced::{Header, TensorEntry};
use ps_core::{DType, Error, Layout, Result, TableName, TableStats, Tensor};

use super::baseline::{Baseline, RowHashes};
use super::file::{FILE_NAME, KEYS, REMOVED, VALUES, io_error};
use super::view::{ReadView, mismatch};
use crate::client::Client;

/// An export that is being written.
struct Export<'a> {
    view: &'a ReadView<'a>,
    baseline: Baseline,
    folder: &'a Path,
    file: BufWriter<&'a File>,
    header: Header,
}

impl Client {
    /// Writes all weights, without optimizer state, to `weights.safetensors` in a folder on the client's machine, and
    /// returns the file's path. An earlier export is replaced atomically.
    ///
    /// A row table becomes two tensors: `NAME.keys`, with the keys' bits as `i64`, and `NAME.values`. The file is one
    /// consistent version of all tables, even while workers push.
    pub fn export(&self, folder: impl AsRef<Path>) -> Result<PathBuf> {
        self.export_beyond(folder.as_ref(), Baseline::default())
    }

    /// Like [`export`](Self::export), but writes only the tensors and rows that differ from the `earlier` export, and
    /// the keys that are gone as `NAME.removed`. [`import`](Self::import) applies the result on top of the earlier one.
    ///
    /// `earlier` may itself hold only changes. The exports that it builds on must then still be in their places,
    /// relative to it.
    pub fn export_since(
        &self,
        folder: impl AsRef<Path>,
        earlier: impl AsRef<Path>,
    ) -> Result<PathBuf> {
        self.export_beyond(folder.as_ref(), Baseline::read(earlier.as_ref())?)
    }

    fn export_beyond(&self, folder: &Path, baseline: Baseline) -> Result<PathBuf> {
        let (view, path) = (ReadView::open(self, None)?, folder.join(FILE_NAME));
        let mut header = reserve_header(&view.tables, !baseline.files.is_empty())?;
        let canonical = fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
        let canonical = canonical.map_err(io_error(folder))?;
        if baseline.files.contains(&canonical.join(FILE_NAME)) {
            return Err(Error::invalid(format!(
                "{}: the changes would replace an export that they build on; choose another folder",
                path.display()
            )));
        }
        baseline.metadata(&canonical).into_iter().for_each(|(name, text)| header.note(name, text));
        // Create the file with default permissions, since `tempfile` would make it private to its owner.
        let temporary = tempfile::Builder::new()
            .make_in(folder, |path| File::create_new(path))
            .map_err(io_error(folder))?;
        let file = BufWriter::with_capacity(1 << 20, temporary.as_file());
        Export { view: &view, baseline, folder, file, header }.write(&path)?;
        temporary
            .as_file()
            .sync_all()
            .and_then(|()| Ok(temporary.persist(&path)?))
            .map_err(io_error(&path))?;
        // Make the rename durable. Errors are ignored, since not every system can open a folder or needs to.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
        Ok(path)
    }
}

impl Export<'_> {
    /// `path` only names the file in errors.
    fn write(mut self, path: &Path) -> Result<()> {
        self.file.seek(SeekFrom::Start(self.header.start)).map_err(io_error(path))?;
        for TableStats { name, layout, .. } in &self.view.tables {
            match layout {
                Layout::Dense { dtype, shape } | Layout::Buffer { dtype, shape } => {
                    self.write_tensor(name, *dtype, shape, path)
                }
                &Layout::Rows { width } => self.write_rows(name, width, path),
                _ => Err(mismatch()),
            }?;
        }
        // The header is written last, since the number of rows is known only after the scan.
        let start = self.header.to_bytes(path)?;
        let written = self.file.rewind().and_then(|()| self.file.write_all(&start));
        written.and_then(|()| self.file.flush()).map_err(io_error(path))
    }

    fn write_tensor(
        &mut self,
        table: &TableName,
        dtype: DType,
        shape: &[usize],
        path: &Path,
    ) -> Result<()> {
        let (entry, mut values) = (entry(table, "", dtype, shape), Tensor::zeros(dtype, shape));
        self.view.read_tensor(table, &mut values)?;
        if !self.baseline.has_tensor(&entry, values.as_bytes()) {
            self.file.write_all(values.as_bytes()).map_err(io_error(path))?;
            self.header.entries.push(entry);
        }
        Ok(())
    }

    fn write_rows(&mut self, table: &TableName, width: usize, path: &Path) -> Result<()> {
        let mut earlier = self.baseline.take_rows(table.as_str(), width);
        // The keys follow the values, and wait in a file, since there may be more than fit in memory.
        let mut keys = BufWriter::new(tempfile::tempfile_in(self.folder).map_err(io_error(path))?);
        let mut len = 0;
        for page in self.view.pages(table, false) {
            let page = page?;
            for (&key, row) in page.keys.iter().zip(page.values.as_bytes().chunks(4 * width)) {
                if !earlier.as_mut().is_some_and(|earlier| earlier.take(key, row)) {
                    let written = self.file.write_all(row);
                    written
                        .and_then(|()| keys.write_all(&key.to_ne_bytes()))
                        .map_err(io_error(path))?;
                    len += 1;
                }
            }
        }
        keys.rewind()
            .and_then(|()| io::copy(keys.get_mut(), &mut self.file))
            .map_err(io_error(path))?;
        self.header.entries.push(entry(table, VALUES, DType::F32, &[len, width]));
        self.header.entries.push(entry(table, KEYS, DType::I64, &[len]));
        if let Some(removed) = earlier.map(RowHashes::into_removed) {
            self.file.write_all(cast_slice(&removed)).map_err(io_error(path))?;
            self.header.entries.push(entry(table, REMOVED, DType::I64, &[removed.len()]));
        }
        Ok(())
    }
}

fn entry(table: &TableName, ending: &str, dtype: DType, shape: &[usize]) -> TensorEntry {
    TensorEntry { name: format!("{table}{ending}"), dtype: Some(dtype), shape: shape.into() }
}

/// Makes an empty header with room for the tensors of `tables`. Fails if two tensors would have the same name.
fn reserve_header(tables: &[TableStats], has_removed: bool) -> Result<Header> {
    let row_parts = &[(VALUES, 2), (KEYS, 1), (REMOVED, 1)][..2 + usize::from(has_removed)];
    let tensors = tables.iter().flat_map(|TableStats { name, layout, .. }| match layout {
        Layout::Dense { shape, .. } | Layout::Buffer { shape, .. } => {
            vec![(name.to_string(), shape.len())]
        }
        _ => row_parts.iter().map(|(ending, rank)| (format!("{name}{ending}"), *rank)).collect(),
    });
    let (tensors, mut taken): (Vec<_>, _) = (tensors.collect(), HashSet::from(["__metadata__"]));
    if let Some((name, _)) = tensors.iter().find(|(name, _)| !taken.insert(name)) {
        return Err(Error::invalid(format!(
            "cannot export table {name:?}: that name is needed for something else in the file"
        )));
    }
    Ok(Header::with_room(tensors.iter().map(|(name, rank)| (name.len(), *rank))))
}
