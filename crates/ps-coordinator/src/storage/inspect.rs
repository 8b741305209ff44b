//! Describes and verifies what a server has stored, without changing or locking it.

use std::path::{Path, PathBuf};

use ps_core::{Result, Step, TableStats};

use super::checkpoint::Checkpoint;
use super::disk::{
    CHECKPOINT, DAMAGED, Disk, LOCK, LocalDisk, MANIFEST, PARTIAL, UNDONE, at, checkpoint_path,
    numbered,
};
use super::journal::{self, read_records, verify_before};
use super::reshard::any_server;

/// What [`inspect`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FolderReport {
    /// The path of each checkpoint, oldest first, with its report or its error.
    pub checkpoints: Vec<(PathBuf, Result<CheckpointReport>)>,
    /// If there is a journal, how many records follow the newest intact checkpoint, or the journal's error.
    pub journal: Option<Result<u64>>,
    /// The checkpoints that are unfinished, or that a recovery or a rewind has set aside.
    pub unused: Vec<PathBuf>,
}

/// A checkpoint whose checksums all match.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CheckpointReport {
    /// The checkpoint's global step.
    pub step: Step,
    /// The total size of the checkpoint's tensor files.
    pub bytes: u64,
    /// The statistics of the checkpoint's tables.
    pub tables: Vec<TableStats>,
    /// The numbers of the earlier checkpoints that an incremental one needs beside it, oldest first.
    pub bases: Vec<u64>,
    log_len: u64,
}

/// Reads and verifies a whole storage folder, or one checkpoint. Returns `None` if `path` is neither.
///
/// If a running server removes files meanwhile, the inspection starts again, up to 10 times.
pub fn inspect(path: impl AsRef<Path>) -> Result<Option<FolderReport>> {
    let path = path.as_ref();
    let list = || LocalDisk.list(path).map_err(at(path));
    let contents =
        || Ok((numbered(&list()?, CHECKPOINT, ""), journal::segments(&LocalDisk, path)?));
    let mut attempts = 0..10;
    loop {
        let (before, report): (Result<_>, _) = (contents(), read(path, &list()?));
        let is_sound = |report: &FolderReport| {
            report.checkpoints.iter().all(|(_, report)| report.is_ok())
                && !matches!(report.journal, Some(Err(_)))
        };
        if report.as_ref().is_none_or(is_sound) || before == contents() || attempts.next().is_none()
        {
            return Ok(report);
        }
    }
}

fn read(path: &Path, names: &[String]) -> Option<FolderReport> {
    let has = |wanted| names.iter().any(|name| name == wanted);
    if has(MANIFEST) || has("part-0.safetensors") {
        let checkpoints = vec![(path.into(), describe(path))];
        return Some(FolderReport { checkpoints, journal: None, unused: Vec::new() });
    }
    let paths = |ending| {
        numbered(names, CHECKPOINT, ending)
            .into_iter()
            .map(move |number| checkpoint_path(path, number, ending))
    };
    let checkpoints: Vec<_> = paths("").map(|path| (path.clone(), describe(&path))).collect();
    let newest = checkpoints.iter().rev().find_map(|(_, report)| report.as_ref().ok());
    let first = newest.map_or(0, |report| report.log_len);
    let journal = has(journal::FOLDER).then(|| {
        verify_before(&LocalDisk, path, first)?;
        read_records(&LocalDisk, path, first, |_, _| Ok(())).map(|end| end.log_len - first)
    });
    let unused = [DAMAGED, PARTIAL, UNDONE].into_iter().flat_map(paths).collect();
    let is_storage = has(LOCK) || journal.is_some() || !checkpoints.is_empty();
    is_storage.then_some(FolderReport { checkpoints, journal, unused })
}

fn describe(path: &Path) -> Result<CheckpointReport> {
    let checkpoint = Checkpoint::verify(&LocalDisk, path, &any_server())?;
    Ok(CheckpointReport {
        step: checkpoint.step,
        bytes: checkpoint.bytes,
        tables: checkpoint.tables(),
        bases: checkpoint.bases.numbers().collect(),
        log_len: checkpoint.sequencer.log_len(),
    })
}
