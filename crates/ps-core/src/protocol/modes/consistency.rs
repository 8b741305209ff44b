//! Defines the consistency modes, which decide when a push is applied and when a pull may proceed.

use std::fmt;
use std::time::Duration;

use super::Rounds;
use crate::averaging::Merge;
use crate::base::{
    Error, Limits, MAX_TIMEOUT, Result, SettingValue, ValueKind, fraction, positive,
};

/// How a server synchronizes its workers.
// The JSON names are spelled out here, so that a new mode needs no entry in `format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Consistency {
    /// Each push is applied on arrival, as a step of its own. No worker waits for another.
    #[serde(rename = "async")]
    #[default]
    Async,
    /// Bounded staleness: like async, but a pull waits if its step is more than this many steps ahead of the slowest
    /// member.
    #[serde(rename = "bounded")]
    Bounded(u64),
    /// A step is the weighted mean of one push from each of its slots, summed in a fixed order.
    ///
    /// The slots are the members or, while a job runs, `workers` of its tasks.
    #[serde(rename = "sync")]
    #[non_exhaustive]
    Sync {
        /// How many workers the first step waits for, and how many tasks make a step of a job.
        #[serde(rename = "workers")]
        workers: usize,
        /// Lets a step close without its slowest slots.
        #[serde(rename = "quorum")]
        quorum: Option<Quorum>,
    },
    /// Nodes train locally, and the server merges their models at the end of each round.
    #[serde(rename = "rounds")]
    Rounds(Rounds),
}

impl From<Rounds> for Consistency {
    fn from(rounds: Rounds) -> Self {
        Self::Rounds(rounds)
    }
}

/// When a sync step may close although some slots are empty. Pushes for the empty slots are then refused as late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quorum {
    /// How many slots must be filled.
    pub pushes: usize,
    /// How much longer the step then waits for the remaining slots.
    pub grace: Duration,
}

impl Consistency {
    /// Sync steps that wait for all of their slots.
    pub fn sync(workers: usize) -> Self {
        Self::Sync { workers, quorum: None }
    }

    /// Sync steps that close `grace` after `pushes` of their slots are filled.
    pub fn quorum(workers: usize, pushes: usize, grace: Duration) -> Self {
        Self::Sync { workers, quorum: Some(Quorum { pushes, grace }) }
    }

    /// Whether pushes are held and merged, which is true of sync mode and of rounds.
    pub fn is_sync(self) -> bool {
        self.sync_workers().is_some()
    }

    fn sync_workers(self) -> Option<usize> {
        match self {
            Self::Sync { workers, .. } | Self::Rounds(Rounds { nodes: workers, .. }) => {
                Some(workers)
            }
            Self::Async | Self::Bounded(_) => None,
        }
    }

    pub(crate) fn check(self, limits: &Limits) -> Result<()> {
        let Some(workers) = self.sync_workers() else { return Ok(()) };
        if !(1..=limits.workers).contains(&workers) {
            return Err(Error::invalid(format!(
                "sync steps and rounds need 1 to {} workers, got {workers}",
                limits.workers
            )));
        }
        match self {
            Self::Sync { quorum: Some(Quorum { pushes, .. }), .. }
                if !(1..=workers).contains(&pushes) =>
            {
                Err(Error::invalid(format!(
                    "a quorum of {workers} workers needs 1 to {workers} pushes, got {pushes}"
                )))
            }
            Self::Sync { quorum: Some(Quorum { grace, .. }), .. } if grace > MAX_TIMEOUT => {
                Err(Error::invalid("a quorum's grace can be at most 7 days"))
            }
            Self::Rounds(rounds) => rounds.check(limits.workers),
            Self::Async | Self::Bounded(_) | Self::Sync { .. } => Ok(()),
        }
    }
}

/// Parses the name of a mode. Sync and rounds are returned with 0 workers, and the caller fills in the number.
impl SettingValue for Consistency {
    const KIND: ValueKind = ValueKind::Text("async|bounded:S|sync|rounds");

    fn parse(text: &str) -> Result<Self, String> {
        match (text, text.strip_prefix("bounded:").map(str::parse)) {
            ("async", _) => Ok(Self::Async),
            (_, Some(Ok(steps))) => Ok(Self::Bounded(steps)),
            ("sync", _) => Ok(Self::sync(0)),
            ("rounds", _) => Ok(Rounds::new(0, Merge::default()).into()),
            _ => Err("expected async, bounded:S, sync or rounds".into()),
        }
    }
}

impl fmt::Display for Consistency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Async => f.write_str("async"),
            Self::Bounded(steps) => write!(f, "bounded:{steps}"),
            Self::Rounds(Rounds { merge, buffer: Some(updates), .. }) => {
                write!(f, "rounds of {} with a buffer of {updates}", merge.strategy)
            }
            Self::Rounds(rounds) => write!(f, "rounds of {}", rounds.merge.strategy),
            Self::Sync { quorum: None, .. } => f.write_str("sync"),
            Self::Sync { workers, quorum: Some(quorum) } => {
                write!(f, "sync with a quorum of {} in {workers}", quorum.pushes)
            }
        }
    }
}

/// How the learning rate of a stale gradient is lowered. Staleness is counted for each table.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum DelayCompensation {
    /// The learning rate is not lowered.
    #[default]
    None,
    /// Multiplies the learning rate by `1 / (1 + a * staleness)`. The field is `a`, which must be above 0.
    Inverse(f64),
    /// Multiplies the learning rate by `base ^ staleness`. The field is `base`, which must be at least 0 and below 1.
    Exponential(f64),
}

impl DelayCompensation {
    /// The factor by which the learning rate is multiplied.
    pub(crate) fn factor(self, staleness: u64) -> f64 {
        match self {
            Self::None => 1.0,
            Self::Inverse(strength) => (1.0 + strength * staleness as f64).recip(),
            Self::Exponential(base) => base.powf(staleness as f64),
        }
    }

    pub(crate) fn check(self) -> Result<()> {
        match self {
            Self::None => Ok(()),
            Self::Inverse(strength) => {
                positive("the strength of inverse delay compensation", strength)
            }
            Self::Exponential(base) => fraction("the base of exponential delay compensation", base),
        }
    }
}

/// Parses a number as the strength of inverse compensation.
impl SettingValue for DelayCompensation {
    const KIND: ValueKind = ValueKind::Number;

    fn parse(text: &str) -> Result<Self, String> {
        f64::parse(text).map(Self::Inverse)
    }
}
