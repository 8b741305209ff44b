//! The counters that order a server's history.

use std::fmt;

/// A random number drawn at each server start, so that versions of two runs are never confused.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Epoch(pub u64);

/// How many times a table has changed, and in which run of the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Version {
    epoch: Option<Epoch>,
    count: u64,
}

impl Version {
    /// A bare count, which a server reads as one of its current epoch.
    pub fn new(count: u64) -> Self {
        Self { epoch: None, count }
    }

    /// A count within one epoch.
    pub fn in_epoch(epoch: Epoch, count: u64) -> Self {
        Self { epoch: Some(epoch), count }
    }

    /// Starts at 0 and rises by 1 with each change of the table.
    pub fn count(self) -> u64 {
        self.count
    }

    /// The run of the server that issued this version.
    pub fn epoch(self) -> Option<Epoch> {
        self.epoch
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.count.fmt(f)
    }
}

/// A position in training: the server's global step, or a worker's clock. The first is step 0.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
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
