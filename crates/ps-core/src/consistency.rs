//! When a push is applied, and when a pull may go ahead.

use std::fmt;

use crate::{Error, Limits, Result};

/// How a server keeps its workers in step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consistency {
    /// Each push is applied on arrival, as a step of its own. Nobody waits.
    #[default]
    Async,
    /// A step is the mean of one push from each of its slots, summed in a fixed order.
    ///
    /// The slots are the workers that have joined or, while a job runs, `workers` of its tasks.
    Sync {
        /// How many workers the first step waits for, and how many tasks make a step of a job.
        workers: usize,
    },
}

impl Consistency {
    /// Sync steps of `workers` workers.
    pub fn sync(workers: usize) -> Self {
        Self::Sync { workers }
    }

    /// Whether pushes are held and averaged.
    pub fn is_sync(self) -> bool {
        matches!(self, Self::Sync { .. })
    }

    pub(crate) fn check(self, limits: &Limits) -> Result<()> {
        let most = limits.workers;
        match self {
            Self::Sync { workers } if !(1..=most).contains(&workers) => {
                Err(Error::invalid(format!("sync steps need 1 to {most} workers, got {workers}")))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Consistency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Async => "async",
            Self::Sync { .. } => "sync",
        })
    }
}
