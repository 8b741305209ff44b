//! Admitted work: what the shards do for one moment in history, and who is answered afterwards.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Backend, BackendError, EditOp, Replacement, RobustMerge, TableMutation};
use crate::base::{Epoch, Error, Result, Step, Version};
use crate::format::{ControlEvent, LogRecord, SnapshotRequest, StateSnapshot, write_values};
use crate::hardware::Threads;
use crate::memory::Reservation;
use crate::protocol::{Loan, ParameterServerStats, Pulled, Pushed, Response};
use crate::table::{ShardSet, Table};
use crate::validate::{ValidatedRead, ValidatedScan};

/// Work for some shards. Each runs it with [`run`](Self::run), and then [`finish`](Self::finish)
/// gives the answers.
#[derive(Debug)]
pub struct ShardWork<W> {
    changes: Vec<TableMutation>,
    /// For a view, which changes no table and is not journalled.
    freezes: Vec<Replacement>,
    /// They see all of `changes`.
    reads: Vec<ValidatedRead>,
    survey: Option<Survey>,
    pub(crate) robust_merge: Option<RobustMerge>,
    /// Set if it goes into the journal.
    pub(crate) minutes: Option<LogMeta>,
    pub(crate) position: Option<u64>,
    capture: Option<Box<Capture>>,
    shards: ShardSet,
    /// Covers the rows that `changes` may add, until the shards have counted those that they did.
    pub(crate) reservations: Vec<Reservation>,
    /// Never locked: the mutex only lets shards share an order whose waiters are not `Sync`.
    answers: Mutex<Vec<(W, Answer)>>,
}

/// What an order's decision has besides the changes.
#[derive(Debug)]
pub(crate) struct LogMeta {
    pub(crate) number: u64,
    pub(crate) epoch: Epoch,
    pub(crate) notes: Vec<ControlEvent>,
}

/// A [`SnapshotRequest`] on its way through the shards.
#[derive(Debug)]
struct Capture {
    image: Mutex<StateSnapshot>,
    /// The live ones, and then those of each snapshot, as in the image.
    tables: Vec<Arc<Table>>,
    /// Each shard takes out one of its sinks.
    cut: Mutex<SnapshotRequest>,
}

impl Capture {
    fn run(&self, shard: usize, backend: &mut dyn Backend) -> Result<(), BackendError> {
        let mut sink = self.cut.lock().sinks.pop().expect("a sink for each shard");
        sink.expect(self.tables.len());
        let mut own = self.tables.iter().filter(|table| table.shards().contains(shard));
        own.try_for_each(|table| table.save(shard, backend, &mut *sink))?;
        let StateSnapshot { tables, snapshots, .. } = &mut *self.image.lock();
        let frozen = snapshots.iter_mut().flat_map(|snapshot| &mut snapshot.tables);
        for (image, table) in tables.iter_mut().chain(frozen).zip(&self.tables) {
            image.diverged += table.diverged_weights(shard);
        }
        Ok(())
    }

    fn finish(self) {
        (self.cut.into_inner().done)(self.image.into_inner());
    }
}

/// A look at the tables that is all that its order does.
#[derive(Debug)]
enum Survey {
    /// One page of this version.
    Page(ValidatedScan, Version),
    /// Statistics that still lack the divergence of these tables.
    Stats(Box<ParameterServerStats>, Vec<Arc<Table>>),
}

impl Survey {
    fn into_response(self) -> Response {
        match self {
            Self::Page(scan, version) => Response::Page(scan.into_page(version)),
            Self::Stats(mut stats, tables) => {
                for (stats, table) in stats.tables.iter_mut().zip(tables) {
                    stats.diverged = table.diverged();
                }
                Response::Stats(stats)
            }
        }
    }
}

#[derive(Debug)]
enum Answer {
    /// It still lacks the weights of the order's next so many fetches.
    Result(Result<Response>, usize),
    Survey,
}

impl<W> ShardWork<W> {
    pub(crate) fn new(changes: Vec<TableMutation>) -> Self {
        Self {
            shards: changes.iter().map(TableMutation::shards).collect(),
            changes,
            ..Self::after(ShardSet::default())
        }
    }

    /// An order that does nothing, and finishes after all that `shards` have been given so far.
    pub(crate) fn after(shards: ShardSet) -> Self {
        Self {
            changes: Vec::new(),
            freezes: Vec::new(),
            reads: Vec::new(),
            survey: None,
            robust_merge: None,
            minutes: None,
            position: None,
            capture: None,
            shards,
            reservations: Vec::new(),
            answers: Mutex::default(),
        }
    }

    pub(crate) fn freeze(freezes: Vec<Replacement>) -> Self {
        let shards = freezes.iter().map(Replacement::shards).collect();
        Self { freezes, ..Self::after(shards) }
    }

    pub(crate) fn list(waiter: W, shard: usize, scan: ValidatedScan, version: Version) -> Self {
        Self::survey(waiter, [shard].into_iter().collect(), Survey::Page(scan, version))
    }

    pub(crate) fn report(
        waiter: W,
        stats: Box<ParameterServerStats>,
        tables: Vec<Arc<Table>>,
    ) -> Self {
        Self::survey(waiter, (0..stats.shards).collect(), Survey::Stats(stats, tables))
    }

    pub(crate) fn cut(cut: SnapshotRequest, image: StateSnapshot, tables: Vec<Arc<Table>>) -> Self {
        let shards = (0..cut.sinks.len()).collect();
        Self {
            capture: Some(Box::new(Capture { image: image.into(), tables, cut: cut.into() })),
            ..Self::after(shards)
        }
    }

    fn survey(waiter: W, shards: ShardSet, survey: Survey) -> Self {
        Self {
            survey: Some(survey),
            answers: vec![(waiter, Answer::Survey)].into(),
            ..Self::after(shards)
        }
    }

    /// Has `waiter` answered with `result`, into which the weights of `reads` are put.
    pub(crate) fn answer(
        &mut self,
        waiter: W,
        result: Result<Response>,
        reads: Vec<ValidatedRead>,
    ) {
        self.shards = reads.iter().map(|read| read.shards).chain([self.shards]).collect();
        self.answers.get_mut().push((waiter, Answer::Result(result, reads.len())));
        self.reads.extend(reads);
    }

    /// The shards that must run it. There may be none.
    pub fn shards(&self) -> ShardSet {
        self.shards
    }

    pub(crate) fn changes_a_table(&self) -> bool {
        !self.changes.is_empty()
    }

    /// If it changes a table, the [number](crate::format::Position::decisions) of that change.
    pub fn position(&self) -> Option<u64> {
        self.position
    }

    /// Whether it takes a [`SnapshotRequest`].
    pub fn is_snapshot(&self) -> bool {
        self.capture.is_some()
    }

    /// On a [journaled](crate::sequencer::Config::is_journaled) server, its decision and that one's number, if it
    /// changes anything. They and the [values](Self::write_values) must be durable before it or any later
    /// order is finished. Call it after [`merge`](Self::merge).
    pub fn decision(&self) -> Option<(u64, LogRecord)> {
        let LogMeta { number, epoch, notes } = self.minutes.as_ref()?;
        Some((
            *number,
            LogRecord {
                epoch: *epoch,
                changes: self.changes.iter().map(Into::into).collect(),
                notes: notes.clone(),
            },
        ))
    }

    /// Gives `out` the values of its decision, in pieces.
    pub fn write_values(&self, out: &mut dyn FnMut(&[u8])) {
        self.changes.iter().for_each(|change| write_values(change, out));
    }

    /// Does what needs the values of all shards at once. A server that runs rounds must call this
    /// first, and since it takes as long as a merge, not on the sequencer's thread.
    pub fn merge(&mut self, threads: &dyn Threads) {
        let Some(merge) = self.robust_merge.take() else { return };
        let steps = self.changes.iter_mut().filter_map(|change| {
            if let TableMutation::Step(step) = change { Some(step) } else { None }
        });
        merge.apply(steps.collect(), threads);
    }

    /// Does the part of `shard`.
    pub fn run(&self, shard: usize, backend: &mut dyn Backend) -> Result<(), BackendError> {
        assert!(self.robust_merge.is_none(), "an order is merged before it is run");
        if let Some(capture) = &self.capture {
            return capture.run(shard, backend);
        }
        self.freezes.iter().try_for_each(|freeze| freeze.run(shard, backend))?;
        let mut live: Vec<&ValidatedRead> = self.reads.iter().filter(|read| !read.kept).collect();
        live.sort_by_key(|read| read.table.id);

        for change in self.changes.iter().filter(|change| change.shards().contains(shard)) {
            match change {
                TableMutation::Create { table, initial } => {
                    backend.create(table, initial.as_ref())?
                }
                TableMutation::Step(step) => {
                    let start = live.partition_point(|read| read.table.id < step.table.id);
                    let end = live.partition_point(|read| read.table.id <= step.table.id);
                    backend.step(step, &live[start..end])?;
                }
                TableMutation::Edit(edit) => {
                    backend.edit(edit)?;
                    if !matches!(edit.operation, EditOp::SetState { .. }) {
                        edit.table.reset_divergence(shard);
                    }
                }
                TableMutation::Keep(table) => backend.keep(table)?,
                TableMutation::Manage(_, replacements) => replacements
                    .iter()
                    .try_for_each(|replacement| replacement.run(shard, backend))?,
            }
        }
        match &self.survey {
            Some(Survey::Page(scan, _)) if scan.view.is_some() => {
                scan.fill_from_view(shard);
                Ok(())
            }
            Some(Survey::Page(scan, _)) => backend.list(scan),
            Some(Survey::Stats(..)) => backend.count_divergence(),
            None => {
                let own = self.reads.iter().filter(|read| read.shards.contains(shard));
                backend.finish(&own.collect::<Vec<_>>())
            }
        }
    }

    /// The answers, once every shard has run it. The callers' gradients are released first.
    pub fn finish(self) -> impl Iterator<Item = (W, Result<Response>)> {
        drop((self.changes, self.reservations));
        if let Some(capture) = self.capture {
            capture.finish();
        }
        let (mut weights, mut survey) =
            (self.reads.into_iter().map(ValidatedRead::into_weights), self.survey);
        self.answers.into_inner().into_iter().map(move |(waiter, answer)| match answer {
            Answer::Result(mut result, reads) => {
                if let Ok(
                    Response::Pulled(Pulled { weights: place, .. })
                    | Response::Pushed(Pushed { weights: place, .. })
                    | Response::Lent(Loan { records: place, .. }),
                )
                | Err(Error::LateUpdate { weights: place, .. }) = &mut result
                {
                    place.extend(weights.by_ref().take(reads));
                }
                (waiter, result)
            }
            Answer::Survey => (waiter, Ok(survey.take().expect("one survey").into_response())),
        })
    }

    /// Gives up on it after a shard has failed, and returns those who were waiting.
    pub fn abandon(self) -> impl Iterator<Item = W> {
        self.answers.into_inner().into_iter().map(|(waiter, _)| waiter)
    }
}

/// The answer to a pull for `step`, before its weights are read.
pub(crate) fn pulled(step: Step) -> Response {
    Response::Pulled(Pulled { step, weights: Vec::new() })
}
