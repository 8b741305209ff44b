//! The settings of a server's storage: the folder, the journal, and when checkpoints are written.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ps_core::limits::MAX_TIMEOUT;
use ps_core::{Error, Result};

use super::{Disk, LocalDisk};

ps_core::settings! {
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct StorageSettings {
        /// Whether each change is synced to a journal before it is acknowledged or shown. Without a journal, a crash
        /// loses everything since the last checkpoint. Default: yes.
        journal(bool): bool = true, ["Storage", needs "dir"];
        /// How long after one checkpoint the next is taken, if anything has changed. Default: 300 s.
        interval(impl Into<Option<Duration>>): Option<Duration> = Some(Duration::from_mins(5)),
            ["Storage", as "checkpoint_interval", needs "dir"];
        /// How many checkpoints are kept, with the journal since the oldest. Default: 3.
        keep(usize): usize = 3, ["Storage", needs "dir"];
        /// By how many bytes the journal may grow before that causes a checkpoint. Default: 1 GiB.
        journal_bytes(u64): u64 = 1 << 30, ["Storage", needs "dir"];
        /// The most bytes for copies of weights that change before a checkpoint has written them. Beyond that, pushes
        /// wait for the disk. Default: a sixth of the tables' memory, and at least 16 MiB.
        copy_bytes(u64): Option<u64> = None, ["Storage", needs "dir"];
    }
    setters in storage_setters
}

/// A folder that a server recovers from when it starts, and writes its journal and checkpoints to. Checkpoints are
/// written on request, on a timer, when the journal has grown by its limit, and when the server is closed or dropped.
#[derive(Clone, Debug)]
#[must_use]
pub struct Storage {
    pub(crate) path: PathBuf,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) settings: StorageSettings,
}

impl Storage {
    /// Storage in `folder`, with the default settings. The server creates the folder if it is missing.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        Self {
            path: folder.as_ref().into(),
            disk: Arc::new(LocalDisk),
            settings: StorageSettings::default(),
        }
    }

    storage_setters!(settings);

    /// The file system to use. Default: [`LocalDisk`]. Part of the advanced layer.
    pub fn disk(self, disk: Arc<dyn Disk>) -> Self {
        Self { disk, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let problem =
            if self.settings.keep == 0 {
                "storage must keep at least 1 checkpoint"
            } else if self.settings.interval.is_some_and(|interval| {
                !(Duration::from_millis(1)..=MAX_TIMEOUT).contains(&interval)
            }) {
                "the interval between checkpoints must be from 1 ms to 7 days"
            } else if self.path.as_os_str().is_empty() {
                "the path of the storage folder is empty"
            } else {
                return Ok(());
            };
        Err(Error::invalid(problem))
    }
}
