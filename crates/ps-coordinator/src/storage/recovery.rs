//! Rebuilds a server from its storage folder: loads the newest intact checkpoint, and replays the journal after it.

use std::sync::Arc;

use ps_core::advanced::{Backend, Config, Sequencer, ShardWork, StateSnapshot};
use ps_core::{Error, FileFault, OneThread, Result, Step};

use super::checkpoint::Checkpoint;
use super::disk::{DAMAGED, PARTIAL};
use super::journal::read_records;
use super::spill::SpillFolder;
use super::{Chain, Folder, Journal, Storage, journal};
use crate::flow::{ReplyHandle, backend_error, warn};

/// What a server found in its folder when it started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// The number of the checkpoint that the server loaded, if any.
    pub checkpoint: Option<u64>,
    /// The global step of that checkpoint.
    pub checkpoint_step: Step,
    /// How many journal records were replayed after the checkpoint.
    pub replayed: u64,
    /// The size of a torn write that was dropped from the journal's end. Nothing in it had been acknowledged.
    pub torn_bytes: u64,
    /// A warning for each checkpoint that could not be used, with the reason. The warnings have also been logged.
    pub warnings: Vec<String>,
}

/// The number and the error of each damaged checkpoint.
type Faults = Vec<(u64, Error)>;

/// A locked and recovered storage folder, ready for the server's threads.
pub(crate) struct Opened {
    pub(crate) folder: Arc<Folder>,
    pub(crate) journal: Option<Journal>,
    pub(crate) recovery: Recovery,
    /// Until the log has more records than this, a checkpoint would add nothing to the folder.
    pub(crate) saved_records: u64,
    /// The chain of the checkpoint that was loaded.
    pub(crate) chain: Chain,
}

/// A locked storage folder. A replica recovers from it again after each copy.
#[derive(Debug)]
pub(crate) struct Store {
    pub(crate) folder: Arc<Folder>,
    spill: Arc<SpillFolder>,
}

impl Opened {
    /// Notes that the server has resumed, with `log_len` records. Those of its start alone need no checkpoint.
    pub(crate) fn resumed(&mut self, log_len: u64) {
        self.saved_records = if self.recovery.replayed == 0 { log_len } else { 0 };
    }
}

impl Store {
    pub(crate) fn open(storage: Storage) -> Result<Self> {
        let folder = Arc::new(Folder::lock(storage)?);
        Ok(Self { spill: SpillFolder::new(&folder), folder })
    }

    /// Loads the folder's state into `backends`. The sequencer has yet to resume, or to follow another server.
    pub(crate) fn recover(
        &self,
        config: &Config,
        backends: &mut [Box<dyn Backend>],
    ) -> Result<(Sequencer<ReplyHandle>, Opened)> {
        recover(self.folder.clone(), self.spill.clone(), config, backends)
    }
}

fn recover(
    folder: Arc<Folder>,
    spill: Arc<SpillFolder>,
    config: &Config,
    backends: &mut [Box<dyn Backend>],
) -> Result<(Sequencer<ReplyHandle>, Opened)> {
    let (mut recovery, mut faults, mut chain) = (Recovery::default(), Vec::new(), Chain::default());
    let mut sequencer = match newest_whole(&folder, config, &mut faults)? {
        Some((number, checkpoint)) => {
            (recovery.checkpoint, recovery.checkpoint_step) = (Some(number), checkpoint.step);
            chain = checkpoint.chain(number);
            checkpoint.sequencer.memory().spill_to(spill);
            checkpoint.load(folder.disk(), backends)?
        }
        None if faults.is_empty()
            || journal::segments(folder.disk(), folder.path())?.first() == Some(&0) =>
        {
            Sequencer::restore(*config, StateSnapshot::default())
                .inspect(|new| new.memory().spill_to(spill))?
        }
        None => {
            return Err(unrecoverable(&folder, &faults, "there is nothing older to recover from"));
        }
    };

    let first = sequencer.log_len();
    let end = read_records(folder.disk(), folder.path(), first, |record, values| {
        run_now(sequencer.apply_record(record, values)?, backends)
    });
    let end = end.map_err(|error| {
        if faults.is_empty() { error } else { unrecoverable(&folder, &faults, error) }
    })?;
    end.settle(folder.disk())?;
    (recovery.replayed, recovery.torn_bytes) = (end.log_len - first, end.torn_bytes);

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
    // History forks here. A damaged checkpoint that was repaired later would belong to the abandoned branch, so no
    // later recovery may load it.
    folder.retire(&faults.iter().map(|(number, _)| *number).collect::<Vec<_>>(), DAMAGED)?;

    let journal =
        folder.storage.settings.journal.then(|| Journal::open(folder.clone(), &end)).transpose()?;
    Ok((sequencer, Opened { folder, journal, recovery, saved_records: first, chain }))
}

/// Finds the newest intact checkpoint, and adds the damaged newer ones to `faults`. An error that may be transient,
/// such as a denied read, fails the recovery instead of rolling back to an older checkpoint.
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

fn unrecoverable(folder: &Folder, faults: &Faults, end: impl std::fmt::Display) -> Error {
    let faults: Vec<_> = faults.iter().map(|(_, fault)| fault.to_string()).collect();
    FileFault::Damaged
        .at(folder.path(), format_args!("cannot recover: {}; and {end}", faults.join("; ")))
}

/// Runs `work` on this thread, for recovery and resharding, when there are no shard threads.
pub(super) fn run_now(
    mut work: ShardWork<ReplyHandle>,
    backends: &mut [Box<dyn Backend>],
) -> Result<()> {
    work.merge(&OneThread);
    work.run_on(backends.iter_mut().map(AsMut::as_mut)).map_err(backend_error)?;
    work.finish().for_each(drop);
    Ok(())
}
