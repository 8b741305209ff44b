//! The three positions in a server's log, and the invariants between them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use ps_core::advanced::ShardWork;

/// The positions in a server's log. Each position counts log records over all runs of the server.
///
/// - `applied <= durable <= decided`, and no position ever falls.
/// - No answer reveals a record beyond `durable`. So what was acknowledged survives a crash.
/// - The shards may run a record while the journal syncs it, but it counts as applied only after both.
///
/// Part of the advanced layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogPositions {
    /// The sequencer has committed this many records, which can no longer be refused.
    pub decided: u64,
    /// The journal has synced this many records. Without a journal, this position follows `decided`.
    pub durable: u64,
    /// The end of the latest record that is durable, has been run by all of its shards, and may be answered. An
    /// earlier record may still be running on other shards.
    pub applied: u64,
}

/// The [`LogPositions`] of a running server. One thread at a time advances `decided`, and likewise `durable`.
#[derive(Debug)]
pub(crate) struct Positions {
    decided: AtomicU64,
    durable: AtomicU64,
    applied: AtomicU64,
}

impl Positions {
    /// The positions of a run that starts with `recovered` records.
    pub(super) fn at(recovered: u64) -> Self {
        let [decided, durable, applied] = [recovered; 3].map(AtomicU64::new);
        Self { decided, durable, applied }
    }

    pub(super) fn mark_decided<W>(&self, work: &ShardWork<W>) {
        assert!(self.decided.load(Acquire) <= work.position(), "records are decided in order");
        self.decided.store(work.position(), Release);
    }

    pub(super) fn mark_durable<W>(&self, work: &ShardWork<W>) {
        let allowed = self.durable.load(Acquire)..=self.decided.load(Acquire);
        assert!(allowed.contains(&work.position()), "decided records become durable in order");
        self.durable.store(work.position(), Release);
    }

    /// Called just before the work's callers are answered.
    pub(super) fn mark_applied<W>(&self, work: &ShardWork<W>) {
        assert!(
            work.position() <= self.durable.load(Acquire),
            "no answer comes before its record is durable"
        );
        self.applied.fetch_max(work.position(), AcqRel);
    }

    /// Reads the lowest position first, so that the invariants hold in the result.
    pub(crate) fn get(&self) -> LogPositions {
        let [applied, durable, decided] =
            [&self.applied, &self.durable, &self.decided].map(|position| position.load(Acquire));
        LogPositions { decided, durable, applied }
    }
}
