//! Checkpoints a run: periodically, on Ctrl-C, and after a device failure.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use ps_coordinator::ParameterServer;
use ps_kge::Device;

use super::Train;
use crate::flags::DeviceKind;
use crate::signals::Host;

/// Reading the tables back takes a few seconds from a GPU, but may take minutes from a software adapter.
const FLUSH_TIMEOUT: Duration = Duration::from_mins(20);

#[derive(Clone, Debug)]
pub(super) struct Saver {
    server: Weak<ParameterServer>,
    device: Device,
    host: Weak<Host>,
    /// How to resume the run.
    command: String,
}

impl Saver {
    pub(super) fn new(
        server: &Arc<ParameterServer>,
        device: &Device,
        arguments: &Train,
        folder: &Path,
        host: &Arc<Host>,
    ) -> Self {
        let (folder, table_mib) =
            (folder.to_string_lossy(), arguments.max_gpu_table_mib.map(|mib| mib.to_string()));
        let mut words = vec!["paramserve", "train", "--resume", "--out", &folder];
        if arguments.device.device == Some(DeviceKind::Gpu) {
            words.extend(["--device", "gpu"]);
        }
        words.extend(arguments.device.adapter.iter().flat_map(|name| ["--adapter", name]));
        words.extend(table_mib.iter().flat_map(|mib| ["--max-gpu-table-mib", mib]));
        Self {
            server: Arc::downgrade(server),
            device: device.clone(),
            host: Arc::downgrade(host),
            command: if host.is_console() {
                shlex::try_join(words).unwrap_or_default()
            } else {
                format!("make the same call with resume=True and out={folder:?}")
            },
        }
    }

    /// Runs `work`, and meanwhile takes a checkpoint whenever `interval` has passed since the last.
    pub(super) fn during<T>(&self, interval: Duration, work: impl FnOnce() -> T) -> Result<T> {
        thread::scope(|scope| {
            let (_working, ended) = mpsc::sync_channel::<()>(0);
            let save = move || {
                while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                    if let Err(error) = self.save() {
                        self.note(&format!("warning: a checkpoint failed: {error}"));
                    }
                }
            };
            ps_thread::spawn_scoped(scope, "saving", save)?;
            Ok(work())
        })
    }

    /// Takes a final checkpoint, and returns a message that tells the user how to resume.
    pub(super) fn save_and_advise(&self) -> String {
        if self.device.is_gpu() {
            self.note("\nsaving the steps that are on the GPU");
        }
        match self.save() {
            Ok(()) => format!("the run is saved. To go on:\n  {}", self.command),
            Err(error) => format!(
                "saving failed: {error}\nTo go on from the last checkpoint:\n  {}",
                self.command
            ),
        }
    }

    fn note(&self, line: &str) {
        self.host.upgrade().inspect(|host| host.note(line));
    }

    /// Takes a checkpoint, after flushing the training steps that so far exist only on the GPU.
    fn save(&self) -> Result<()> {
        let is_flushed = self.device.flush(FLUSH_TIMEOUT);
        self.server.upgrade().map(|server| server.checkpoint()).transpose()?;
        ensure!(is_flushed, "the GPU has not returned its latest steps");
        Ok(())
    }
}
