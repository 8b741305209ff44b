//! How the sequencer's state is saved, and rebuilt from an image and the decisions after it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::state::Ledger;
use super::{Config, Sequencer, Waiter};
use crate::base::{Position, PushId, Result};
use crate::format::{ControlEvent, StateSnapshot, StoredClient, are_plausible, ensure};
use crate::memory::Memory;
use crate::protocol::TableStats;
use crate::shard::{ShardWork, SnapshotRequest};
use crate::table::Table;

impl<W: Waiter> Sequencer<W> {
    /// Takes a cut after all that has been admitted, even if the server has stopped.
    pub fn handle_snapshot(&mut self, request: SnapshotRequest) {
        assert_eq!(request.sinks.len(), self.config.shards, "a sink for each shard");
        let (workers, arrivals) = self.roster.to_stored();
        let stored = StateSnapshot {
            decisions: self.log.decided,
            step: self.step,
            workers,
            arrivals,
            clients: self.dedup.to_stored(),
            job: self.job.as_ref().map(Ledger::to_stored),
            previous_job: self.previous_job.as_ref().map(Ledger::to_stored),
            changes: self.log.changes.clone(),
            ..self.tables.to_stored()
        };
        self.commit(ShardWork::snapshot(
            request,
            stored,
            self.tables.with_snapshots().cloned().collect(),
        ));
    }

    /// The state that `stored` shows. Load the [tables](Self::tables) into the backends,
    /// [apply](Self::apply_record) what came after, and then [resume](Self::resume).
    pub fn restore(config: Config, mut stored: StateSnapshot) -> Result<Self> {
        let mut this = Self::new(config)?;
        ensure(are_plausible(&[stored.decisions, stored.step.0]), "so many steps")?;
        this.tables.recover(&mut stored)?;
        (this.log.decided, this.step, this.log.changes) =
            (stored.decisions, stored.step, stored.changes);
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

    /// Starts the epoch of its config. Members get fresh leases, and all tasks that are not done are
    /// handed out again.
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

    /// How many decisions have been made over all runs of the server. It rises with every change.
    pub fn decisions(&self) -> u64 {
        self.log.decided
    }

    /// The live tables in the order of their creation, then those of each [snapshot](Table::snapshot), and
    /// whether each has a kept copy.
    pub fn tables(&self) -> impl Iterator<Item = (&Arc<Table>, bool)> {
        self.tables.with_snapshots().map(|table| (table, self.tables.has_kept(table)))
    }

    /// What its statistics say of the tables.
    pub fn table_stats(&self) -> Vec<TableStats> {
        self.tables.stats()
    }

    /// How many shards it sends work to.
    pub fn shards(&self) -> usize {
        self.config.shards
    }

    /// The bytes that the tables take.
    pub fn memory_bytes(&self) -> u64 {
        self.tables.memory.table_bytes()
    }

    /// Its memory limit, against which the driver counts requests.
    pub fn memory(&self) -> &Arc<Memory> {
        &self.tables.memory
    }

    /// For each run that has changed a table, the last such change, oldest first.
    pub fn changes(&self) -> &[Position] {
        &self.log.changes
    }
}
