//! Stores the calls that wait for other workers. A wait is a stored call, never a parked thread, and each has a
//! deadline, so every wait ends.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::base::{Result, Step, TableName, Task, WorkerId, at_most};
use crate::memory::Reservation;
use crate::protocol::{Batch, CallId, Caller, Receipt, Response};
use crate::table::{ShardSet, Table};
use crate::validate::{PushBody, PushLabel, ValidatedRead, ValidatedRequest};

/// The driver's handle on a call that is owed an answer.
pub trait Waiter {
    /// The request now waits for other workers, so it must stop counting against the server's queues, or it could block
    /// those workers.
    fn on_hold(&mut self) {}

    /// The request goes to the shards, so it counts against the server's queues even if it was on hold.
    fn on_admit(&mut self) {}
}

/// A call that is owed an answer.
#[derive(Debug)]
pub(crate) struct PendingCall<W> {
    pub(crate) caller: Caller,
    pub(crate) waiter: W,
    pub(crate) submitted: Duration,
    pub(crate) deadline: Duration,
    pub(crate) held_since: Option<Duration>,
    /// On the first server of a group, what the call has on the other servers.
    pub(crate) parts: Option<Box<GroupParts>>,
}

impl<W> PendingCall<W> {
    pub(crate) fn receipts(&self) -> &[Receipt] {
        self.parts.as_ref().map_or(&[], |parts| &parts.receipts)
    }
}

/// What a call of a group has on the other servers.
#[derive(Debug)]
pub(crate) struct GroupParts {
    pub(crate) id: CallId,
    /// The staged parts that no entry has applied or dropped yet.
    pub(crate) receipts: Vec<Receipt>,
    /// The servers on which the call has staged a part, each with how many entries it had applied.
    pub(crate) known: Vec<(usize, u64)>,
    /// The followers on which a read awaits its place, or `None` if the group is not ready to be read.
    pub(crate) readers: Option<Vec<usize>>,
    pub(crate) created: Option<TableName>,
}

/// A follower's part of a pull or of a view, which waits for its place in the group's log.
#[derive(Debug)]
pub(crate) struct AwaitedRead<W> {
    pub(crate) call: PendingCall<W>,
    pub(crate) request: ValidatedRequest,
}

/// A batch for a follower, and the read whose place is its end.
#[derive(Debug)]
pub(crate) struct Delivery<W> {
    pub(crate) call: PendingCall<W>,
    pub(crate) batch: Batch,
    pub(crate) read: Option<CallId>,
}

/// A push's place in a sync step or a round. Gradients are summed in slot order, whatever their order of arrival.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Slot {
    Task(Task),
    Worker(WorkerId),
}

impl Slot {
    pub(crate) fn of(caller: &Caller, label: PushLabel) -> Self {
        label.task.map_or_else(|| Self::Worker(caller.worker.clone()), Self::Task)
    }
}

/// A push that has passed every check, and waits only for the rest of its step.
#[derive(Debug)]
pub(crate) struct AcceptedPush<W> {
    pub(crate) call: PendingCall<W>,
    pub(crate) label: PushLabel,
    pub(crate) body: PushBody,
    pub(crate) room: Room,
}

/// The memory for one push's new rows.
#[derive(Debug, Default)]
pub(crate) struct Room {
    pub(crate) reservation: Reservation,
    /// For some tables, the version through which rows must expire when the push is applied.
    pub(crate) early_expiries: Vec<(Arc<Table>, u64)>,
}

/// A pull, or the second half of a push that asked for weights.
#[derive(Debug)]
pub(crate) struct PendingPull<W> {
    pub(crate) call: PendingCall<W>,
    /// The response that receives the weights.
    pub(crate) response: Response,
    pub(crate) reads: Vec<ValidatedRead>,
    pub(crate) step: Step,
    /// The shards that must have applied the preceding push before the call is answered, even with an error.
    pub(crate) after: ShardSet,
}

#[derive(Debug)]
pub(crate) struct HeldCalls<W> {
    pub(crate) pushes: BTreeMap<Slot, AcceptedPush<W>>,
    /// Sorted by step.
    pub(crate) pulls: VecDeque<PendingPull<W>>,
    /// The lease requests: at most one for each worker, oldest first.
    pub(crate) leases: VecDeque<PendingCall<W>>,
    pub(crate) reads: BTreeMap<CallId, AwaitedRead<W>>,
    /// The batches that wait while a follower pauses for a checkpoint. They keep their credit, which bounds them.
    pub(crate) deliveries: Vec<Delivery<W>>,
    limit: usize,
    /// A lower bound on the held calls' deadlines. Serving a call may leave it too early, which is harmless.
    earliest: Duration,
}

impl<W: Waiter> HeldCalls<W> {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            pushes: BTreeMap::new(),
            pulls: VecDeque::new(),
            leases: VecDeque::new(),
            reads: BTreeMap::new(),
            deliveries: Vec::new(),
            limit,
            earliest: Duration::MAX,
        }
    }

    /// Fails if no more pulls can be held. Pushes and leases are bounded by the number of workers.
    pub(crate) fn check_room(&self) -> Result<()> {
        at_most("held pulls", self.pulls.len() + self.reads.len() + 1, self.limit)
    }

    /// Starts the wait of a request that is about to be stored.
    pub(crate) fn begin(&mut self, call: &mut PendingCall<W>, now: Duration) {
        call.held_since = Some(now);
        self.earliest = self.earliest.min(call.deadline);
        call.waiter.on_hold();
    }

    pub(crate) fn hold_delivery(&mut self, delivery: Delivery<W>) {
        self.earliest = self.earliest.min(delivery.call.deadline);
        self.deliveries.push(delivery);
    }

    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        self.calls().next().map(|_| self.earliest)
    }

    /// Makes the next deadline exact again, after calls have been withdrawn.
    pub(crate) fn update_deadline(&mut self) {
        self.earliest = self.calls().map(|call| call.deadline).min().unwrap_or(Duration::MAX);
    }

    pub(crate) fn release_memory(&mut self) {
        for AcceptedPush { body, .. } in self.pushes.values_mut() {
            body.updates.iter_mut().for_each(|update| update.gradient.release_memory());
            body.reads.iter_mut().for_each(ValidatedRead::release_memory);
        }
        for pull in &mut self.pulls {
            pull.reads.iter_mut().for_each(ValidatedRead::release_memory);
        }
    }

    pub(crate) fn calls(&self) -> impl Iterator<Item = &PendingCall<W>> {
        let pushes = self.pushes.values().map(|push| &push.call);
        let of_a_follower = self
            .reads
            .values()
            .map(|read| &read.call)
            .chain(self.deliveries.iter().map(|delivery| &delivery.call));
        pushes
            .chain(self.pulls.iter().map(|pull| &pull.call))
            .chain(&self.leases)
            .chain(of_a_follower)
    }
}

/// What a consistency mode may know of the held calls.
pub(crate) trait Waits {
    /// How many slots of the open step have a push.
    fn filled(&self) -> usize;
    /// How many of those pushes only sit a round out.
    fn sitting_out(&self) -> usize;
    /// Whether `worker` has pushed an update, or `None` if it has pushed nothing.
    fn has_update(&self, worker: &WorkerId) -> Option<bool>;
    fn is_filled(&self, slot: &Slot) -> bool;
    /// The earliest step that a held pull is for.
    fn first_pull(&self) -> Option<Step>;
    /// Whether any worker is waiting to lease a task.
    fn has_leases(&self) -> bool;
}

impl<W> Waits for HeldCalls<W> {
    fn filled(&self) -> usize {
        self.pushes.len()
    }

    fn sitting_out(&self) -> usize {
        self.pushes.values().filter(|push| push.body.weight == 0.0).count()
    }

    fn has_update(&self, worker: &WorkerId) -> Option<bool> {
        self.pushes.get(&Slot::Worker(worker.clone())).map(|push| push.body.weight > 0.0)
    }

    fn is_filled(&self, slot: &Slot) -> bool {
        self.pushes.contains_key(slot)
    }

    fn first_pull(&self) -> Option<Step> {
        self.pulls.front().map(|pull| pull.step)
    }

    fn has_leases(&self) -> bool {
        !self.leases.is_empty()
    }
}
