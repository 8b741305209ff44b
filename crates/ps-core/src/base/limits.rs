//! Defines the bounds on every queue, wait and input. Exceeding a bound is an [`Error::LimitExceeded`].

use std::time::Duration;

use super::{Error, Result, options};

/// The most bytes in the name of a worker, a table or a snapshot.
pub const MAX_NAME_BYTES: usize = 256;
/// The most shards of one server.
pub const MAX_SHARDS: usize = 64;
/// The most servers that share a model.
pub const MAX_SERVERS: usize = 1024;
/// The most entries of a group's log that may wait for one server. Writes that involve the server then wait for it.
pub const MAX_BACKLOG: usize = 1024;
/// The most standbys of one server.
pub const MAX_STANDBYS: usize = 8;
/// The most read replicas that follow one server. More can follow those.
pub const MAX_READERS: usize = 256;
/// The most values in one row.
pub const MAX_ROW_WIDTH: usize = 1 << 16;
/// The most values in one tensor.
pub const MAX_TENSOR_LEN: u64 = 1 << 40;
/// The most server restarts across which a version stays valid.
pub const MAX_EARLIER_EPOCHS: usize = 16;
/// The most earlier runs that a server remembers, counting only runs that changed a table. An idle client can tell that
/// nothing was lost across this many runs.
pub(crate) const MAX_RECOVERED_RUNS: usize = 256;
/// The most snapshots of one server.
pub const MAX_SNAPSHOTS: usize = 256;
/// The most views open on one server. Each export or read of optimizer state that is in progress holds a view.
pub const MAX_VIEWS: usize = 1024;
/// How long a view may go unused before the server closes it.
pub const MAX_VIEW_PAUSE: Duration = Duration::from_mins(5);
/// The most keys that one read or one update names.
pub const MAX_KEYS: usize = 1 << 30;
/// The most bytes in a job's terms, in its state, or in the reason given for stopping it.
pub const MAX_JOB_BYTES: usize = 1 << 20;
/// The most unanswered pushes of one client.
pub const MAX_UNANSWERED_PUSHES: usize = 4096;
/// The most nodes of a coordinator.
pub const MAX_NODES: usize = 1 << 20;
/// The most metrics in one update or evaluation, and in the means of one round.
pub const MAX_METRICS: usize = 32;
/// The most rounds in a server's history.
pub const MAX_HISTORY_ROUNDS: usize = 1000;
/// The most names of nodes in that history, besides those of the last round. Older rounds keep only their figures.
pub const MAX_HISTORY_NAMES: usize = 1 << 16;
/// The most bytes of error-feedback residuals that a compressing client keeps for one row table. At this limit, the
/// client pushes the table's rows uncompressed.
pub const MAX_RESIDUAL_BYTES: usize = 256 << 20;
/// The longest timeout of a call.
pub const MAX_TIMEOUT: Duration = Duration::from_hours(7 * 24);

options! {
    /// The configurable limits of a server.
    // Limits are never stored or sent, so they have no type in `format`. Python passes them as JSON.
    derives #[derive(serde::Serialize, serde::Deserialize)]
    #[serde(default, deny_unknown_fields)]
    pub struct Limits {
        /// The most bytes that one request sends and receives.
        request_bytes: u64 = 8 << 30,
        /// The total bytes of requests in progress, beyond which callers wait. A request larger than this runs alone.
        queue_bytes: u64 = 256 << 20,
        /// The number of requests in progress, beyond which callers wait.
        queue_requests: usize = 1024,
        /// The most pulls held for a later step at one time.
        held_pulls: usize = 4096,
        /// The most workers joined at one time.
        workers: usize = 1024,
        /// How many departed workers the server remembers, with their statistics and the outcomes of their pushes.
        former_workers: usize = 4096,
        /// The most bytes of weights, optimizer state, row indexes, kept copies and a GPU's staging buffers. A push is
        /// refused unless it would fit even if every key in it were new. Requests in progress may use whatever the
        /// tables leave free, plus an eighth of the limit. `u64::MAX` stands for two thirds of the memory available to
        /// the process.
        memory_bytes: u64 = u64::MAX,
        /// The bytes of the latest log records that a server with replicas keeps, beyond `memory_bytes`. A replica that
        /// lags by more needs a new copy. `u64::MAX` stands for an eighth of the memory limit, from 32 to 256 MiB.
        backlog_bytes: u64 = u64::MAX,
        /// The most tables.
        tables: usize = 65_536,
    }
}

impl Limits {
    /// The largest allowed value of a limit on requests, pulls, workers or tables.
    pub const MAX_COUNT: usize = 1 << 20;

    /// Refuses limits under which no server could work, or whose queues could not be allocated.
    pub fn check(&self) -> Result<()> {
        let counts = [
            ("queue_requests", self.queue_requests),
            ("held_pulls", self.held_pulls),
            ("workers", self.workers),
            ("tables", self.tables),
        ];
        for (name, count) in counts {
            if !(1..=Self::MAX_COUNT).contains(&count) {
                return Err(Error::invalid(format!(
                    "the limit {name} must be 1 to {}, got {count}",
                    Self::MAX_COUNT
                )));
            }
        }
        if self.request_bytes == 0 || self.queue_bytes == 0 {
            return Err(Error::invalid("the limits request_bytes and queue_bytes must be above 0"));
        }
        Ok(())
    }
}

/// Fails with [`Error::LimitExceeded`] if `actual`, a count of `what`, exceeds `limit`. Part of the advanced layer.
pub fn at_most<N: TryInto<u64>>(what: &'static str, actual: N, limit: N) -> Result<()> {
    let [actual, limit] = [actual, limit].map(|count| count.try_into().unwrap_or(u64::MAX));
    if actual <= limit {
        Ok(())
    } else {
        Err(Error::LimitExceeded { what: what.into(), actual, limit })
    }
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::invalid("the name of a worker, a table or a snapshot cannot be empty"));
    }
    at_most("bytes in a name", name.len(), MAX_NAME_BYTES)
}
