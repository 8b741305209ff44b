//! The requests that wait for other workers. A wait is a stored request, never a parked thread.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use super::Waiter;
use crate::engine::Fetch;
use crate::engine::validate::{PushBody, PushLabel};
use crate::limits::at_most;
use crate::{Caller, Error, Result, Step, Task, WorkerId};

/// Someone who is owed an answer.
#[derive(Debug)]
pub(super) struct Asker<W> {
    pub(super) caller: Caller,
    pub(super) waiter: W,
    pub(super) submitted: Duration,
    pub(super) deadline: Duration,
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
    pub(super) staleness: u64,
}

#[derive(Debug)]
pub(super) struct HeldPull<W> {
    pub(super) asker: Asker<W>,
    pub(super) fetches: Vec<Fetch>,
    pub(super) step: Step,
}

#[derive(Debug)]
pub(super) struct Held<W> {
    pub(super) pushes: BTreeMap<Slot, AcceptedPush<W>>,
    /// Sorted by step.
    pub(super) pulls: VecDeque<HeldPull<W>>,
    /// At most one for each worker, oldest first.
    pub(super) leases: VecDeque<Asker<W>>,
    limit: usize,
    /// No deadline is earlier. Requests that are served leave it too early, which is harmless.
    earliest: Duration,
}

type RefusedPushes<W> = Vec<(Asker<W>, PushLabel, Error)>;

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
    pub(super) fn begin(&mut self, asker: &mut Asker<W>) {
        self.earliest = self.earliest.min(asker.deadline);
        asker.waiter.on_hold();
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.askers().next().map(|_| self.earliest)
    }

    /// Removes each request for which `verdict` gives an error: the pushes, and the others.
    pub(super) fn take_refused(
        &mut self,
        verdict: impl Fn(&Asker<W>) -> Option<Error>,
    ) -> (RefusedPushes<W>, Vec<(Asker<W>, Error)>) {
        let (mut pushes, mut others) = (Vec::new(), Vec::new());
        for (slot, push) in mem::take(&mut self.pushes) {
            match verdict(&push.asker) {
                Some(error) => pushes.push((push.asker, push.label, error)),
                None => drop(self.pushes.insert(slot, push)),
            }
        }
        for pull in mem::take(&mut self.pulls) {
            match verdict(&pull.asker) {
                Some(error) => others.push((pull.asker, error)),
                None => self.pulls.push_back(pull),
            }
        }
        for asker in mem::take(&mut self.leases) {
            match verdict(&asker) {
                Some(error) => others.push((asker, error)),
                None => self.leases.push_back(asker),
            }
        }
        self.earliest = self.askers().map(|asker| asker.deadline).min().unwrap_or(Duration::MAX);
        (pushes, others)
    }

    fn askers(&self) -> impl Iterator<Item = &Asker<W>> {
        let pushes = self.pushes.values().map(|push| &push.asker);
        pushes.chain(self.pulls.iter().map(|pull| &pull.asker)).chain(&self.leases)
    }
}
