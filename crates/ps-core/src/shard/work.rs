//! Defines committed work: what the shards do at one point in the server's history, and which calls are answered
//! afterwards.
//!
//! Every shard runs its work in the sequencer's order, and the reads of a `ShardWork` run right after its mutations.
//! This keeps the promise that a pull is one consistent version, although no lock guards the weights.

use std::sync::Arc;

use parking_lot::Mutex;

use super::log_values::write_values;
use super::snapshot::PendingSnapshot;
use super::{
    Backend, BackendError, Conversion, Measurement, Replacement, RobustMerge, SnapshotRequest,
    StagedParts, StagedWrite, TableMutation,
};
use crate::base::{Epoch, Result, Version};
use crate::format::{ControlEvent, EncodedRecord, LogRecord, StateSnapshot};
use crate::hardware::Threads;
use crate::memory::Reservation;
use crate::protocol::{LogEnd, ParameterServerStats, Response};
use crate::replication::Exposure;
use crate::table::{ShardSet, Table};
use crate::validate::{ValidatedRead, ValidatedScan};

/// Work for some shards. Each of them calls [`run`](Self::run), and then [`finish`](Self::finish) gives the answers.
#[derive(Debug)]
pub struct ShardWork<W> {
    kind: WorkKind,
    shards: ShardSet,
    /// These reads see all of the work's mutations.
    reads: Vec<ValidatedRead>,
    /// Each waiter, with its answer and the indices of the `reads` whose weights belong in that answer. The answer to a scan
    /// or to statistics comes from `kind`. The mutex is never locked: it lets shards share waiters that are not `Sync`.
    answers: Mutex<Vec<Answer<W>>>,
    /// Set if the work goes into the journal.
    pub(crate) log: Option<LogMeta>,
    /// Set if the mutations follow from an event of the record, which then needs neither them nor their values.
    pub(crate) is_followed: bool,
    /// On a replica, the primary's record that this work applies.
    pub(crate) received: Option<Box<(LogRecord, EncodedRecord)>>,
    pub(crate) exposure: Exposure,
    pub(crate) log_end: Option<LogEnd>,
}

type Answer<W> = (W, Option<Result<Response>>, Vec<usize>);

#[derive(Debug)]
enum WorkKind {
    /// Changes tables. A pull, and an answer that waits for the journal, have no mutations.
    Mutate {
        mutations: Vec<TableMutation>,
        robust_merge: Option<RobustMerge>,
        /// Covers the rows that the mutations may add, until the shards have counted the rows that they did add.
        memory: Vec<Reservation>,
    },
    /// Journals a staged part, and may compute the answer from it. No shard runs this.
    Stage(StagedWrite, Option<Measurement>),
    /// Freezes tables for a view, which changes nothing and is not journalled.
    Freeze(Vec<Replacement>),
    /// Reads one page of this version of a table.
    Scan(ValidatedScan, Version),
    /// Completes statistics with the divergence counts of these tables.
    Stats(Box<ParameterServerStats>, Vec<Arc<Table>>),
    /// Saves everything for a checkpoint.
    Snapshot(Box<PendingSnapshot>),
}

/// What a log record holds besides its table mutations.
#[derive(Debug)]
pub(crate) struct LogMeta {
    pub(crate) epoch: Epoch,
    pub(crate) events: Vec<ControlEvent>,
}

impl<W> ShardWork<W> {
    fn new(kind: WorkKind, shards: ShardSet) -> Self {
        Self {
            kind,
            shards,
            reads: Vec::new(),
            answers: Mutex::default(),
            log: None,
            is_followed: false,
            received: None,
            exposure: Exposure::default(),
            log_end: None,
        }
    }

    pub(crate) fn mutate(mutations: Vec<TableMutation>, memory: Vec<Reservation>) -> Self {
        let shards = mutations.iter().map(TableMutation::shards).collect();
        Self::new(WorkKind::Mutate { mutations, robust_merge: None, memory }, shards)
    }

    /// Sets the robust merge that [`merge`](Self::merge) applies to the terms of each step.
    pub(crate) fn merged_by(mut self, merge: Option<RobustMerge>) -> Self {
        if let WorkKind::Mutate { robust_merge, .. } = &mut self.kind {
            *robust_merge = merge;
        }
        self
    }

    pub(crate) fn robust_merge(&self) -> Option<&RobustMerge> {
        if let WorkKind::Mutate { robust_merge, .. } = &self.kind {
            robust_merge.as_ref()
        } else {
            None
        }
    }

    /// Keeps `reservations` until the mutations have run.
    pub(crate) fn hold(&mut self, reservations: impl IntoIterator<Item = Reservation>) {
        if let WorkKind::Mutate { memory, .. } = &mut self.kind {
            memory.extend(reservations);
        }
    }

    /// A `measurement` replaces the work's one answer. Only a server that runs rounds may have one.
    pub(crate) fn stage(part: StagedWrite, measurement: Option<Measurement>) -> Self {
        Self::new(WorkKind::Stage(part, measurement), ShardSet::default())
    }

    /// Work that changes nothing.
    pub(crate) fn empty() -> Self {
        Self::mutate(Vec::new(), Vec::new())
    }

    /// Work that changes nothing, and finishes only after `shards` have run all their earlier work.
    pub(crate) fn after(shards: ShardSet) -> Self {
        Self { shards, ..Self::empty() }
    }

    pub(crate) fn freeze(freezes: Vec<Replacement>) -> Self {
        let shards = freezes.iter().map(Replacement::shards).collect();
        Self::new(WorkKind::Freeze(freezes), shards)
    }

    pub(crate) fn scan(waiter: W, shard: usize, scan: ValidatedScan, version: Version) -> Self {
        let work = Self::new(WorkKind::Scan(scan, version), [shard].into_iter().collect());
        Self { answers: vec![(waiter, None, Vec::new())].into(), ..work }
    }

    pub(crate) fn stats(
        waiter: W,
        stats: Box<ParameterServerStats>,
        tables: Vec<Arc<Table>>,
    ) -> Self {
        let shards = (0..stats.shards).collect();
        Self {
            answers: vec![(waiter, None, Vec::new())].into(),
            ..Self::new(WorkKind::Stats(stats, tables), shards)
        }
    }

    pub(crate) fn snapshot(
        request: SnapshotRequest,
        state: StateSnapshot,
        staged: StagedParts,
        tables: Vec<Arc<Table>>,
    ) -> Self {
        let shards = (0..request.sinks.len()).collect();
        let snapshot =
            PendingSnapshot { state: state.into(), staged, tables, request: request.into() };
        Self::new(WorkKind::Snapshot(snapshot.into()), shards)
    }

    /// Arranges for `waiter` to be answered with `result`, filled in with the weights of `reads`.
    pub(crate) fn answer(
        &mut self,
        waiter: W,
        result: Result<Response>,
        reads: Vec<ValidatedRead>,
    ) {
        self.shards = reads.iter().map(|read| read.shards).chain([self.shards]).collect();
        let indices = reads.into_iter().map(|read| self.add_read(read)).collect();
        self.answers.get_mut().push((waiter, Some(result), indices));
    }

    /// Returns the index of the read that answers `read`.
    fn add_read(&mut self, mut read: ValidatedRead) -> usize {
        if read.is_shared
            && let Some(earlier) = self.reads.iter().position(|other| other.shares_with(&read))
        {
            return earlier;
        }
        read.allocate();
        self.reads.push(read);
        self.reads.len() - 1
    }

    fn logged_mutations(&self) -> &[TableMutation] {
        if self.is_followed { &[] } else { self.mutations() }
    }

    pub(crate) fn mutations(&self) -> &[TableMutation] {
        if let WorkKind::Mutate { mutations, .. } = &self.kind { mutations } else { &[] }
    }

    /// The shards that must run the work. There may be none.
    pub fn shards(&self) -> ShardSet {
        self.shards
    }

    /// Whether the work changes a table.
    pub fn changes_a_table(&self) -> bool {
        !self.mutations().is_empty()
    }

    /// How many log records had been decided when the work was committed, its own included. Its answers may reveal any
    /// of them, so with a journal they must all be durable before [`finish`](Self::finish). This keeps the promise that
    /// what was acknowledged survives a crash.
    pub fn position(&self) -> u64 {
        self.exposure.log_len
    }

    /// What the work's answers reveal of the log.
    pub fn exposure(&self) -> Exposure {
        self.exposure
    }

    /// The end of the log after this work, if the server [is logged](crate::advanced::Config::is_logged).
    pub fn log_end(&self) -> Option<&LogEnd> {
        self.log_end.as_ref()
    }

    /// Whether the work serves a [`SnapshotRequest`] for a checkpoint.
    pub fn is_checkpoint(&self) -> bool {
        matches!(&self.kind, WorkKind::Snapshot(snapshot) if snapshot.is_checkpoint())
    }

    /// The work's log record and that record's number, if the server is logged and the work changes anything.
    /// Call this after [`merge`](Self::merge).
    pub fn log_record(&self) -> Option<(u64, LogRecord)> {
        if let Some((record, _)) = self.received.as_deref() {
            return Some((self.position() - 1, record.clone()));
        }
        let LogMeta { epoch, events } = self.log.as_ref()?;
        let changes = self.logged_mutations().iter().map(Into::into).collect();
        Some((self.position() - 1, LogRecord { epoch: *epoch, changes, events: events.clone() }))
    }

    /// The work's [log record](Self::log_record) with a copy of its values, for replicas.
    pub fn encoded_record(&self) -> Option<EncodedRecord> {
        if let Some((_, encoded)) = self.received.as_deref() {
            return Some(encoded.clone());
        }
        Some(EncodedRecord::new(&self.log_record()?.1, |out| self.write_values(out)))
    }

    /// Passes `out` the tensor values that follow the log record, in several slices.
    pub fn write_values(&self, out: &mut dyn FnMut(&[u8])) {
        if let Some((_, encoded)) = self.received.as_deref() {
            return out(encoded.values());
        }
        self.logged_mutations().iter().for_each(|mutation| write_values(mutation, out));
        if let WorkKind::Stage(part, _) = &self.kind {
            part.write_values(out);
        }
    }

    /// Runs a round's robust merge, which needs the values of all shards at once. A server that runs rounds must
    /// call this before [`run`](Self::run), and not on the sequencer's thread, since a merge may take long.
    pub fn merge(&mut self, threads: &dyn Threads) {
        if let WorkKind::Mutate { mutations, robust_merge, .. } = &mut self.kind
            && let Some(merge) = robust_merge.take()
        {
            let steps = mutations.iter_mut().filter_map(|mutation| {
                if let TableMutation::Step(step) = mutation { Some(step) } else { None }
            });
            merge.apply(steps.collect(), threads);
        }
        if let WorkKind::Stage(_, measurement) = &mut self.kind
            && let Some(Measurement(measure)) = measurement.take()
        {
            self.answers.get_mut()[0].1 = Some(Ok(measure(threads)));
        }
    }

    /// Passes on the records that an `alter` may move to other shards. Each shard calls this before [`run`](Self::run), and
    /// runs the work only once it [is handed over](Self::is_handed_over).
    pub fn hand_over(&self, shard: usize, backend: &mut dyn Backend) -> Result<(), BackendError> {
        self.conversion().map_or(Ok(()), |conversion| conversion.hand_over(shard, backend))
    }

    /// Whether all shards have called [`hand_over`](Self::hand_over), or the work does not need them to.
    pub fn is_handed_over(&self) -> bool {
        self.conversion().is_none_or(Conversion::is_handed_over)
    }

    fn conversion(&self) -> Option<&Conversion> {
        let [TableMutation::Manage(_, replacements)] = self.mutations() else { return None };
        if let [Replacement::Convert(conversion)] = &replacements[..] {
            Some(&**conversion)
        } else {
            None
        }
    }

    /// Runs all of the work on this thread, given the backend of each shard.
    pub fn run_on<'a>(
        &self,
        backends: impl IntoIterator<Item = &'a mut (dyn Backend + 'static)>,
    ) -> Result<(), BackendError> {
        let mut own: Vec<_> = backends
            .into_iter()
            .enumerate()
            .filter(|(shard, _)| self.shards.contains(*shard))
            .collect();
        own.iter_mut().try_for_each(|(shard, backend)| self.hand_over(*shard, *backend))?;
        own.into_iter().try_for_each(|(shard, backend)| self.run(shard, backend))
    }

    /// Runs `shard`'s part of the work.
    pub fn run(&self, shard: usize, backend: &mut dyn Backend) -> Result<(), BackendError> {
        match &self.kind {
            WorkKind::Mutate { mutations, robust_merge, .. } => {
                assert!(robust_merge.is_none(), "work is merged before it is run");
                let mut live: Vec<_> = self.reads.iter().filter(|read| !read.kept).collect();
                live.sort_by_key(|read| read.table.id);
                mutations.iter().try_for_each(|mutation| mutation.run(shard, backend, &live))?;
            }
            WorkKind::Stage(..) => {}
            WorkKind::Freeze(freezes) => {
                freezes.iter().try_for_each(|freeze| freeze.run(shard, backend))?
            }
            WorkKind::Scan(scan, _) if scan.view.is_some() => scan.fill_from_view(shard)?,
            WorkKind::Scan(scan, _) => return backend.list(scan),
            WorkKind::Stats(..) => return backend.count_divergence(),
            WorkKind::Snapshot(snapshot) => return snapshot.run(shard, backend),
        }
        let own = self.reads.iter().filter(|read| read.shards.contains(shard));
        backend.finish(&own.collect::<Vec<_>>())
    }

    /// The answers. Call this once every shard has run the work, and the log is durable up to its
    /// [`position`](Self::position). The callers' gradients are released first.
    pub fn finish(self) -> impl Iterator<Item = (W, Result<Response>)> {
        let mut response = self.kind.finish();
        let finish = |read: ValidatedRead| (read.is_shared, Some(read.into_weights()));
        let mut weights: Vec<_> = self.reads.into_iter().map(finish).collect();
        self.answers.into_inner().into_iter().map(move |(waiter, result, reads)| {
            let mut result =
                result.or_else(|| response.take().map(Ok)).expect("each waiter has an answer");
            if let Some(place) = Response::weights_in(&mut result) {
                place.extend(reads.into_iter().filter_map(|index| match &mut weights[index] {
                    (true, shared) => shared.clone(),
                    (false, own) => own.take(),
                }));
            }
            (waiter, result)
        })
    }

    /// Gives up on the work after a shard has failed, and returns its waiters.
    pub fn abandon(self) -> impl Iterator<Item = W> {
        self.answers.into_inner().into_iter().map(|(waiter, ..)| waiter)
    }
}

impl WorkKind {
    /// Frees what the work holds, and returns the response that the shards have produced, if any.
    fn finish(self) -> Option<Response> {
        match self {
            Self::Mutate { .. } | Self::Stage(..) | Self::Freeze(_) => None,
            Self::Scan(scan, version) => Some(Response::Page(scan.into_page(version))),
            Self::Stats(mut stats, tables) => {
                for (stats, table) in stats.tables.iter_mut().zip(tables) {
                    stats.diverged = table.diverged();
                }
                Some(Response::Stats(stats))
            }
            Self::Snapshot(snapshot) => {
                snapshot.finish();
                None
            }
        }
    }
}
