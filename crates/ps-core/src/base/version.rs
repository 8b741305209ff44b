//! Defines the counters that order a server's history: epochs, versions, steps and log positions.

use std::fmt;
use std::sync::Arc;

/// A random number drawn at each server start, so that versions of two runs are never confused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epoch(pub u64);

/// How many times a table has changed, and in which run of the server. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    pub(crate) epoch: Option<Epoch>,
    pub(crate) count: u64,
    pub(crate) servers: Option<Arc<[Version]>>,
}

impl Version {
    /// A version without an epoch. A server interprets the count within its current epoch.
    pub fn new(count: u64) -> Self {
        Self { epoch: None, count, servers: None }
    }

    /// A count within one epoch.
    pub fn in_epoch(epoch: Epoch, count: u64) -> Self {
        Self { epoch: Some(epoch), count, servers: None }
    }

    /// Combines the versions of a table's parts on a group of servers, given in server order.
    pub fn of_servers(servers: impl IntoIterator<Item = Self>) -> Self {
        let servers: Arc<[_]> = servers.into_iter().collect();
        let count = servers.iter().map(Self::count).min().unwrap_or(0);
        Self { epoch: None, count, servers: Some(servers) }
    }

    /// The version that a group of so many `servers` has when its first server has this one.
    pub(crate) fn on_each(&self, servers: usize) -> Self {
        Self::of_servers(vec![self.clone(); servers])
    }

    /// Starts at 0 and rises by 1 with each change of the table.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The run of the server that issued this version. `None` for a bare count, or for the version of a group.
    pub fn epoch(&self) -> Option<Epoch> {
        self.epoch
    }

    /// One entry for each server, if a group of servers issued this version. A group has one history, so all are equal.
    pub fn servers(&self) -> Option<&[Self]> {
        self.servers.as_deref()
    }
}

impl From<&Version> for Version {
    fn from(version: &Version) -> Self {
        version.clone()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.count.fmt(f)
    }
}

/// A position in training: the server's global step, or a worker's clock. The first is step 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Step(pub u64);

impl Step {
    /// The step after this one.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A position in a server's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The run of the server that reached this position.
    pub epoch: Epoch,
    /// How many log records had been decided up to this position, over all runs.
    pub log_len: u64,
}
