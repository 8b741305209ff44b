//! Tracks how current a replica is, whether it may be promoted, and whether a copy may replace its state.

use std::time::Duration;

use crate::base::{Epoch, Error, Position, Result, Seconds, Step};
use crate::protocol::{BatchId, Confirm, Fetch, Holdings, LogBatch, Replicate, ServerInfo};

/// A replica that has heard nothing for this long no longer assumes that it is current.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// What one run of a replica knows of its primary.
#[derive(Debug)]
pub struct Follower {
    /// This server.
    pub me: ServerInfo,
    session: Epoch,
    is_standby: bool,
    heard: Option<Heard>,
    /// How many records the replica has applied.
    applied: u64,
    /// When the replica last had all that it could have, or else when it started.
    current_at: Duration,
    is_in_step: bool,
}

/// The latest batch that has arrived. It may not have been applied yet.
#[derive(Clone, Copy, Debug)]
struct Heard {
    batch: BatchId,
    end: u64,
    step: Step,
    term: u64,
    is_in_step: bool,
    at: Duration,
}

/// What a replica does when the log of the server that it follows does not continue its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Replaces its state by a copy.
    Copy {
        /// Whether the old state may have acknowledged changes that the copy lacks, and so must be set aside on disk.
        loses_changes: bool,
    },
    /// Keeps its state, which the other server lacks.
    Refuse {
        /// The reason, and what to do.
        reason: String,
        /// The term with which to fence the other server, if that takes itself for the primary of this history.
        fence: Option<u64>,
    },
}

impl Follower {
    /// The run `session` of a replica that has `applied` so many records.
    pub fn new(
        now: Duration,
        me: ServerInfo,
        session: Epoch,
        is_standby: bool,
        applied: u64,
    ) -> Self {
        Self { me, session, is_standby, heard: None, applied, current_at: now, is_in_step: false }
    }

    /// Whether the replica is a standby.
    pub fn is_standby(&self) -> bool {
        self.is_standby
    }

    /// The call for the records from `after` on.
    pub fn fetch(&self, after: Position) -> Replicate {
        let Self { session, is_standby, .. } = *self;
        let seen = self.heard.map(|heard| heard.batch);
        Replicate::Fetch(Fetch { replica: self.me.clone(), session, is_standby, after, seen })
    }

    /// Notes that `batch` has arrived.
    pub fn hear(&mut self, now: Duration, batch: &LogBatch) {
        let &LogBatch { id, end, step, term, is_in_step, .. } = batch;
        self.heard = Some(Heard { batch: id, end, step, term, is_in_step, at: now });
    }

    /// Notes that the replica has applied `batch`, and returns the call that a standby makes once the batch is durable.
    pub fn advance(&mut self, now: Duration, batch: &LogBatch) -> Option<Replicate> {
        (self.applied, self.is_in_step) = (batch.next.log_len, batch.is_in_step);
        if self.lag_records() == 0 {
            self.current_at = now;
        }
        let confirm = Confirm { replica: self.me.id, batch: batch.id, log_len: self.applied };
        self.is_standby.then_some(Replicate::Confirm(confirm))
    }

    /// Notes that a copy is to replace the replica's state. What earlier batches have said does not hold for that copy.
    pub fn begin_copy(&mut self) {
        self.is_in_step = false;
        self.heard.iter_mut().for_each(|heard| heard.end = 0);
    }

    /// Notes that the replica has loaded a copy of `log_len` records.
    pub fn end_copy(&mut self, log_len: u64) {
        self.applied = log_len;
    }

    /// Ends the replica's time as a standby, and returns the call that says so. No further batch may be applied.
    pub fn leave(&mut self) -> Option<Replicate> {
        self.is_in_step = false;
        let seen = self.heard.filter(|_| self.is_standby)?.batch;
        Some(Replicate::Leave { replica: self.me.id, session: self.session, seen })
    }

    /// Whether the replica has all that the primary has acknowledged, and the primary acknowledges nothing without it.
    pub fn is_in_step(&self) -> bool {
        self.is_in_step && self.heard.is_some_and(|heard| heard.is_in_step)
    }

    /// Whether the primary is known to have all that the replica has applied.
    pub fn is_vouched_for(&self) -> bool {
        self.heard.is_some_and(|heard| heard.end >= self.applied)
    }

    /// How many records the replica is known to lack.
    pub fn lag_records(&self) -> u64 {
        self.heard.map_or(0, |heard| heard.end.saturating_sub(self.applied))
    }

    /// How long ago the replica was last known to be current, or 0 if it is now.
    pub fn lag(&self, now: Duration) -> Duration {
        let is_current = self.lag_records() == 0 && self.silent_for(now) < QUIET_TIME;
        if is_current { Duration::ZERO } else { now.saturating_sub(self.current_at) }
    }

    /// How long ago the last batch arrived.
    pub fn silent_for(&self, now: Duration) -> Duration {
        self.heard.map_or(Duration::MAX, |heard| now.saturating_sub(heard.at))
    }

    /// The term that a promotion begins, if the replica's log has reached `term`.
    pub fn next_term(&self, term: u64) -> u64 {
        term.max(self.heard.map_or(0, |heard| heard.term)).max(1) + 1
    }

    /// The refusal to promote a replica that is not in step, and is at `step`. It says what would be lost.
    pub fn refusal(&self, now: Duration, step: Step) -> Error {
        let what = if self.is_standby { "standby" } else { "read replica" };
        let loss = match self.heard {
            None => format!(
                "this {what} is at step {step} and has not heard from its primary since it started, so all that the primary \
                 has acknowledged after that step"
            ),
            Some(Heard { step: theirs, at, .. }) => format!(
                "this {what} is at step {step}, and {} ago its primary was at step {theirs} and did not wait for it, so {} \
                 log records and all that the primary has acknowledged since",
                Seconds(now.saturating_sub(at)),
                self.lag_records()
            ),
        };
        Error::NotInStep { loss }
    }

    /// How many records of `batch` a log that ends at `position` has already, or `None` if it has more than all of them. A
    /// copy may be newer than the records that were fetched while it loaded.
    pub fn overlap(batch: &LogBatch, position: Position) -> Result<Option<usize>> {
        let LogBatch { after, next, records, .. } = batch;
        let meets = |edge: &Position| edge.log_len != position.log_len || *edge == position;
        let fits = after.log_len.checked_add(records.len() as u64) == Some(next.log_len)
            && after.log_len <= position.log_len
            && meets(after)
            && meets(next);
        if !fits {
            return Err(Error::invalid("it sent records that do not continue this server's log"));
        }
        Ok((position.log_len <= next.log_len).then(|| (position.log_len - after.log_len) as usize))
    }

    /// Decides whether a copy of what the `other` server holds may replace the replica's `own` state.
    pub fn judge(&self, own: &Holdings, other: &Holdings) -> Verdict {
        let (ours, theirs) = (&own.lineage, &other.lineage);
        let loses_changes = !other.includes(own);
        let refuse = |problem: String, fence: Option<u64>| Verdict::Refuse {
            reason: format!(
                "{problem}, so this server keeps its own state; promote this server, or empty its folder and start it again"
            ),
            fence: fence.filter(|_| self.is_standby),
        };
        if own.changes.is_empty() && (ours.term == 0 || ours.origin != theirs.origin) {
            Verdict::Copy { loses_changes: false }
        } else if ours.origin != theirs.origin {
            refuse("it holds another model, or has started afresh".into(), None)
        } else if theirs.term < ours.term {
            let (stale, current) = (theirs.term, ours.term);
            refuse(
                format!("it is in term {stale}, and this server in term {current}"),
                Some(current),
            )
        } else if theirs.term == ours.term && loses_changes {
            let fence = theirs.needs(self.me.id).then_some(theirs.term + 1);
            refuse("it has lost changes that this server has".into(), fence)
        } else {
            // An orderly promotion loses only records that were never acknowledged.
            let was_awaited = theirs.leader.is_some_and(|leader| ours.needs(leader));
            let is_orderly = was_awaited && theirs.forced_term <= ours.term;
            Verdict::Copy { loses_changes: loses_changes && !is_orderly }
        }
    }
}
