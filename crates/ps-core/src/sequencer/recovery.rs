//! Saves the sequencer's state, and rebuilds it from a state snapshot and the log records that follow.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::group::{FollowerLog, Group};
use super::state::Ledger;
use super::{Config, Sequencer, UnsavedBytes, Waiter};
use crate::base::{Epoch, Place, Position, PushId, Result};
use crate::format::{ControlEvent, StateSnapshot, StoredClient, are_plausible, ensure};
use crate::memory::Memory;
use crate::protocol::TableStats;
use crate::shard::{
    ShardWork, SnapshotPurpose, SnapshotRequest, StagedParts, StagedWrite, TableMutation,
};
use crate::table::Table;

impl<W: Waiter> Sequencer<W> {
    /// Queues a snapshot of everything that has been committed so far, even if the server has stopped.
    pub fn handle_snapshot(&mut self, request: SnapshotRequest) {
        assert_eq!(request.sinks.len(), self.config.shards, "a sink for each shard");
        if let SnapshotPurpose::Checkpoint { number, is_incremental } = request.purpose {
            self.tables.begin_checkpoint(number, is_incremental);
            self.group.logs.iter_mut().for_each(FollowerLog::place_checkpoint);
        }
        let (workers, arrivals) = self.roster.to_stored();
        let stored = StateSnapshot {
            log_len: self.log.decided,
            step: self.step,
            workers,
            arrivals,
            clients: self.dedup.to_stored(),
            job: self.job.as_ref().map(Ledger::to_stored),
            previous_job: self.previous_job.as_ref().map(Ledger::to_stored),
            changes: self.log.changes.clone(),
            group: self.group.to_stored(),
            lineage: (*self.lineage).clone(),
            rounds: self.rounds.closed.clone().into(),
            ..self.tables.to_stored()
        };
        let tables = self.tables.with_snapshots().cloned().collect();
        // A part whose table has been replaced can only be dropped.
        let is_usable = |write: &&StagedWrite| {
            let mut changed = write
                .mutations
                .iter()
                .filter(|mutation| !matches!(mutation, TableMutation::Create { .. }));
            self.follows()
                && changed.all(|mutation| {
                    mutation.table().is_some_and(|table| self.tables.check_current(table).is_ok())
                })
        };
        let staged = self.group.staging.0.iter().map(|part| &part.write).filter(is_usable);
        let staged = StagedParts(staged.cloned().collect());
        self.commit(ShardWork::snapshot(request, stored, staged, tables));
    }

    /// Rebuilds a sequencer from `stored`. Next, load the [tables](Self::tables) into the backends and any
    /// [staged parts](Self::load_staged), [apply](Self::apply_record) the later log records, and then [resume](Self::resume),
    /// or [follow](Self::follow_record) another server.
    pub fn restore(config: Config, mut stored: StateSnapshot) -> Result<Self> {
        let mut this = Self::new(config)?;
        ensure(
            are_plausible(&[stored.log_len, stored.step.0, stored.lineage.term]),
            "so many steps",
        )?;
        this.tables.recover(&mut stored)?;
        (this.log.decided, this.step, this.log.changes) =
            (stored.log_len, stored.step, stored.changes);
        (this.lineage, this.leads) = (stored.lineage.into(), false);
        this.group = stored.group.map(Group::restore).transpose()?.unwrap_or_default();
        this.rounds.closed = stored.rounds.into();
        this.roster.restore(stored.workers, stored.arrivals)?;

        let mut members: BTreeSet<_> =
            this.roster.members().map(|member| this.roster.client(member)).collect();
        for StoredClient { client, floor, answers } in stored.clients {
            ensure(!this.dedup.knows(client), "one client twice")?;
            this.dedup.open(client, floor);
            for (sequence, effect) in answers {
                this.dedup.restore(client, PushId { sequence, answered_below: floor }, effect);
            }
            if !members.remove(&Some(client)) {
                this.dedup.retire(client);
            }
        }
        ensure(members.is_empty(), "a member without its answers")?;

        let ledger = |job| Ledger::restore(job, this.mode.step_width());
        (this.job, this.previous_job) =
            (stored.job.map(ledger).transpose()?, stored.previous_job.map(ledger).transpose()?);
        ensure(this.previous_job.as_ref().is_none_or(|job| !job.is_running()), "two running jobs")?;
        Ok(this)
    }

    /// Ends recovery, and starts the configured epoch. Members get fresh leases, and all unfinished tasks are handed
    /// out again.
    pub fn resume(&mut self, now: Duration) {
        let epoch = self.config.epoch;
        (self.leads, self.log.ending_run) = (true, Some(self.tables.epoch));
        self.begin_epoch(epoch);
        self.log_event(|_| ControlEvent::Started { epoch });
        self.commit_events();
        self.log.ending_run = None;
        self.now = now;
        self.roster.renew_all(now);
        self.group.logs.iter_mut().for_each(FollowerLog::resume);
        self.job.iter_mut().for_each(Ledger::open_step);
        self.advance();
    }

    /// Begins a run of the history. The first run gives the history its origin.
    pub(super) fn begin_epoch(&mut self, epoch: Epoch) {
        self.tables.begin_epoch(epoch);
        if self.lineage.is_empty() {
            Arc::make_mut(&mut self.lineage).origin = epoch;
        }
    }

    /// How many log records have been decided over all runs of the server. The count rises with every change.
    pub fn log_len(&self) -> u64 {
        self.log.decided
    }

    /// The live tables in the order of their creation, then the tables of each [named snapshot](Table::snapshot). Each
    /// comes with whether it has a kept copy.
    pub fn tables(&self) -> impl Iterator<Item = (&Arc<Table>, bool)> {
        self.tables.with_snapshots().map(|table| (table, self.tables.has_kept(table)))
    }

    /// The statistics of each live table.
    pub fn table_stats(&self) -> Vec<TableStats> {
        self.tables.stats()
    }

    /// Whether the server follows the first server of a group.
    pub fn follows(&self) -> bool {
        self.place().is_some_and(Place::follows)
    }

    /// The number of shards.
    pub fn shards(&self) -> usize {
        self.config.shards
    }

    /// The bytes that the tables take in memory.
    pub fn memory_bytes(&self) -> u64 {
        self.tables.memory.resident_bytes()
    }

    /// About how many bytes the next checkpoint takes.
    pub fn unsaved_bytes(&self) -> UnsavedBytes {
        self.tables.unsaved_bytes()
    }

    /// The server's memory accounting, against whose limit the driver counts requests.
    pub fn memory(&self) -> &Arc<Memory> {
        &self.tables.memory
    }

    /// For each run of the server that has changed a table, the position of its last change, oldest first.
    pub fn changes(&self) -> &[Position] {
        &self.log.changes
    }
}
