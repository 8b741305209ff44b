//! Where a server keeps its state, and how often.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ps_core::limits::MAX_TIMEOUT;
use ps_core::{Error, Result};

use super::{Disk, LocalDisk};

/// A folder that a server recovers from when it starts, and writes its journal and checkpoints to: on request, on a
/// timer, and when it is closed or dropped.
#[derive(Clone, Debug)]
#[must_use]
pub struct Storage {
    pub(crate) path: PathBuf,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) has_journal: bool,
    pub(crate) interval: Option<Duration>,
    pub(crate) keep: usize,
    pub(crate) journal_bytes: u64,
    pub(crate) copy_bytes: Option<u64>,
}

impl Storage {
    /// The default settings for this folder, which is created if need be.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        Self {
            path: folder.as_ref().into(),
            disk: Arc::new(LocalDisk),
            has_journal: true,
            interval: Some(Duration::from_mins(5)),
            keep: 3,
            journal_bytes: 1 << 30,
            copy_bytes: None,
        }
    }

    /// Whether each change is synced to a journal before it is acknowledged or shown. Without one, a crash
    /// loses all since the last checkpoint. Default: yes.
    pub fn journal(self, has_journal: bool) -> Self {
        Self { has_journal, ..self }
    }

    /// How long after a checkpoint the next is taken, if anything has changed. Default: 5 minutes.
    pub fn interval(self, interval: impl Into<Option<Duration>>) -> Self {
        Self { interval: interval.into(), ..self }
    }

    /// How many checkpoints are kept, with the journal since the oldest. Default: 3.
    pub fn keep(self, checkpoints: usize) -> Self {
        Self { keep: checkpoints, ..self }
    }

    /// By how many bytes the journal may grow before that brings on a checkpoint. Default: 1 GiB.
    pub fn journal_bytes(self, bytes: u64) -> Self {
        Self { journal_bytes: bytes, ..self }
    }

    /// The most memory for copies of weights that change before a checkpoint has written them. Beyond
    /// it, pushes wait for the disk. Default: a sixth of the tables' memory, and at least 16 MiB.
    pub fn copy_bytes(self, bytes: u64) -> Self {
        Self { copy_bytes: Some(bytes), ..self }
    }

    /// What does the file operations. Default: [`LocalDisk`].
    #[doc(hidden)]
    pub fn disk(self, disk: Arc<dyn Disk>) -> Self {
        Self { disk, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let problem = if self.keep == 0 {
            "storage must keep at least 1 checkpoint"
        } else if self
            .interval
            .is_some_and(|interval| !(Duration::from_millis(1)..=MAX_TIMEOUT).contains(&interval))
        {
            "the interval between checkpoints must be from 1 ms to 7 days"
        } else if self.path.as_os_str().is_empty() {
            "the path of the storage folder is empty"
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}
