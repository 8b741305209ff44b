//! The log that the first server of a group keeps for one follower, until that follower has applied it.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use super::remember;
use crate::base::{Epoch, Error, MAX_BACKLOG, Position, Result};
use crate::format::{GroupChange, GroupEntry, StoredLog};
use crate::protocol::{
    Batch, CallId, CheckpointMark, GroupKey, Receipt, Report, Sealed, TableAction,
};

const MAX_BACKLOG_BYTES: usize = 32 << 20;
/// A backlog of this share of its limit is offered to any caller, even one that does not involve the follower.
const LONG_SHARE: usize = 8;
/// So that a follower that is down does not make every answer large.
const OFFER_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(crate) struct FollowerLog {
    pub(super) stored: StoredLog,
    bytes: usize,
    /// The run of the follower that last showed that it is in step. Only its receipts count.
    pub(super) run: Option<Epoch>,
    /// A part that was staged before this position may have been dropped, or its table replaced.
    oldest_usable: u64,
    /// The later dropped parts, each with the position after its entry.
    dropped: VecDeque<(CallId, u64)>,
    /// The reads whose place is the log's end.
    reads: VecDeque<CallId>,
    /// The position of this run's latest checkpoint, and whether the follower has reported one there.
    checkpoint: Option<(u64, bool)>,
    next_offer: Duration,
}

impl FollowerLog {
    pub(super) fn restore(stored: StoredLog) -> Self {
        let bytes = stored.entries.iter().map(|(_, entry)| entry.bytes()).sum();
        Self { stored, bytes, ..Self::default() }
    }

    pub(crate) fn end(&self) -> Position {
        self.stored.end()
    }

    /// How many entries the follower is known to have applied.
    pub(crate) fn applied(&self) -> u64 {
        self.stored.applied.log_len
    }

    /// Whether the backlog has reached `numerator / denominator` of its limit.
    fn reaches(&self, numerator: usize, denominator: usize) -> bool {
        self.stored.entries.len() * denominator >= MAX_BACKLOG * numerator
            || self.bytes * denominator >= MAX_BACKLOG_BYTES * numerator
    }

    pub(crate) fn is_full(&self) -> bool {
        self.reaches(1, 1)
    }

    /// Whether dropping the part `id` is worth an entry, which it is not if one beyond `known` entries drops it already.
    /// A part that a full log cannot drop is reported again later.
    pub(crate) fn should_drop(&self, id: CallId, known: u64) -> bool {
        !self.reaches(2, 1)
            && !self.dropped.iter().any(|&(other, after)| other == id && after > known)
    }

    /// Completes `entry`, adds it to the log, and returns it as sealed.
    pub(crate) fn append(&mut self, mut entry: GroupEntry, key: Option<GroupKey>) -> Sealed {
        (entry.after, entry.reads) = (self.end(), mem::take(&mut self.reads).into());
        entry.checkpoint = self.is_at_checkpoint().then(|| self.stored.common.clone());
        let after = entry.after.log_len + 1;
        let replaces_tables = |action: &TableAction| {
            !matches!(action, TableAction::Snapshot(_) | TableAction::DropSnapshot(_))
        };
        match (&entry.changes[..], &entry.parts[..]) {
            ([GroupChange::Manage(action)], _) if replaces_tables(action) => {
                self.oldest_usable = after
            }
            ([], &[Some(id)]) => {
                let forgotten = remember(&mut self.dropped, (id, after));
                self.oldest_usable =
                    self.oldest_usable.max(forgotten.map_or(0, |(_, after)| after));
            }
            _ => {}
        }
        let sealed = Sealed::new(&entry, key);
        self.push(entry.run, sealed.clone());
        sealed
    }

    pub(crate) fn push(&mut self, run: Epoch, entry: Sealed) {
        self.bytes += entry.bytes();
        self.stored.entries.push_back((run, entry));
    }

    /// Forgets the entries before position `applied`.
    pub(crate) fn trim(&mut self, applied: u64) {
        while self.applied() < applied
            && let Some((epoch, entry)) = self.stored.entries.pop_front()
        {
            self.bytes -= entry.bytes();
            self.stored.applied = Position { epoch, log_len: self.applied() + 1 };
        }
    }

    /// Starts a run of the first server, which does not know what earlier runs have dropped.
    pub(crate) fn resume(&mut self) {
        self.oldest_usable = self.end().log_len;
    }

    pub(crate) fn place_read(&mut self, id: CallId) {
        remember(&mut self.reads, id);
    }

    pub(crate) fn place_checkpoint(&mut self) {
        if !self.is_at_checkpoint() {
            self.checkpoint = Some((self.end().log_len, false));
        }
    }

    fn is_at_checkpoint(&self) -> bool {
        self.checkpoint.is_some_and(|(position, _)| position == self.end().log_len)
    }

    /// The position of this run's latest checkpoint, if the follower has taken one there too.
    pub(super) fn matched_checkpoint(&self) -> Option<u64> {
        self.checkpoint.filter(|&(_, is_matched)| is_matched).map(|(position, _)| position)
    }

    /// Fails if the follower has a history that this log does not. Returns whether its position is still in the log.
    pub(crate) fn check_position(&self, &Report { server, position, .. }: &Report) -> Result<bool> {
        let Some(index) = position.log_len.checked_sub(self.applied()) else { return Ok(false) };
        let runs = self.stored.entries.iter().map(|&(run, _)| run);
        if [self.stored.applied.epoch].into_iter().chain(runs).nth(index as usize)
            == Some(position.epoch)
        {
            return Ok(true);
        }
        let cause = "it has changes that the first server has lost".into();
        Err(Error::OutOfStep { server, cause })
    }

    /// Takes in a report whose position has been [checked](Self::check_position).
    pub(crate) fn acknowledge(&mut self, report: &Report) {
        self.run = Some(report.run);
        self.trim(report.position.log_len);
        if let Some((position, is_matched)) = &mut self.checkpoint {
            *is_matched |= report.checkpoint == Some(*position);
        }
    }

    /// Whether the follower is certain to still hold the part, and to be able to apply it.
    pub(crate) fn honours(&self, receipt: &Receipt) -> bool {
        let mut since = self.dropped.iter().rev().take_while(|(_, after)| *after > receipt.applied);
        self.run == Some(receipt.run)
            && receipt.applied >= self.oldest_usable
            && since.all(|(id, _)| *id != receipt.id)
    }

    /// Whether a caller that does not involve the follower should deliver its log.
    pub(crate) fn wants_delivery(&mut self, now: Duration) -> bool {
        let lacks_checkpoint = self
            .checkpoint
            .is_some_and(|(position, is_matched)| !is_matched && position >= self.applied());
        let is_due = now >= self.next_offer && (self.reaches(1, LONG_SHARE) || lacks_checkpoint);
        if is_due {
            self.next_offer = now + OFFER_INTERVAL;
        }
        is_due
    }

    /// The entries for the follower `server`, which has applied at least `known`.
    pub(crate) fn batch(
        &self,
        server: usize,
        known: u64,
        run: Epoch,
        key: Option<GroupKey>,
    ) -> Batch {
        let (start, end) = (known.clamp(self.applied(), self.end().log_len), self.end());
        let entries = self.stored.entries.range((start - self.applied()) as usize..);
        Batch {
            run,
            start,
            entries: entries.map(|(_, entry)| entry.clone()).collect(),
            end,
            checkpoint: self.is_at_checkpoint().then(|| {
                Sealed::new(
                    &CheckpointMark { server, position: end, common: self.stored.common.clone() },
                    key,
                )
            }),
        }
    }
}
