//! The requests that wait for other workers. A wait is a stored request, never a parked thread.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use super::Waiter;
use crate::connection::Caller;
use crate::engine::command::{PushBody, PushLabel};
use crate::engine::fetch::Fetch;
use crate::engine::memory::Reservation;
use crate::engine::shard_set::ShardSet;
use crate::error::{Error, Result};
use crate::id::WorkerId;
use crate::job::Task;
use crate::limits::at_most;
use crate::response::Response;
use crate::version::Step;

/// Someone who is owed an answer.
#[derive(Debug)]
pub(super) struct Asker<W> {
    pub(super) caller: Caller,
    pub(super) waiter: W,
    pub(super) submitted: Duration,
    pub(super) deadline: Duration,
    pub(super) held_since: Option<Duration>,
}

/// A place in a sync step. Their order is the order of summation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Slot {
    Task(Task),
    Worker(WorkerId),
}

/// A push that nothing but the rest of its step keeps from being applied.
#[derive(Debug)]
pub(super) struct AcceptedPush<W> {
    pub(super) asker: Asker<W>,
    pub(super) label: PushLabel,
    pub(super) body: PushBody,
    pub(super) reservation: Reservation,
}

/// A pull, or the second half of a push that asked for weights.
#[derive(Debug)]
pub(super) struct PendingPull<W> {
    pub(super) asker: Asker<W>,
    /// What the weights are put into.
    pub(super) response: Response,
    pub(super) fetches: Vec<Fetch>,
    pub(super) step: Step,
    /// The shards that must have finished its push before it is answered, whatever the answer.
    pub(super) after: ShardSet,
}

#[derive(Debug)]
pub(super) struct Held<W> {
    pub(super) pushes: BTreeMap<Slot, AcceptedPush<W>>,
    /// Sorted by step.
    pub(super) pulls: VecDeque<PendingPull<W>>,
    /// At most one for each worker, oldest first.
    pub(super) leases: VecDeque<Asker<W>>,
    limit: usize,
    /// No deadline is earlier. Requests that are served leave it too early, which is harmless.
    earliest: Duration,
}

pub(super) enum Withdrawn<W> {
    Push(AcceptedPush<W>),
    Pull(PendingPull<W>),
    Lease(Asker<W>),
}

impl<W: Waiter> Held<W> {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            pushes: BTreeMap::new(),
            pulls: VecDeque::new(),
            leases: VecDeque::new(),
            limit,
            earliest: Duration::MAX,
        }
    }

    /// Fails if no more pulls can be held. Pushes and leases are bounded by the number of workers.
    pub(super) fn check_room(&self) -> Result<()> {
        at_most("held pulls", self.pulls.len() + 1, self.limit)
    }

    /// Starts the wait of a request that is about to be stored.
    pub(super) fn begin(&mut self, asker: &mut Asker<W>, now: Duration) {
        asker.held_since = Some(now);
        self.earliest = self.earliest.min(asker.deadline);
        asker.waiter.on_hold();
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.askers().next().map(|_| self.earliest)
    }

    /// Removes each request for which `verdict` gives an error.
    pub(super) fn take_refused(
        &mut self,
        verdict: impl Fn(&Asker<W>) -> Option<Error>,
    ) -> Vec<(Withdrawn<W>, Error)> {
        let mut refused = Vec::new();
        for (slot, push) in mem::take(&mut self.pushes) {
            match verdict(&push.asker) {
                Some(error) => refused.push((Withdrawn::Push(push), error)),
                None => drop(self.pushes.insert(slot, push)),
            }
        }
        for pull in mem::take(&mut self.pulls) {
            match verdict(&pull.asker) {
                Some(error) => refused.push((Withdrawn::Pull(pull), error)),
                None => self.pulls.push_back(pull),
            }
        }
        for asker in mem::take(&mut self.leases) {
            match verdict(&asker) {
                Some(error) => refused.push((Withdrawn::Lease(asker), error)),
                None => self.leases.push_back(asker),
            }
        }
        self.earliest = self.askers().map(|asker| asker.deadline).min().unwrap_or(Duration::MAX);
        refused
    }

    pub(super) fn release_memory(&mut self) {
        for AcceptedPush { body, .. } in self.pushes.values_mut() {
            body.updates.iter_mut().for_each(|update| update.gradient.release_memory());
            body.fetches.iter_mut().for_each(Fetch::release_memory);
        }
        self.pulls.iter_mut().flat_map(|pull| &mut pull.fetches).for_each(Fetch::release_memory);
    }

    fn askers(&self) -> impl Iterator<Item = &Asker<W>> {
        let pushes = self.pushes.values().map(|push| &push.asker);
        pushes.chain(self.pulls.iter().map(|pull| &pull.asker)).chain(&self.leases)
    }
}
