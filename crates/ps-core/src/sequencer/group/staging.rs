//! The parts of writes that a server of a group holds until they are applied or dropped.

use std::time::Duration;

use crate::base::{ClientId, WorkerId};
use crate::memory::Reservation;
use crate::protocol::{CallId, WaitingPart};
use crate::shard::StagedWrite;
use crate::validate::ValidatedRequest;

/// A follower reports at most this many parts at a time, and only those that have waited this long.
const REPORTED_PARTS: usize = 64;
const REPORTED_AGE: Duration = Duration::from_secs(1);

/// Oldest first. The memory limit bounds their number.
#[derive(Debug, Default)]
pub(crate) struct Staging(pub(crate) Vec<StagedPart>);

#[derive(Debug)]
pub(crate) struct StagedPart {
    pub(crate) write: StagedWrite,
    /// On the first server, the request itself until its commit comes.
    pub(crate) request: Option<ValidatedRequest>,
    pub(crate) member: Option<(WorkerId, ClientId)>,
    pub(crate) since: Duration,
    pub(crate) deadline: Duration,
    /// The bytes that the gradients had as they were sent, and those that compression has saved.
    pub(crate) traffic: [u64; 2],
    /// For the part's values, and for what applying it adds to the tables.
    pub(crate) memory: [Reservation; 2],
}

impl StagedPart {
    /// A part that an earlier run has staged. It is overdue, since its caller has to stage it again.
    pub(crate) fn recovered(write: StagedWrite, memory: Reservation) -> Self {
        let (since, deadline, memory) =
            (Duration::ZERO, Duration::ZERO, [memory, Reservation::default()]);
        Self { write, request: None, member: None, since, deadline, traffic: [0; 2], memory }
    }
}

impl Staging {
    pub(crate) fn get(&mut self, id: CallId) -> Option<&mut StagedPart> {
        self.0.iter_mut().find(|part| part.write.id == id)
    }

    pub(crate) fn take(&mut self, id: CallId) -> Option<StagedPart> {
        self.0.iter().position(|part| part.write.id == id).map(|index| self.0.remove(index))
    }

    /// The parts that the first server should consider dropping. A follower never drops one by itself, since the commit may
    /// be on its way.
    pub(crate) fn waiting(&self, now: Duration) -> Vec<WaitingPart> {
        let old = self.0.iter().filter(|part| now >= part.deadline.min(part.since + REPORTED_AGE));
        let describe = |part: &StagedPart| WaitingPart {
            id: part.write.id,
            member: part.member.clone(),
            is_overdue: now >= part.deadline,
        };
        old.take(REPORTED_PARTS).map(describe).collect()
    }

    /// Drops those of the first server's own parts whose commit has not come, and for which `is_lost` holds.
    pub(crate) fn drop_uncommitted(&mut self, is_lost: impl Fn(&StagedPart) -> bool) {
        self.0.retain(|part| part.request.is_none() || !is_lost(part));
    }

    /// When the next of the first server's own parts is overdue.
    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        self.0.iter().filter(|part| part.request.is_some()).map(|part| part.deadline).min()
    }
}
