//! Describes and verifies what a server has stored, without changing or locking it.

use std::path::{Path, PathBuf};

use ps_core::engine::Config;
use ps_core::{Epoch, Limits, Result, Step, TableStats};

use super::checkpoint::{Checkpoint, MANIFEST};
use super::disk::{at, numbered};
use super::folder::{CHECKPOINT, checkpoint_path};
use super::{Disk, LocalDisk, journal};

/// What [`inspect`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FolderReport {
    /// Each checkpoint, oldest first, or what is wrong with it.
    pub checkpoints: Vec<(PathBuf, Result<CheckpointReport>)>,
    /// If there is a journal, how many records follow the newest whole checkpoint, or what is wrong.
    pub journal: Option<Result<u64>>,
}

/// A checkpoint whose checksums all match.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CheckpointReport {
    /// How many steps it holds.
    pub step: Step,
    /// The size of its tensors' files.
    pub bytes: u64,
    /// Its tables.
    pub tables: Vec<TableStats>,
    decisions: u64,
}

/// Reads all of a storage folder, or of one checkpoint in it. It gives `None` if `path` is neither.
pub fn inspect(path: impl AsRef<Path>) -> Result<Option<FolderReport>> {
    let path = path.as_ref();
    let names = LocalDisk.list(path).map_err(at(path))?;
    if names.iter().any(|name| name == MANIFEST || name == "part-0.safetensors") {
        return Ok(Some(FolderReport {
            checkpoints: vec![(path.into(), describe(path))],
            journal: None,
        }));
    }
    let paths = numbered(&names, CHECKPOINT, "")
        .into_iter()
        .map(|number| checkpoint_path(path, number, ""));
    let checkpoints: Vec<_> = paths.map(|path| (path.clone(), describe(&path))).collect();
    let newest = checkpoints.iter().rev().find_map(|(_, report)| report.as_ref().ok());
    let first = newest.map_or(0, |report| report.decisions);
    let journal = names.iter().any(|name| name == journal::FOLDER).then(|| {
        journal::read(&LocalDisk, path, first, |_, _| Ok(())).map(|end| end.decisions - first)
    });
    Ok((journal.is_some() || !checkpoints.is_empty())
        .then_some(FolderReport { checkpoints, journal }))
}

fn describe(path: &Path) -> Result<CheckpointReport> {
    let mut config = Config::new(Epoch::default(), 1);
    config.limits = Limits::default().workers(Limits::MAX_COUNT).tables(Limits::MAX_COUNT);
    let checkpoint = Checkpoint::verify(&LocalDisk, path, &config)?;
    let mut tables = checkpoint.sequencer.table_stats();
    tables.iter_mut().zip(checkpoint.rows()).for_each(|(table, rows)| table.rows = rows);
    Ok(CheckpointReport {
        step: checkpoint.step,
        bytes: checkpoint.bytes,
        tables,
        decisions: checkpoint.sequencer.decisions(),
    })
}
