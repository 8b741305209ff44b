//! Links incremental checkpoints to the earlier ones that they build on, and decides when a new chain starts.

use ps_core::advanced::UnsavedBytes;
use serde::{Deserialize, Serialize};

use super::Digest;

/// A checkpoint below this size is always full, since that costs little and depends on no other.
const LEAST_INCREMENTAL_BYTES: u64 = 1 << 20;
/// A chain of this many incremental checkpoints is compacted. It can reach twice as many if the server keeps stopping first.
const MOST_INCREMENTS: usize = 8;

/// A full checkpoint and the incremental ones after it, oldest first. An empty chain has nothing to build on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Chain(pub(super) Vec<Link>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Link {
    pub(super) number: u64,
    pub(super) files: Vec<Digest>,
}

impl Link {
    pub(super) fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }
}

impl Chain {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The numbers of the chain's checkpoints, oldest first.
    pub(crate) fn numbers(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|link| link.number)
    }

    /// Whether the next checkpoint should hold only what has changed.
    pub(super) fn should_grow(&self, UnsavedBytes { full, incremental, .. }: UnsavedBytes) -> bool {
        (1..=2 * MOST_INCREMENTS).contains(&self.0.len())
            && full >= LEAST_INCREMENTAL_BYTES
            && incremental <= full / 2
    }

    /// Whether recovery would have so much to read that a full checkpoint should follow at once.
    pub(crate) fn needs_compaction(&self) -> bool {
        self.0.split_first().is_some_and(|(full, increments)| {
            increments.len() >= MOST_INCREMENTS
                || increments.iter().map(Link::bytes).sum::<u64>() > full.bytes()
        })
    }
}
