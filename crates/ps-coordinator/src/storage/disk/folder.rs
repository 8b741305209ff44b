//! Locks a storage folder, and names, lists, retires and replaces the checkpoints in it.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use ps_core::{FileFault, Result};

use super::{Disk, Storage, at, numbered};

/// The format version of the checkpoints and journals that this release writes.
pub const FORMAT_VERSION: u32 = 2;

pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const LOCK: &str = "lock";
pub(crate) const SPILL: &str = "spill-";
pub(crate) const JOURNAL: &str = "journal";
/// A whole copy from a primary has one of these names until it has replaced the folder's state. Under the second name, the
/// old state is set aside instead of removed.
const COPIES: [&str; 2] = ["checkpoint.incoming", "checkpoint.incoming-after-loss"];
pub(crate) const CHECKPOINT: &str = "checkpoint-";
/// The name suffixes of a checkpoint that is being written, that is being removed, that could not be read, and that its
/// group has gone back from.
pub(crate) const PARTIAL: &str = ".partial";
pub(crate) const OLD: &str = ".old";
pub(crate) const DAMAGED: &str = ".damaged";
pub(crate) const UNDONE: &str = ".undone";

/// A storage folder that this server has locked for its exclusive use.
#[derive(Debug)]
pub(crate) struct Folder {
    pub(crate) storage: Storage,
    _lock: Box<dyn Any + Send + Sync>,
}

pub(crate) fn checkpoint_path(folder: &Path, number: u64, ending: &str) -> PathBuf {
    folder.join(format!("{CHECKPOINT}{number:08}{ending}"))
}

/// Creates a folder and any missing ancestors, and syncs their parents so that the new names survive a crash.
pub(crate) fn create_all(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
    match disk.create_folder(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && parent != path => {
            create_all(disk, parent)?;
            disk.create_folder(path)?;
        }
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    disk.sync_folder(parent)
}

impl Folder {
    pub(crate) fn lock(storage: Storage) -> Result<Self> {
        storage.check()?;
        let Storage { disk, path, .. } = &storage;
        if disk.list(path).is_ok_and(|names| {
            names.iter().any(|name| name == MANIFEST)
                && names.iter().any(|name| name.starts_with("part-"))
        }) {
            let advice = "it is one checkpoint, and no server's folder; serve the folder above it, or go back to it with \
                          `paramserve reshard CHECKPOINT --to NEW_FOLDER`";
            return Err(FileFault::Io.at(path, advice));
        }
        let lock = create_all(&**disk, path).and_then(|()| disk.lock(&path.join(LOCK))).map_err(
            |error| match error.kind() {
                ErrorKind::WouldBlock => {
                    FileFault::Locked.at(path, "another server is using this folder")
                }
                _ => FileFault::Io.at(path, error),
            },
        )?;
        // An earlier run may have been killed between a rename and its sync.
        disk.sync_folder(path).map_err(at(path))?;
        let this = Self { storage, _lock: lock };
        this.finish_install()?;
        Ok(this)
    }

    /// The folder into which a copy is downloaded.
    pub(crate) fn incoming_copy(&self) -> PathBuf {
        self.path().join(format!("{}{PARTIAL}", COPIES[0]))
    }

    pub(crate) fn discard_copy(&self) -> Result<()> {
        self.remove_if_present(&self.incoming_copy())
    }

    /// Makes the downloaded copy the folder's only state. A crash leaves either the old state or the copy.
    pub(crate) fn install_copy(&self, sets_aside: bool) -> Result<()> {
        let path = self.path().join(COPIES[usize::from(sets_aside)]);
        let commit = self.disk().rename(&self.incoming_copy(), &path);
        commit.and_then(|()| self.disk().sync_folder(self.path())).map_err(at(&path))?;
        self.finish_install()
    }

    fn finish_install(&self) -> Result<()> {
        let names = self.disk().list(self.path()).map_err(at(self.path()))?;
        let is_present = |copy: &&str| names.iter().any(|name| name == copy);
        let Some(copy) = COPIES.into_iter().find(is_present) else { return Ok(()) };
        let (path, number) = (self.path().join(copy), self.next_number()?);
        if copy == COPIES[0] {
            self.remove_if_present(&self.path().join(JOURNAL))?;
            self.retire(&self.checkpoints("")?, OLD).and_then(|()| self.sweep())?;
        } else {
            self.undo_after(0)?;
        }
        self.disk().rename(&path, &self.checkpoint(number, "")).map_err(at(&path))?;
        self.disk().sync_folder(self.path()).map_err(at(self.path()))
    }

    /// Sets aside the journal, and the checkpoints after `number`.
    pub(crate) fn undo_after(&self, number: u64) -> Result<()> {
        let journal = self.path().join(JOURNAL);
        let names = self.disk().list(self.path()).map_err(at(self.path()))?;
        if names.iter().any(|name| name == JOURNAL) {
            let mut unused = (1..=u64::MAX).map(|count| format!("{JOURNAL}-{count}{UNDONE}"));
            let name = unused.find(|name| !names.contains(name)).expect("a folder has few names");
            self.disk().rename(&journal, &self.path().join(name)).map_err(at(&journal))?;
        }
        let later = self.checkpoints("")?.into_iter().rev().filter(|&later| later > number);
        self.retire(&later.collect::<Vec<_>>(), UNDONE)
    }

    fn remove_if_present(&self, path: &Path) -> Result<()> {
        match self.disk().remove(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(at(path)(error)),
            _ => Ok(()),
        }
    }

    pub(crate) fn disk(&self) -> &dyn Disk {
        &*self.storage.disk
    }

    pub(crate) fn path(&self) -> &Path {
        &self.storage.path
    }

    pub(crate) fn checkpoint(&self, number: u64, ending: &str) -> PathBuf {
        checkpoint_path(self.path(), number, ending)
    }

    /// The numbers of the checkpoints whose names have this suffix, oldest first. A complete checkpoint has no suffix.
    pub(crate) fn checkpoints(&self, ending: &str) -> Result<Vec<u64>> {
        Ok(numbered(&self.disk().list(self.path()).map_err(at(self.path()))?, CHECKPOINT, ending))
    }

    pub(crate) fn next_number(&self) -> Result<u64> {
        let (whole, damaged) = (self.checkpoints("")?, self.checkpoints(DAMAGED)?);
        Ok(whole.into_iter().chain(damaged).chain(self.checkpoints(UNDONE)?).max().unwrap_or(0) + 1)
    }

    /// Removes what is left of checkpoints that were being written or removed.
    pub(crate) fn sweep(&self) -> Result<()> {
        for ending in [PARTIAL, OLD] {
            for number in self.checkpoints(ending)? {
                let path = self.checkpoint(number, ending);
                self.disk().remove(&path).map_err(at(&path))?;
            }
        }
        Ok(())
    }

    /// Durably renames checkpoints to have the suffix `ending`, so that no recovery considers them again.
    pub(crate) fn retire(&self, numbers: &[u64], ending: &str) -> Result<()> {
        for &number in numbers {
            let path = self.checkpoint(number, "");
            self.disk().rename(&path, &self.checkpoint(number, ending)).map_err(at(&path))?;
        }
        self.disk().sync_folder(self.path()).map_err(at(self.path()))
    }

    pub(crate) fn has(&self, number: u64) -> Result<bool> {
        Ok(self.checkpoints("")?.contains(&number))
    }
}
