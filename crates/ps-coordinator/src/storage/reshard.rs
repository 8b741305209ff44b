//! Redistributes the stored state of a group of servers over a group of another size.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ps_core::advanced::{
    Action, Backend, Config, CpuBackend, RecordBatch, Sequencer, StateSnapshot, Table, TableCopy,
};
use ps_core::{Checkpointed, Epoch, Error, FileFault, Limits, Place, Result, SimdLevel};

use super::checkpoint::{Checkpoint, Manifest, create_tables, load_batch};
use super::disk::{LocalDisk, MANIFEST};
use super::journal::read_records;
use super::recovery::run_now;
use super::spill::SpillFolder;
use super::{Chain, CheckpointPlan, Folder, Storage, Store, journal};
use crate::flow::{ReplyHandle, default_memory_limit, random, warn};

/// Spreads the tables of the servers `from`, with their optimizer state and their job, over new folders for the servers
/// `to`. Both lists are in server order, and either may name a single server.
///
/// Each path in `from` is a checkpoint, or the storage folder of a server that is not running. A folder whose journal
/// goes beyond its newest checkpoint, or that has yet to apply some of the first server's log, first gets a new checkpoint. Resharding builds one server's state
/// at a time, and keeps the rows that exceed the default memory limit on disk meanwhile. The counts of keys that are not
/// admitted yet carry over only from a single server.
pub fn reshard(from: &[impl AsRef<Path>], to: &[impl AsRef<Path>]) -> Result<Vec<Checkpointed>> {
    let (mut paths, mut states) = (Vec::new(), Vec::new());
    for path in from {
        let (path, state) = checkpoint_of(path.as_ref(), states.first())?;
        paths.push(path);
        states.push(state);
    }
    let first =
        Place { index: 0, count: to.len(), group: if to.len() == 1 { 0 } else { random()? } };
    StateSnapshot::regroup(&states, first)?;
    if !states[1..].iter().all(|state| state.is_level_with(&states[0])) {
        let steps: Vec<_> = states.iter().map(|state| state.step.0).collect();
        warn(format_args!(
            "the servers are at the steps {steps:?}, so some pushes are only in part of the model"
        ));
    }
    let to: Vec<&Path> = to.iter().map(AsRef::as_ref).collect();
    if let Some(index) = (0..to.len()).find(|&index| to[..index].contains(&to[index])) {
        let problem = "it is named twice; each new server needs a folder of its own";
        return Err(FileFault::Io.at(to[index], problem));
    }
    let verify = |path: &PathBuf| Checkpoint::verify(&LocalDisk, path, &any_server());
    let sources: Vec<_> = paths.iter().map(verify).collect::<Result<_>>()?;
    let folders: Vec<_> = to.into_iter().map(empty_folder).collect::<Result<_>>()?;
    let write =
        |(place, folder)| write(&sources, StateSnapshot::regroup(&states, place)?, place, folder);
    first.all().zip(&folders).map(write).collect()
}

/// A configuration whose limits are high enough to open any server's stored state.
pub(super) fn any_server() -> Config {
    let mut config = Config::new(Epoch::default(), 1);
    config.limits = Limits::default().workers(Limits::MAX_COUNT).tables(Limits::MAX_COUNT);
    config
}

/// The checkpoint that `path` stands for, and its state. `first` is the state of the first server, if this is another.
fn checkpoint_of(path: &Path, first: Option<&StateSnapshot>) -> Result<(PathBuf, StateSnapshot)> {
    let with_state =
        |path: PathBuf| Manifest::read(&LocalDisk, &path).map(|manifest| (path, manifest.state));
    if path.join(MANIFEST).exists() {
        return with_state(path.into());
    }
    let nothing =
        || FileFault::Io.at(path, "it is neither a checkpoint nor a server's folder that has one");
    if !path.join(crate::storage::disk::LOCK).exists() {
        return Err(nothing());
    }
    let newest = || {
        let folder = Folder::lock(Storage::new(path))?;
        Ok::<_, Error>(folder.checkpoints("")?.last().map(|&number| folder.checkpoint(number, "")))
    };
    let saved = newest()?.map(with_state).transpose()?.map(|(_, state)| state).unwrap_or_default();
    let first = first.filter(|first| first.has_group_log());
    let is_behind = first.is_some_and(|first| !saved.is_level_with(first));
    if is_behind
        || read_records(&LocalDisk, path, saved.log_len, |_, _| Ok(()))?.log_len > saved.log_len
    {
        checkpoint_the_journal(path, first)?;
    }
    with_state(newest()?.ok_or_else(nothing)?)
}

/// Recovers the folder of a server, applies what the `first` of its group has decided for it, and writes all of its state as
/// a checkpoint.
fn checkpoint_the_journal(path: &Path, first: Option<&StateSnapshot>) -> Result<Checkpointed> {
    let (mut config, mut backends) = new_run()?;
    config.is_logged = true;
    let (mut sequencer, opened) =
        Store::open(Storage::new(path))?.recover(&config, &mut backends)?;
    sequencer.resume(Duration::ZERO);
    let mut journal = opened.journal.expect("storage has a journal by default");
    first.map_or(Ok(()), |first| sequencer.catch_up_with(first))?;
    // This run's start is a record too. Without it, an older checkpoint could not be recovered past this point.
    while let Some(Action::Run(work)) = sequencer.poll_action() {
        journal.append(&work)?;
        run_now(*work, &mut backends)?;
    }
    journal.sync()?;
    write_checkpoint(sequencer, &mut backends, &opened.folder)
}

fn empty_folder(path: &Path) -> Result<Folder> {
    let folder = Folder::lock(Storage::new(path))?;
    if !(folder.checkpoints("")?.is_empty() && journal::segments(&LocalDisk, path)?.is_empty()) {
        return Err(FileFault::Io.at(path, "it already holds a server's state; name a new folder"));
    }
    Ok(folder)
}

fn write(
    sources: &[Checkpoint],
    state: StateSnapshot,
    place: Place,
    folder: &Folder,
) -> Result<Checkpointed> {
    let (config, mut backends) = new_run()?;
    let mut sequencer = Sequencer::restore(config, state)?;
    sequencer.memory().spill_to(SpillFolder::new(folder));
    create_tables(&sequencer, &mut backends)?;
    let label =
        |table: &Table| (table.snapshot().map(|(_, name)| name.to_owned()), table.name().clone());
    let tables: HashMap<_, _> =
        sequencer.tables().map(|(table, _)| (label(table), table.clone())).collect();
    for source in sources {
        source.read(&LocalDisk, &mut |from, batch| {
            tables
                .get(&label(from))
                .filter(|_| batch.copy != TableCopy::Counts || sources.len() == 1)
                .map_or(Ok(()), |to| load_own(from, to, place, batch, &mut backends))
        })?;
    }
    sequencer.resume(Duration::ZERO);
    write_checkpoint(sequencer, &mut backends, folder)
}

/// The configuration and the single backend of a temporary server that runs on this thread.
fn new_run() -> Result<(Config, [Box<dyn Backend>; 1])> {
    let mut config = any_server();
    (config.epoch, config.spill_limit) = (Epoch(random()?), Some(default_memory_limit()));
    Ok((config, [Box::new(CpuBackend::new(0, SimdLevel::best(), random()?))]))
}

fn write_checkpoint(
    mut sequencer: Sequencer<ReplyHandle>,
    backends: &mut [Box<dyn Backend>],
    folder: &Folder,
) -> Result<Checkpointed> {
    let written = CheckpointPlan::of(&sequencer).write(folder, &mut Chain::default(), |request| {
        sequencer.handle_snapshot(request);
        while let Some(Action::Run(work)) = sequencer.poll_action() {
            run_now(*work, backends).expect("saving only lends the backend's blocks");
        }
    });
    Ok(written?.0)
}

/// Loads the records of `batch`, from the table `from`, that the server at `place` owns. `to` is that server's part of
/// the same table.
fn load_own(
    from: &Table,
    to: &Table,
    place: Place,
    batch: RecordBatch<'_>,
    backends: &mut [Box<dyn Backend>],
) -> Result<()> {
    let (first_tile, own_tiles, size) =
        (from.own_tiles().start, to.own_tiles(), from.record_bytes(batch.copy));
    let own_key = |key: u64| {
        if to.is_rows() {
            return (batch.copy == TableCopy::Counts || place.holder(key) == place.index)
                .then_some(key);
        }
        key.checked_add(first_tile)
            .filter(|tile| own_tiles.contains(tile))
            .map(|tile| tile - own_tiles.start)
    };
    // A buffer of `u64` keeps the records aligned for any dtype.
    let mut words = vec![0_u64; batch.records.len().div_ceil(8)];
    let (mut keys, mut written, mut scores, mut diverged) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let records: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    for (entry, (&key, record)) in batch.keys.iter().zip(batch.records.chunks(size)).enumerate() {
        if let Some(key) = own_key(key) {
            records[keys.len() * size..][..size].copy_from_slice(record);
            keys.push(key);
            written.extend(batch.written.get(entry));
            scores.extend(batch.scores.get(entry));
            diverged.extend(batch.diverged.get(entry));
        }
    }
    let records = &records[..keys.len() * size];
    let own = RecordBatch {
        keys: &keys,
        written: &written,
        scores: &scores,
        diverged: &diverged,
        records,
        ..batch
    };
    load_batch(to, own, backends)
}
