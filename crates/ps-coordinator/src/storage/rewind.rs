//! Takes the folders of a group of servers back to the latest moment of which each has a checkpoint.

use std::path::Path;

use ps_core::advanced::{GroupKey, StateSnapshot};
use ps_core::{Checkpointed, Error, FileFault, Place, Result};

use super::checkpoint::{Checkpoint, Manifest};
use super::reshard::any_server;
use super::{Folder, Storage};
use crate::flow::random_key;

/// Takes a stopped group back to its latest common checkpoint, after one of its servers has lost changes. `folders` has the
/// storage folder of each server, in server order. Returns the checkpoint from which each server will start.
///
/// Nothing is deleted: the later checkpoints and the journals get names that end in `.undone`. If this is interrupted, run
/// it again.
pub fn rewind(folders: &[impl AsRef<Path>]) -> Result<Vec<Checkpointed>> {
    let folders: Vec<_> = folders.iter().map(|path| lock(path.as_ref())).collect::<Result<_>>()?;
    let stored: Vec<_> = folders.iter().map(newest_first).collect::<Result<_>>()?;
    let (first, followers) =
        stored.split_first().ok_or_else(|| Error::invalid("the list of servers is empty"))?;
    for (number, state) in first {
        let level = |own: &Vec<(u64, StateSnapshot)>| {
            own.iter().find(|(_, own)| own.is_level_with(state)).cloned()
        };
        let moment =
            [Some((*number, state.clone()))].into_iter().chain(followers.iter().map(level));
        let Some((numbers, states)) = moment.collect::<Option<(Vec<_>, Vec<_>)>>() else {
            continue;
        };
        // This fails unless the folders are those of one whole group, in its order.
        StateSnapshot::regroup(&states, Place::default())?;
        let verify = |(folder, &number): (&Folder, _)| {
            let checkpoint =
                Checkpoint::verify(folder.disk(), &folder.checkpoint(number, ""), &any_server())?;
            Ok(Checkpointed::new(number, state.step, checkpoint.bytes))
        };
        match folders.iter().zip(&numbers).map(verify).collect() {
            Err(Error::File { fault: FileFault::Damaged, .. }) => {}
            verified => {
                let checkpoints = verified?;
                let key = random_key()?;
                folders
                    .iter()
                    .zip(numbers)
                    .try_for_each(|(folder, number)| undo_after(folder, number, key))?;
                return Ok(checkpoints);
            }
        }
    }
    let problem = match folders.iter().zip(&stored).find(|(_, stored)| stored.is_empty()) {
        Some((empty, _)) => format!("{} has no checkpoint", empty.path().display()),
        None => "these folders have no checkpoints of one moment, or are not those of one group in its order".into(),
    };
    Err(Error::invalid(format!(
        "{problem}; without a backup of the server that has lost its state, start the whole group on new folders"
    )))
}

fn lock(path: &Path) -> Result<Folder> {
    if !path.is_dir() {
        return Err(FileFault::Io.at(path, "it is not a server's folder"));
    }
    Folder::lock(Storage::new(path))
}

/// The number and the state of each checkpoint whose manifest can be read.
fn newest_first(folder: &Folder) -> Result<Vec<(u64, StateSnapshot)>> {
    let read = |number| {
        Some((number, Manifest::read(folder.disk(), &folder.checkpoint(number, "")).ok()?.state))
    };
    Ok(folder.checkpoints("")?.into_iter().rev().filter_map(read).collect())
}

/// With its new `key`, the group refuses the undone entries of its log, which a client may still be carrying. With its new
/// term, each server's replicas take a copy of the older state.
fn undo_after(folder: &Folder, number: u64, key: GroupKey) -> Result<()> {
    folder.undo_after(number)?;
    let disk = folder.disk();
    let checkpoint = folder.checkpoint(number, "");
    let mut manifest = Manifest::read(disk, &checkpoint)?;
    manifest.state.set_group_key(key);
    manifest.state.begin_forced_term();
    manifest.replace(disk, &checkpoint)
}
