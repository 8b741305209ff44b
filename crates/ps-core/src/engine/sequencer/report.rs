//! What the server says about itself.

use std::collections::BTreeSet;

use super::ledger::Ledger;
use super::{Sequencer, Waiter};
use crate::{ParameterServerStats, StalenessHistogram, WaitingFor, WorkerStats};

#[derive(Debug, Default)]
pub(super) struct Totals {
    pub(super) refused: u64,
    pub(super) pulls: u64,
    /// One entry for each applied push.
    pub(super) staleness: StalenessHistogram,
}

impl<W: Waiter> Sequencer<W> {
    pub(super) fn stats(&self) -> ParameterServerStats {
        let workers = self.roster.records().map(|(worker, record)| WorkerStats {
            worker: worker.clone(),
            presence: record.presence,
            clock: self.clock(worker),
            pushes: record.pushes,
            last_heard: self.now.saturating_sub(record.last_heard),
            last_timestamp: record.last_timestamp,
        });
        ParameterServerStats {
            version: self.step.0,
            gradients_applied: self.totals.staleness.count(),
            gradients_refused: self.totals.refused,
            weights_pulled: self.totals.pulls,
            avg_staleness: self.totals.staleness.mean(),
            staleness: self.totals.staleness.clone(),
            consistency: self.config.consistency,
            shards: self.config.shards,
            tables: self.tables.stats(),
            workers: workers.collect(),
        }
    }

    pub(super) fn waiting_for(&self) -> WaitingFor {
        let job = self.running_job();
        let owing: BTreeSet<_> = self.owing().collect();
        WaitingFor {
            step: self.step,
            workers: owing
                .into_iter()
                .map(|member| self.roster.absentee(member, self.now))
                .collect(),
            unjoined: if job.is_some() { 0 } else { self.roster.unjoined() },
            unleased: job.map_or(0, Ledger::unleased),
        }
    }
}
