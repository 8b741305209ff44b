//! A file system of nameless temporary files, for the copies that go to replicas. No crash leaves anything of it behind, and
//! no other process can open its files.

use std::any::Any;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Disk, DiskFile};

#[derive(Debug)]
pub(crate) struct ScratchDisk {
    /// The folder on whose disk the files take their room.
    pub(crate) place: PathBuf,
    files: Mutex<HashMap<PathBuf, Arc<Mutex<File>>>>,
}

/// Handles of one nameless file share its offset, so each keeps its own.
struct Handle {
    file: Arc<Mutex<File>>,
    offset: u64,
}

impl ScratchDisk {
    pub(crate) fn new(place: PathBuf) -> Self {
        Self { place, files: Mutex::default() }
    }
}

impl Disk for ScratchDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let file = tempfile::tempfile_in(&self.place)?;
        self.files.lock().insert(path.into(), Arc::new(file.into()));
        self.open(path, true)
    }

    fn open(&self, path: &Path, _: bool) -> io::Result<Box<dyn DiskFile>> {
        let file = self.files.lock().get(path).cloned().ok_or(ErrorKind::NotFound)?;
        Ok(Box::new(Handle { file, offset: 0 }))
    }

    fn create_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, _: &Path) -> io::Result<Vec<String>> {
        Err(ErrorKind::Unsupported.into())
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.files.lock().retain(|name, _| !name.starts_with(path));
        Ok(())
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, _: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Err(ErrorKind::Unsupported.into())
    }
}

impl Handle {
    fn with<T>(&mut self, work: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.offset))?;
        let outcome = work(&mut file)?;
        self.offset = file.stream_position()?;
        Ok(outcome)
    }
}

impl Read for Handle {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.with(|file| file.read(out))
    }
}

impl Write for Handle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with(|file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Handle {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.with(|file| file.seek(to))
    }
}

impl DiskFile for Handle {
    /// Nothing here outlives the process.
    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.file.lock().set_len(len)
    }
}
