//! Streams a server's weights into an ordinary safetensors file.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use ps_core::advanced::{Header, TensorEntry};
use ps_core::{DType, Error, FileFault, Layout, Result, TableStats, Tensor};

use super::view::{ReadView, mismatch};
use crate::client::Client;

pub(super) const FILE_NAME: &str = "weights.safetensors";
pub(super) const KEYS: &str = ".keys";
pub(super) const VALUES: &str = ".values";

pub(super) fn io_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| FileFault::Io.at(path, error)
}

impl Client {
    /// Writes all weights, without optimizer state, to `weights.safetensors` in a folder on the client's machine, and
    /// returns the file's path. An earlier export is replaced atomically.
    ///
    /// A row table becomes two tensors: `NAME.keys`, with the keys' bits as `i64`, and `NAME.values`. The file is one
    /// consistent version of all tables, even while workers push.
    pub fn export(&self, folder: impl AsRef<Path>) -> Result<PathBuf> {
        let (folder, view) = (folder.as_ref(), ReadView::open(self, None)?);
        let mut header = reserve_header(&view.tables)?;
        let path = folder.join(FILE_NAME);
        fs::create_dir_all(folder).map_err(io_error(folder))?;
        // Create the file with default permissions, since `tempfile` would make it private to its owner.
        let temporary = tempfile::Builder::new()
            .make_in(folder, |path| File::create_new(path))
            .map_err(io_error(folder))?;
        let mut file = BufWriter::new(temporary.as_file());
        file.seek(SeekFrom::Start(header.start)).map_err(io_error(&path))?;
        for table in &view.tables {
            header.entries.extend(export_table(&view, table, &mut |bytes| {
                file.write_all(bytes).map_err(io_error(&path))
            })?);
        }
        // The header is written last, since the number of rows is known only after the scan.
        let start = header.to_bytes(&path)?;
        file.rewind()
            .and_then(|()| file.write_all(&start))
            .and_then(|()| file.flush())
            .map_err(io_error(&path))?;
        drop(file);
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

/// Writes one table's bytes, and returns the header's entries for them in the order written.
fn export_table(
    view: &ReadView<'_>,
    TableStats { name, layout, .. }: &TableStats,
    write: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<Vec<TensorEntry>> {
    let entry = |ending, dtype, shape: &[usize]| TensorEntry {
        name: format!("{name}{ending}"),
        dtype: Some(dtype),
        shape: shape.into(),
    };
    match layout {
        Layout::Dense { dtype, shape } | Layout::Buffer { dtype, shape } => {
            let mut values = Tensor::zeros(*dtype, shape);
            view.read_tensor(name, &mut values)?;
            write(values.as_bytes())?;
            Ok(vec![entry("", *dtype, shape)])
        }
        &Layout::Rows { width } => {
            let mut keys = Vec::new();
            for page in view.pages(name, false) {
                let page = page?;
                write(page.values.as_bytes())?;
                keys.extend(page.keys);
            }
            write(bytemuck::cast_slice(&keys))?;
            Ok(vec![
                entry(VALUES, DType::F32, &[keys.len(), width]),
                entry(KEYS, DType::I64, &[keys.len()]),
            ])
        }
        _ => Err(mismatch()),
    }
}

/// Makes an empty header with room for the tensors of `tables`. Fails if two tensors would have the same name.
fn reserve_header(tables: &[TableStats]) -> Result<Header> {
    let tensors = tables.iter().flat_map(|TableStats { name, layout, .. }| match layout {
        Layout::Dense { shape, .. } | Layout::Buffer { shape, .. } => {
            vec![(name.to_string(), shape.len())]
        }
        _ => vec![(format!("{name}{VALUES}"), 2), (format!("{name}{KEYS}"), 1)],
    });
    let (tensors, mut taken): (Vec<_>, _) = (tensors.collect(), HashSet::from(["__metadata__"]));
    if let Some((name, _)) = tensors.iter().find(|(name, _)| !taken.insert(name)) {
        return Err(Error::invalid(format!(
            "cannot export table {name:?}: that name is needed for something else in the file"
        )));
    }
    Ok(Header::with_room(tensors.iter().map(|(name, rank)| (name.len(), *rank))))
}
