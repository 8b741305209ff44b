//! Builds the server's statistics, and reports which workers it is waiting for.

use std::collections::BTreeSet;

use super::mode::{Decision, Reason};
use super::state::PendingCall;
use super::{Action, Sequencer, Waiter};
use crate::base::{Result, WaitingFor};
use crate::format::ControlEvent;
use crate::protocol::{
    Caller, Evaluation, ParameterServerStats, Response, StalenessHistogram, WorkerStats,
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
    /// Answers a request for statistics without queueing behind the shards, unless their backends must be asked for
    /// divergence counts.
    pub(super) fn report(&mut self, call: PendingCall<W>) {
        let stats = Box::new(self.stats());
        if self.config.capabilities.counts_divergence_late {
            self.commit(ShardWork::stats(call.waiter, stats, self.tables.all().cloned().collect()));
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
            place: self.place(),
            shards: self.config.shards,
            memory_bytes: self.memory_bytes(),
            waiting_for: self.waiting_for(),
            tables: self.tables.stats(),
            snapshots: self.tables.snapshot_stats(),
            workers: workers.collect(),
            rounds: self.rounds.stats(),
            replication: None,
        }
    }

    /// Adds a member's evaluation to the history of rounds.
    pub(super) fn evaluate(&mut self, caller: &Caller, evaluation: Evaluation) -> Result<()> {
        let (worker, Evaluation { step, weight, metrics }) = (caller.worker.clone(), evaluation);
        self.roster.check_member(caller)?;
        self.rounds.evaluate(worker.clone(), step, (weight, metrics.clone()))?;
        self.log_event(|_| ControlEvent::Evaluated { worker, step, weight, metrics });
        Ok(())
    }

    /// The mode's reason for waiting, if there is one, and the workers whose calls are held meanwhile.
    pub(super) fn waiting_for(&self) -> Option<WaitingFor> {
        let view = Some(self.view()).filter(|_| self.leads && !self.follows())?;
        let Decision::Wait(Reason { step, missing, unjoined, unleased }) = self.mode.decide(&view)
        else {
            return None;
        };
        let missing: BTreeSet<_> = missing.collect();
        let held_up: BTreeSet<_> = self.held.calls().map(|call| &call.caller.worker).collect();
        Some(WaitingFor {
            step,
            workers: missing.iter().map(|member| self.roster.absentee(member, self.now)).collect(),
            unjoined,
            unleased,
            held_up: held_up.difference(&missing).copied().cloned().collect(),
        })
    }

    /// Adds the time that `call` was held to its worker's total. Overlapping waits count once.
    pub(super) fn count_wait(&mut self, call: &PendingCall<W>) {
        if let Some(since) = call.held_since
            && let Some(record) = self.roster.record_mut(&call.caller)
        {
            record.waited += self.now.saturating_sub(since.max(record.waited_until));
            record.waited_until = self.now;
        }
    }
}
