//! Rebuilds a server from its folder: the newest checkpoint that is whole, and the journal after it.

use std::sync::Arc;
use std::time::Duration;

use ps_core::advanced::{Backend, Config, Sequencer, ShardWork, StateSnapshot};
use ps_core::{Error, FileFault, Result, Step};

use super::checkpoint::Checkpoint;
use super::disk::{DAMAGED, PARTIAL};
use super::journal::read_records;
use super::{Folder, Journal, Storage, journal};
use crate::flow::{ReplyHandle, backend_error, warn};

/// What a server found in its folder when it started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// The number of the checkpoint that it loaded.
    pub checkpoint: Option<u64>,
    /// How many steps that checkpoint held.
    pub checkpoint_step: Step,
    /// How many records of the journal it replayed after that.
    pub replayed: u64,
    /// The bytes of a torn write at the journal's end, which it dropped. Nobody had been told of them.
    pub torn_bytes: u64,
    /// Each checkpoint that it could not use, and why. They have been logged too.
    pub warnings: Vec<String>,
}

/// The checkpoints that are damaged, and how.
type Faults = Vec<(u64, Error)>;

/// What a server's threads need of its storage.
pub(crate) struct Opened {
    pub(crate) folder: Arc<Folder>,
    pub(crate) journal: Option<Journal>,
    pub(crate) recovery: Recovery,
    /// Until there are more decisions than this, a checkpoint would add nothing to the folder.
    pub(crate) saved_decisions: u64,
}

pub(crate) fn recover(
    storage: Storage,
    config: &Config,
    backends: &mut [Box<dyn Backend>],
) -> Result<(Sequencer<ReplyHandle>, Opened)> {
    let (folder, mut recovery) = (Folder::lock(storage)?, Recovery::default());
    let mut faults = Vec::new();
    let mut sequencer = match newest_whole(&folder, config, &mut faults)? {
        Some((number, checkpoint)) => {
            (recovery.checkpoint, recovery.checkpoint_step) = (Some(number), checkpoint.step);
            checkpoint.load(backends)?
        }
        None if faults.is_empty()
            || journal::segments(folder.disk(), folder.path())?.first() == Some(&0) =>
        {
            Sequencer::restore(*config, StateSnapshot::default())?
        }
        None => return Err(hopeless(&folder, &faults, "there is nothing older to recover from")),
    };

    let first = sequencer.decisions();
    let end = read_records(folder.disk(), folder.path(), first, |record, values| {
        run_now(sequencer.apply_record(record, values)?, backends)
    });
    let end =
        end.map_err(
            |error| if faults.is_empty() { error } else { hopeless(&folder, &faults, error) },
        )?;
    end.settle(folder.disk())?;
    (recovery.replayed, recovery.torn_bytes) = (end.decisions - first, end.torn_bytes);

    let instead = recovery.checkpoint.map_or("the start".into(), |number| {
        format!("the OLDER checkpoint {number}, of step {},", recovery.checkpoint_step)
    });
    let journal = match recovery.replayed {
        0 => "so all that came later is LOST".into(),
        records => format!("and {records} records of the journal"),
    };
    recovery.warnings = faults
        .iter()
        .map(|(_, fault)| format!("{fault}; recovered from {instead} {journal}"))
        .collect();
    for number in folder.checkpoints(PARTIAL)? {
        let path = folder.checkpoint(number, PARTIAL);
        recovery.warnings.push(format!(
            "{}: this checkpoint was never finished, and is not used",
            path.display()
        ));
    }
    recovery.warnings.iter().for_each(warn);
    // History forks here. Were one of these mended later, it would belong to the other branch.
    folder.retire(&faults.iter().map(|(number, _)| *number).collect::<Vec<_>>(), DAMAGED)?;

    let folder = Arc::new(folder);
    let journal =
        folder.storage.settings.journal.then(|| Journal::open(folder.clone(), &end)).transpose()?;
    sequencer.resume(Duration::ZERO);
    let saved_decisions = if recovery.replayed == 0 { sequencer.decisions() } else { 0 };
    Ok((sequencer, Opened { folder, journal, recovery, saved_decisions }))
}

/// Adds what is wrong with the newer ones to `faults`. An error that may pass, such as a refused read,
/// is no reason to go back in time.
fn newest_whole(
    folder: &Folder,
    config: &Config,
    faults: &mut Faults,
) -> Result<Option<(u64, Checkpoint)>> {
    for number in folder.checkpoints("")?.into_iter().rev() {
        match Checkpoint::verify(folder.disk(), &folder.checkpoint(number, ""), config) {
            Err(error @ Error::File { fault: FileFault::Damaged, .. }) => {
                faults.push((number, error))
            }
            outcome => return Ok(Some((number, outcome?))),
        }
    }
    Ok(None)
}

fn hopeless(folder: &Folder, faults: &Faults, end: impl std::fmt::Display) -> Error {
    let faults: Vec<_> = faults.iter().map(|(_, fault)| fault.to_string()).collect();
    FileFault::Damaged
        .at(folder.path(), format_args!("cannot recover: {}; and {end}", faults.join("; ")))
}

/// Runs work on this thread, for a server whose own threads are not running.
pub(super) fn run_now(
    work: ShardWork<ReplyHandle>,
    backends: &mut [Box<dyn Backend>],
) -> Result<()> {
    work.shards()
        .iter()
        .try_for_each(|shard| work.run(shard, &mut *backends[shard]))
        .map_err(backend_error)?;
    work.finish().for_each(drop);
    Ok(())
}
