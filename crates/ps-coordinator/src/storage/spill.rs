//! Gives the disk tier its files, in the storage folder beside the checkpoints and the journal.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use ps_core::advanced::{SpillFile, SpillSpace};
use ps_core::{FileFault, Result};

use super::disk::{Disk, DiskFile, SPILL, check_room};
use super::{Folder, Storage};
use crate::flow::warn;

/// The free space is looked up again after this many bytes have been granted.
const GRANT_BYTES: u64 = 256 << 10;
/// A small write into a hole takes a whole block of the file system.
const BLOCK_BYTES: u64 = 4096;

#[derive(Debug)]
pub(super) struct SpillFolder {
    storage: Storage,
    next_number: AtomicU64,
    /// How many bytes may still be granted before the free space is looked up again.
    granted: AtomicU64,
    is_full: AtomicBool,
}

struct File {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// `None` once it is closed, which must come before its removal.
    file: Mutex<Option<Box<dyn DiskFile>>>,
}

impl SpillFolder {
    /// Removes the spill files that an earlier run has left in `folder`.
    pub(super) fn new(folder: &Folder) -> Arc<Self> {
        for name in folder.disk().list(folder.path()).unwrap_or_default() {
            if name.strip_prefix(SPILL).is_some_and(|number| number.parse::<u64>().is_ok()) {
                // A file that stays is overwritten, or only takes room.
                let _ = folder.disk().remove(&folder.path().join(name));
            }
        }
        let storage = folder.storage.clone();
        Arc::new(Self { storage, next_number: 0.into(), granted: 0.into(), is_full: false.into() })
    }

    /// Logs the first of a run of refusals, since clients learn only that memory is full.
    fn note<T>(&self, outcome: Result<T>) -> Result<T> {
        if let (false, Err(error)) = (self.is_full.swap(outcome.is_err(), Relaxed), &outcome) {
            warn(format_args!(
                "rows cannot move to disk, so pushes fail once memory is full: {error}"
            ));
        }
        outcome
    }
}

impl SpillSpace for SpillFolder {
    fn create(&self) -> Result<Box<dyn SpillFile>> {
        let Storage { disk, path, .. } = &self.storage;
        let path = path.join(format!("{SPILL}{:08}", self.next_number.fetch_add(1, Relaxed)));
        let mut this = File { disk: disk.clone(), path, file: None.into() };
        let opened = disk.create(&this.path).and_then(|_| disk.open(&this.path, true));
        let mut file = self.note(opened.map_err(|error| FileFault::Io.at(&this.path, error)))?;
        file.expect_random_reads();
        *this.file.get_mut() = Some(file);
        Ok(Box::new(this))
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        let bytes = bytes.max(BLOCK_BYTES);
        if self.granted.try_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok() {
            return Ok(());
        }
        let Storage { disk, path, .. } = &self.storage;
        let spare = check_room(&**disk, path, bytes);
        self.granted.store(spare.as_ref().map_or(0, |&spare| spare.min(GRANT_BYTES)), Relaxed);
        self.note(spare.map(drop))
    }
}

impl File {
    fn with<T>(&self, work: impl FnOnce(&mut dyn DiskFile) -> std::io::Result<T>) -> Result<T> {
        work(self.file.lock().as_deref_mut().expect("it is open"))
            .map_err(|error| FileFault::Io.at(&self.path, error))
    }
}

impl SpillFile for File {
    fn read(&self, offsets: &[u64], out: &mut [u8]) -> Result<()> {
        self.with(|file| file.read_pieces(offsets, out))
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.with(|file| file.write_piece(offset, bytes))
    }

    fn truncate(&self, len: u64) {
        // A longer file does no harm.
        let _ = self.with(|file| file.truncate(len));
    }
}

impl Drop for File {
    fn drop(&mut self) {
        *self.file.get_mut() = None;
        let _ = self.disk.remove(&self.path);
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpillFile").field("path", &self.path).finish_non_exhaustive()
    }
}
