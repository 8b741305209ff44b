//! Saves the sequencer's state, and rebuilds it from a state snapshot and the log records that follow.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::state::Ledger;
use super::{Config, Sequencer, UnsavedBytes, Waiter};
use crate::base::{Position, PushId, Result};
use crate::format::{ControlEvent, StateSnapshot, StoredClient, are_plausible, ensure};
use crate::memory::Memory;
use crate::protocol::TableStats;
use crate::shard::{ShardWork, SnapshotRequest};
use crate::table::Table;

impl<W: Waiter> Sequencer<W> {
    /// Queues a snapshot of everything that has been committed so far, even if the server has stopped.
    pub fn handle_snapshot(&mut self, request: SnapshotRequest) {
        assert_eq!(request.sinks.len(), self.config.shards, "a sink for each shard");
        self.tables.begin_checkpoint(request.number, request.is_incremental);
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
            ..self.tables.to_stored()
        };
        let tables = self.tables.with_snapshots().cloned().collect();
        self.commit(ShardWork::snapshot(request, stored, tables));
    }

    /// Rebuilds a sequencer from `stored`. Next, load the [tables](Self::tables) into the backends,
    /// [apply](Self::apply_record) the later log records, and then [resume](Self::resume).
    pub fn restore(config: Config, mut stored: StateSnapshot) -> Result<Self> {
        let mut this = Self::new(config)?;
        ensure(are_plausible(&[stored.log_len, stored.step.0]), "so many steps")?;
        this.tables.recover(&mut stored)?;
        (this.log.decided, this.step, this.log.changes) =
            (stored.log_len, stored.step, stored.changes);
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
        self.log_event(|_| ControlEvent::Started { epoch });
        self.commit_events();
        self.tables.begin_epoch(epoch);
        self.now = now;
        self.roster.renew_all(now);
        self.job.iter_mut().for_each(Ledger::open_step);
        self.advance();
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
