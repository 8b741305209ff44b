//! Defines the statistics that a server reports about itself, its tables and its workers.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use super::{Consistency, RoundRecord};
use crate::base::{
    Epoch, Error, Layout, Place, Result, Step, TableName, Version, WaitingFor, WorkerId,
};
use crate::optimizer::Optimizer;
use crate::table::{RowInit, TableOptions, fits_quotas};

/// The statistics of a server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ParameterServerStats {
    /// This run of the server.
    pub epoch: Epoch,
    /// The global step: how many steps have been applied.
    pub version: u64,
    /// The number of pushes applied.
    pub gradients_applied: u64,
    /// The number of pushes refused.
    pub gradients_refused: u64,
    /// The number of pulls served, including pulls that came with a push.
    pub weights_pulled: u64,
    /// The bytes of values in the applied pushes, as sent (after any compression).
    pub bytes_pushed: u64,
    /// How many more bytes those values would have taken without compression.
    pub bytes_saved: u64,
    /// The mean of [`staleness`](Self::staleness).
    pub avg_staleness: f64,
    /// How stale the applied pushes were.
    pub staleness: StalenessHistogram,
    /// The server's consistency mode.
    pub consistency: Consistency,
    /// The server's place in its group, known once the server has a table.
    pub place: Option<Place>,
    /// How many shards share each table.
    pub shards: usize,
    /// The bytes that count against [`Limits::memory_bytes`](crate::Limits::memory_bytes).
    pub memory_bytes: u64,
    /// What the next step or the held requests are waiting for, or `None` if no worker can be blocked.
    pub waiting_for: Option<WaitingFor>,
    /// The tables, in the order of their creation.
    pub tables: Vec<TableStats>,
    /// The snapshots, sorted by name.
    pub snapshots: Vec<SnapshotStats>,
    /// The workers, sorted by name.
    pub workers: Vec<WorkerStats>,
    /// The latest rounds that have closed, oldest first.
    pub rounds: Vec<RoundRecord>,
    /// The server's part in replication, or `None` if it neither is nor has a replica, and has never had a standby.
    pub replication: Option<ReplicationStats>,
}

/// The statistics of a primary with replicas, or of a replica.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReplicationStats {
    /// What the server is.
    pub role: ServerRole,
    /// The server's term, which rises with each promotion.
    pub term: u64,
    /// The address of the server that this one follows, or that has taken over from it.
    pub primary: Option<String>,
    /// Whether a replica has a state to read. It has none until it has loaded its first copy.
    pub is_serving: bool,
    /// Whether a standby has all that was acknowledged, and so can be promoted.
    pub is_in_step: bool,
    /// How many log records a replica is known to lack.
    pub lag_records: u64,
    /// How long ago a replica was last known to be current, or 0 if it is now.
    pub lag: Duration,
    /// Why a replica is not current, if it is loading a copy or cannot follow.
    pub problem: Option<String>,
    /// The servers that follow this one.
    pub replicas: Vec<ReplicaStats>,
}

/// A server's part in replication.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServerRole {
    /// The server takes writes.
    #[default]
    Primary,
    /// A replica that the primary waits for, once it is in step.
    Standby,
    /// A replica that the primary never waits for.
    Reader,
    /// A former primary, which answers nothing but statistics.
    Fenced,
}

impl fmt::Display for ServerRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Primary => "primary",
            Self::Standby => "standby",
            Self::Reader => "reader",
            Self::Fenced => "fenced",
        })
    }
}

/// The statistics of one replica, as the server that it follows sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReplicaStats {
    /// The replica's address, or its id if it has announced none.
    pub address: String,
    /// Whether the replica is a standby.
    pub is_standby: bool,
    /// Whether every answer waits for this standby.
    pub is_awaited: bool,
    /// How many log records the replica has yet to fetch, or to confirm if it is awaited.
    pub lag_records: u64,
    /// How long ago the replica last did so.
    pub last_heard: Duration,
}

/// The statistics of one table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableStats {
    /// The table's name.
    pub name: TableName,
    /// The table's kind, dtype and shape.
    pub layout: Layout,
    /// The table's optimizer, or `None` for a buffer.
    pub optimizer: Option<Optimizer>,
    /// The table's version.
    pub version: Version,
    /// The optimizer's step count.
    pub steps: u64,
    /// The initializer of rows that are not stored.
    pub init: RowInit,
    /// If the table has been renamed, its original name, which still seeds the initial values of its rows.
    pub origin: Option<TableName>,
    /// In a group of servers, the index of the server that holds this small tensor whole.
    pub home: Option<usize>,
    /// The number of stored rows; 0 for a dense table.
    pub rows: u64,
    /// The table's options.
    pub options: TableOptions,
    /// The number of rows that have [diverged](crate::Weights::diverged). For a tensor, how many weight updates were
    /// skipped because the result would not have been finite, since the tensor was last assigned.
    pub diverged: u64,
    /// How many rows pushes have stored, in this run of the server.
    pub admitted: u64,
    /// How many rows have left because of `max_rows`, in this run.
    pub evicted: u64,
    /// How many rows have expired early because memory was full, in this run.
    pub expired_early: u64,
    /// On a server with a folder, how often a pull or a push has found a stored row in memory, in this run.
    pub memory_hits: u64,
    /// How often a pull or a push has had to read a stored row from disk, in this run.
    pub disk_reads: u64,
    /// The bytes of the rows that are on disk instead of in memory.
    pub disk_bytes: u64,
    /// The share of [`memory_hits`](Self::memory_hits) among those and the disk reads, or 1 if there were none.
    pub hit_rate: f64,
}

impl TableStats {
    /// Fails if the table's `max_rows` would not let it hold the rows of all these distinct `keys`. Part of the advanced layer.
    pub fn check_room_for(&self, keys: &[u64]) -> Result<()> {
        let servers = self.version.servers().map_or(1, <[_]>::len);
        match self.options.max_rows {
            Some(most) if !fits_quotas(keys, most, servers) => Err(Error::invalid(format!(
                "{} rows do not fit its max_rows={most}, of which each partition of the keys gets an equal share; raise max_rows",
                keys.len()
            ))
            .in_table(&self.name)),
            _ => Ok(()),
        }
    }

    pub(crate) fn with_hit_rate(self) -> Self {
        let uses = (self.memory_hits + self.disk_reads).max(1);
        Self { hit_rate: 1.0 - self.disk_reads as f64 / uses as f64, ..self }
    }
}

/// The statistics of one [snapshot](crate::TableAction::Snapshot).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SnapshotStats {
    /// The snapshot's name.
    pub name: String,
    /// The global step at which the snapshot was taken.
    pub step: Step,
    /// The bytes that the snapshot counts against the memory limit.
    pub bytes: u64,
}

/// The statistics of one worker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerStats {
    /// The worker's name.
    pub worker: WorkerId,
    /// Whether the worker is a member.
    pub presence: Presence,
    /// The step of the worker's next push.
    pub clock: Step,
    /// How many of the worker's pushes were applied.
    pub pushes: u64,
    /// How many of the worker's pushes were refused, by cause.
    pub refusals: BTreeMap<Refusal, u64>,
    /// How stale the worker's applied pushes were.
    pub staleness: StalenessHistogram,
    /// The total time that the worker's finished requests spent waiting for other workers.
    pub waited: Duration,
    /// How long ago the server last heard from the worker.
    pub last_heard: Duration,
    /// The timestamp of the worker's latest applied update, by the worker's own wall clock.
    pub last_timestamp: Option<SystemTime>,
}

/// Whether a worker is a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Presence {
    /// The worker has joined, and other workers may wait for it.
    Member,
    /// The worker has left.
    Left,
    /// The worker's lease ran out.
    Evicted,
    /// The worker pushes without having joined.
    Guest,
}

/// Why a push was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// The push's tables, shapes, values, versions or options were wrong.
    Invalid,
    /// The gradient was older than `max_staleness` allows, or its table had since been altered, replaced or restored.
    Stale,
    /// The push's step had closed, or its slot or task was no longer available.
    Late,
    /// The worker was not a member, or stopped being a member while the push was held.
    Membership,
    /// The push waited until its deadline.
    TimedOut,
    /// The push did not fit within the memory limit.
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
            Error::JobStopped { .. } | Error::Stopped { .. } | Error::Device { .. } => {
                Self::Stopped
            }
            _ => Self::Invalid,
        }
    }
}

/// Counts pushes by staleness. A push's staleness is the most versions by which any of its tables had advanced.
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

    /// For each bucket that is not empty, the bucket's lowest staleness and its number of pushes.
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
