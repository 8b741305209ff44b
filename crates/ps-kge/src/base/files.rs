//! Writes files atomically, through a temporary file that is synced and renamed.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use super::{Error, Result};

/// What to do about a file that is already there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Existing {
    Refuse,
    Replace,
}

pub(crate) fn temporary_file(folder: &Path) -> Result<NamedTempFile> {
    // tempfile would create the file with owner-only permissions, so create it with the default ones.
    let create = |path: &Path| fs::File::create_new(path);
    tempfile::Builder::new().make_in(folder, create).map_err(Error::io(folder))
}

pub(crate) fn write(folder: &Path, name: &str, bytes: &[u8], existing: Existing) -> Result<()> {
    write_with(folder, name, existing, |out| out.write_all(bytes))
}

pub(crate) fn write_with(
    folder: &Path,
    name: &str,
    existing: Existing,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let (path, file) = (folder.join(name), temporary_file(folder)?);
    let mut out = BufWriter::new(file.as_file());
    fill(&mut out).and_then(|()| out.flush()).map_err(Error::io(&path))?;
    drop(out);
    persist(file, folder, name, existing)
}

/// Syncs a temporary file and renames it to `name`. The file is reopened by path, in case its writer recreated it.
pub(crate) fn persist(
    file: NamedTempFile,
    folder: &Path,
    name: &str,
    existing: Existing,
) -> Result<()> {
    let path = folder.join(name);
    fs::File::options()
        .write(true)
        .open(file.path())
        .and_then(|file| file.sync_all())
        .map_err(Error::io(&path))?;
    let persisted = if existing == Existing::Replace {
        file.persist(&path)
    } else {
        file.persist_noclobber(&path)
    };
    persisted.map_err(|error| Error::io(&path)(error.error))?;
    // Syncing the folder is best effort: not every system can open a folder, or needs to.
    let _ = fs::File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}
