//! What a server reports about itself.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::Consistency;
use crate::base::{Epoch, Error, Layout, Place, Step, TableName, Version, WaitingFor, WorkerId};
use crate::optimizer::Optimizer;
use crate::table::{RowInit, TableOptions};

/// The statistics of a server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ParameterServerStats {
    /// This run of the server.
    pub epoch: Epoch,
    /// The global step: how many steps have been applied.
    pub version: u64,
    /// The pushes applied.
    pub gradients_applied: u64,
    /// The pushes refused.
    pub gradients_refused: u64,
    /// The pulls served, including those that came with a push.
    pub weights_pulled: u64,
    /// The bytes of values that the applied pushes brought, as they travelled.
    pub bytes_pushed: u64,
    /// How many more they would have been without compression.
    pub bytes_saved: u64,
    /// The mean of [`staleness`](Self::staleness).
    pub avg_staleness: f64,
    /// How stale the applied pushes were.
    pub staleness: StalenessHistogram,
    /// The server's mode.
    pub consistency: Consistency,
    /// Its place among several servers, once it has a table.
    pub place: Option<Place>,
    /// How many shards share each table.
    pub shards: usize,
    /// The bytes that count against [`Limits::memory_bytes`](crate::Limits::memory_bytes).
    pub memory_bytes: u64,
    /// What the next step or the held requests are waiting for. Nothing, if nobody can be held up.
    pub waiting_for: Option<WaitingFor>,
    /// The tables, in the order of their creation.
    pub tables: Vec<TableStats>,
    /// The snapshots, by name.
    pub snapshots: Vec<SnapshotStats>,
    /// The workers, by name.
    pub workers: Vec<WorkerStats>,
}

/// The statistics of one table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableStats {
    /// Its name.
    pub name: TableName,
    /// The form of its values.
    pub layout: Layout,
    /// Its optimizer. A buffer has none.
    pub optimizer: Option<Optimizer>,
    /// Its version.
    pub version: Version,
    /// How many steps its optimizer's state is from.
    pub steps: u64,
    /// What its rows read as until they are stored.
    pub init: RowInit,
    /// If it has been renamed, its first name, from which the first values of its rows still derive.
    pub origin: Option<TableName>,
    /// The rows stored; 0 for a dense table.
    pub rows: u64,
    /// Its options.
    pub options: TableOptions,
    /// The rows that have [diverged](crate::Weights::diverged). For a tensor, how many times since it was last
    /// assigned a weight was left unchanged because its result would not have been finite.
    pub diverged: u64,
}

/// The statistics of one [snapshot](crate::TableAction::Snapshot).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SnapshotStats {
    /// Its name.
    pub name: String,
    /// The global step at which it was taken.
    pub step: Step,
    /// What it counts against the memory limit.
    pub bytes: u64,
}

/// The statistics of one worker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerStats {
    /// Its name.
    pub worker: WorkerId,
    /// Whether it is a member.
    pub presence: Presence,
    /// The step of its next push.
    pub clock: Step,
    /// Its pushes that were applied.
    pub pushes: u64,
    /// Its pushes that were refused, by cause.
    pub refusals: BTreeMap<Refusal, u64>,
    /// How stale its applied pushes were.
    pub staleness: StalenessHistogram,
    /// How long its finished requests were held for other workers.
    pub waited: Duration,
    /// How long ago the server last heard from it.
    pub last_heard: Duration,
    /// The timestamp of its latest applied update, by its own clock.
    pub last_timestamp: Option<SystemTime>,
}

/// Whether a worker is a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Presence {
    /// It has joined, and others may wait for it.
    Member,
    /// It has left.
    Left,
    /// It was silent for a whole lease.
    Evicted,
    /// It pushes without having joined.
    Guest,
}

/// Why a push was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// Its tables, shapes, values, versions or options were wrong.
    Invalid,
    /// It was older than `max_staleness`, or than a restore of its table.
    Stale,
    /// Its step had closed, or its slot or task was no longer open to it.
    Late,
    /// Its worker was not a member, or stopped being one while it was held.
    Membership,
    /// It was held until its deadline.
    TimedOut,
    /// The memory limit left no room for it.
    Memory,
    /// The job or the server had stopped.
    Stopped,
}

impl From<&Error> for Refusal {
    fn from(error: &Error) -> Self {
        match error {
            Error::TooStale { .. } | Error::TableChanged { .. } => Self::Stale,
            Error::WrongStep { .. }
            | Error::LateUpdate { .. }
            | Error::NotInRound { .. }
            | Error::SlotFilled { .. }
            | Error::TaskNotHeld { .. } => Self::Late,
            Error::NotMember { .. } | Error::Evicted { .. } | Error::Replaced { .. } => {
                Self::Membership
            }
            Error::TimedOut { .. } | Error::Busy { .. } => Self::TimedOut,
            Error::OutOfMemory { .. } => Self::Memory,
            Error::Partial { cause, .. } => Self::from(&**cause),
            Error::JobStopped { .. } | Error::Stopped { .. } | Error::Device { .. } => {
                Self::Stopped
            }
            _ => Self::Invalid,
        }
    }
}

/// Counts pushes by their staleness: the most versions by which any of their tables had moved on.
///
/// Values below 16 are counted exactly, and larger ones by powers of two.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StalenessHistogram {
    pub(crate) counts: Vec<u64>,
    pub(crate) sum: u128,
    pub(crate) max: u64,
}

impl StalenessHistogram {
    const EXACT_BITS: u32 = 4;
    const EXACT: u64 = 1 << Self::EXACT_BITS;

    pub(crate) fn record(&mut self, staleness: u64) {
        let bucket = if staleness < Self::EXACT {
            staleness
        } else {
            Self::EXACT + u64::from(staleness.ilog2() - Self::EXACT_BITS)
        } as usize;
        self.counts.resize(self.counts.len().max(bucket + 1), 0);
        self.counts[bucket] += 1;
        self.sum += u128::from(staleness);
        self.max = self.max.max(staleness);
    }

    /// The lowest staleness of each bucket that is not empty, and its number of pushes.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> + '_ {
        let lowest = |bucket: u64| {
            bucket.checked_sub(Self::EXACT).map_or(bucket, |doublings| Self::EXACT << doublings)
        };
        (0..)
            .zip(&self.counts)
            .filter(|(_, count)| **count > 0)
            .map(move |(bucket, count)| (lowest(bucket), *count))
    }

    /// The number of pushes.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The exact mean, or 0 before the first push.
    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.count().max(1) as f64
    }

    /// The largest staleness.
    pub fn max(&self) -> u64 {
        self.max
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_values_are_exact_and_large_ones_share_buckets() {
        let mut histogram = StalenessHistogram::default();
        for staleness in [0, 0, 15, 16, 31, 32, 1000] {
            histogram.record(staleness);
        }
        let buckets: Vec<_> = histogram.buckets().collect();
        assert_eq!(buckets, [(0, 2), (15, 1), (16, 2), (32, 1), (512, 1)]);
        assert_eq!((histogram.mean(), histogram.max()), (1094.0 / 7.0, 1000));
    }
}
