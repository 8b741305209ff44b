//! What the server says about itself.

use std::collections::BTreeSet;

use super::state::{Ledger, PendingCall};
use super::{Action, Sequencer, Waiter};
use crate::base::WaitingFor;
use crate::protocol::{
    Consistency, ParameterServerStats, Presence, Response, StalenessHistogram, WorkerStats,
};
use crate::shard::ShardWork;

#[derive(Debug, Default)]
pub(super) struct Totals {
    pub(super) refused: u64,
    pub(super) pulls: u64,
    pub(super) bytes_pushed: u64,
    pub(super) bytes_saved: u64,
    /// One entry for each applied push.
    pub(super) staleness: StalenessHistogram,
}

impl<W: Waiter> Sequencer<W> {
    /// Answers without the shards, however busy they are, unless only they know of divergence.
    pub(super) fn report(&mut self, call: PendingCall<W>) {
        let stats = Box::new(self.stats());
        if self.config.capabilities.counts_divergence_late {
            self.run(ShardWork::report(call.waiter, stats, self.tables.all().cloned().collect()));
        } else {
            self.actions.push_back(Action::Reply(call.waiter, Ok(Response::Stats(stats))));
        }
    }

    pub(super) fn stats(&self) -> ParameterServerStats {
        let workers = self.roster.records().map(|(worker, record)| WorkerStats {
            worker: worker.clone(),
            presence: record.presence,
            clock: self.clock(worker),
            pushes: record.staleness.count(),
            refusals: record.refusals.clone(),
            staleness: record.staleness.clone(),
            waited: record.waited,
            last_heard: self.now.saturating_sub(record.last_heard),
            last_timestamp: record.last_timestamp,
        });
        let is_waiting = self.held.next_deadline().is_some()
            || self.running_job().is_some()
            || self.config.consistency.is_sync();
        ParameterServerStats {
            epoch: self.tables.epoch,
            version: self.step.0,
            gradients_applied: self.totals.staleness.count(),
            gradients_refused: self.totals.refused,
            weights_pulled: self.totals.pulls,
            bytes_pushed: self.totals.bytes_pushed,
            bytes_saved: self.totals.bytes_saved,
            avg_staleness: self.totals.staleness.mean(),
            staleness: self.totals.staleness.clone(),
            consistency: self.config.consistency,
            place: self.tables.place(),
            shards: self.config.shards,
            memory_bytes: self.memory_bytes(),
            waiting_for: is_waiting.then(|| self.waiting_for()),
            tables: self.tables.stats(),
            snapshots: self.tables.snapshot_stats(),
            workers: workers.collect(),
        }
    }

    pub(super) fn waiting_for(&self) -> WaitingFor {
        let job = self.running_job();
        let (step, missing): (_, BTreeSet<_>) =
            match (self.config.consistency, self.held.pulls.front()) {
                (Consistency::Bounded(bound), Some(pull)) => {
                    let lags =
                        |member: &&_| self.clock(member).0.saturating_add(bound) < pull.step.0;
                    (pull.step, self.active_members().filter(lags).collect())
                }
                // With no member left, those who were evicted are the best answer to who is missing.
                _ if self.roster.members().len() == 0 => {
                    let evicted = self
                        .roster
                        .records()
                        .filter(|(_, record)| record.presence == Presence::Evicted);
                    (self.step, evicted.map(|(worker, _)| worker).collect())
                }
                _ => (self.step, self.owing().collect()),
            };
        WaitingFor {
            step,
            workers: missing
                .into_iter()
                .map(|member| self.roster.absentee(member, self.now))
                .collect(),
            unjoined: if job.is_some() {
                0
            } else {
                self.roster.unjoined().max(self.short_of_quorum())
            },
            unleased: job.filter(|_| self.config.consistency.is_sync()).map_or(0, Ledger::unleased),
        }
    }

    /// Adds a request's time on hold to its worker's. Time that several requests share counts once.
    pub(super) fn count_wait(&mut self, call: &PendingCall<W>) {
        if let Some(since) = call.held_since
            && let Some(record) = self.roster.record_mut(&call.caller)
        {
            record.waited += self.now.saturating_sub(since.max(record.waited_until));
            record.waited_until = self.now;
        }
    }
}
