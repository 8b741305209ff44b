//! Tracks the workers: their membership, leases, clocks and statistics.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use super::Config;
use super::departed::DepartedWorkers;
use crate::base::{Absentee, ClientId, Error, Result, Step, WorkerId, at_most};
use crate::format::{StoredWorker, ensure};
use crate::protocol::{Caller, Presence, Refusal, StalenessHistogram};

#[derive(Debug)]
pub(crate) struct WorkerRecord {
    pub(crate) presence: Presence,
    /// The client that joined last under this name.
    client: Option<ClientId>,
    /// The number of the job that this client has attached to.
    pub(crate) job: Option<u64>,
    pub(crate) clock: Step,
    pub(crate) last_heard: Duration,
    pub(crate) last_timestamp: Option<SystemTime>,
    /// One entry for each applied push.
    pub(crate) staleness: StalenessHistogram,
    pub(crate) refusals: BTreeMap<Refusal, u64>,
    pub(crate) waited: Duration,
    /// The moment up to which `waited` has been counted.
    pub(crate) waited_until: Duration,
}

#[derive(Debug)]
pub(crate) struct Roster {
    members: BTreeMap<WorkerId, ClientId>,
    /// The records of members, former members and guests.
    records: BTreeMap<WorkerId, WorkerRecord>,
    former: DepartedWorkers<WorkerId>,
    limit: usize,
    lease: Duration,
    /// A lower bound on when a lease runs out. Renewals may leave it too early, which only costs an extra check.
    earliest_expiry: Duration,
    /// The first `expected` names that joined.
    arrivals: BTreeSet<WorkerId>,
    expected: usize,
}

impl Roster {
    /// The first step waits for `expected` workers to join.
    pub(crate) fn new(config: &Config, expected: usize) -> Self {
        Self {
            members: BTreeMap::new(),
            records: BTreeMap::new(),
            former: DepartedWorkers::new(config.limits.former_workers),
            limit: config.limits.workers,
            arrivals: BTreeSet::new(),
            expected,
            lease: config.settings.lease,
            earliest_expiry: Duration::MAX,
        }
    }

    /// Adds a member whose name is free.
    pub(crate) fn add(
        &mut self,
        worker: &WorkerId,
        client: ClientId,
        clock: Step,
        now: Duration,
    ) -> Result<()> {
        self.check_single(worker, client)?;
        at_most("workers", self.members.len() + 1, self.limit)?;
        self.members.insert(worker.clone(), client);
        self.former.remove(worker);
        let record = self.records.entry(worker.clone()).or_insert_with(|| WorkerRecord::new(now));
        (record.presence, record.clock, record.last_heard) = (Presence::Member, clock, now);
        if record.client.replace(client) != Some(client) {
            record.job = None;
        }
        self.earliest_expiry = self.earliest_expiry.min(now + self.lease);
        if self.unjoined() > 0 {
            self.arrivals.insert(worker.clone());
        }
        Ok(())
    }

    /// Fails if `client` is a member under another name.
    fn check_single(&self, worker: &WorkerId, client: ClientId) -> Result<()> {
        match self.members.iter().find(|(name, other)| **other == client && *name != worker) {
            Some((name, _)) => Err(Error::invalid(format!(
                "this client is worker {name:?}, so it cannot join as {worker:?} too"
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn remove(&mut self, worker: &WorkerId, presence: Presence) {
        self.members.remove(worker);
        self.records.get_mut(worker).expect("a member has a record").presence = presence;
        self.retire(worker);
    }

    /// Starts a record for a guest who pushes.
    pub(crate) fn note_guest(&mut self, worker: &WorkerId, now: Duration) {
        if !self.records.contains_key(worker) {
            self.records.insert(worker.clone(), WorkerRecord::new(now));
            self.retire(worker);
        }
    }

    fn retire(&mut self, worker: &WorkerId) {
        if let Some(forgotten) = self.former.add(worker.clone()) {
            self.records.remove(&forgotten);
        }
    }

    pub(crate) fn hear(&mut self, caller: &Caller, now: Duration) {
        if let Some(record) = self.record_mut(caller) {
            record.last_heard = now;
        }
    }

    /// The client that is a member under this name.
    pub(crate) fn client(&self, worker: &WorkerId) -> Option<ClientId> {
        self.members.get(worker).copied()
    }

    pub(crate) fn is_member(&self, caller: &Caller) -> bool {
        caller.client.is_some() && self.client(&caller.worker) == caller.client
    }

    pub(crate) fn check_member(&self, caller: &Caller) -> Result<()> {
        if self.is_member(caller) {
            return Ok(());
        }
        let worker = caller.worker.clone();
        let record = self.record(&worker).filter(|_| caller.client.is_some());
        Err(match record.map(|record| (record.presence, record.client == caller.client)) {
            Some((Presence::Evicted, true)) => Error::Evicted { worker, lease: self.lease },
            Some((Presence::Member, _)) => Error::Replaced { worker },
            _ => Error::NotMember { worker },
        })
    }

    pub(crate) fn next_expiry(&self) -> Option<Duration> {
        (!self.members.is_empty()).then_some(self.earliest_expiry)
    }

    /// The members who have been silent for a whole lease. The caller removes them.
    pub(crate) fn expired(&mut self, now: Duration) -> Vec<WorkerId> {
        let mut expired = Vec::new();
        if self.earliest_expiry <= now {
            self.earliest_expiry = Duration::MAX;
            for member in self.members.keys() {
                match self.records[member].last_heard + self.lease {
                    expiry if expiry <= now => expired.push(member.clone()),
                    expiry => self.earliest_expiry = self.earliest_expiry.min(expiry),
                }
            }
        }
        expired
    }

    /// How many of a worker's pushes have been answered, counted from the clock that it joined at.
    pub(crate) fn clock(&self, worker: &WorkerId) -> Step {
        self.record(worker).map_or(Step::default(), |record| record.clock)
    }

    pub(crate) fn record(&self, worker: &WorkerId) -> Option<&WorkerRecord> {
        self.records.get(worker)
    }

    /// The record under the caller's name, unless it belongs to a member who is someone else.
    pub(crate) fn record_mut(&mut self, caller: &Caller) -> Option<&mut WorkerRecord> {
        let is_another =
            self.client(&caller.worker).is_some_and(|member| Some(member) != caller.client);
        self.records.get_mut(&caller.worker).filter(|_| !is_another)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = (&WorkerId, &WorkerRecord)> {
        self.records.iter()
    }

    pub(crate) fn members(&self) -> impl ExactSizeIterator<Item = &WorkerId> {
        self.members.keys()
    }

    /// The members and remembered former members, and the names that count as the expected workers.
    pub(crate) fn to_stored(&self) -> (Vec<StoredWorker>, BTreeSet<WorkerId>) {
        let stored = |worker: &WorkerId| {
            let WorkerRecord { client, presence, clock, job, .. } = self.records[worker];
            Some(StoredWorker { worker: worker.clone(), client: client?, presence, clock, job })
        };
        let workers = self.former.iter().chain(self.members()).filter_map(stored);
        (workers.collect(), self.arrivals.clone())
    }

    pub(crate) fn restore(
        &mut self,
        workers: Vec<StoredWorker>,
        mut arrivals: BTreeSet<WorkerId>,
    ) -> Result<()> {
        for StoredWorker { worker, client, presence, clock, job } in workers {
            ensure(!self.records.contains_key(&worker), "one worker twice")?;
            self.add(&worker, client, clock, Duration::ZERO)?;
            self.records.get_mut(&worker).expect("just added").job = job;
            if presence != Presence::Member {
                self.remove(&worker, presence);
            }
        }
        arrivals.extend(self.members.keys().cloned());
        self.arrivals = arrivals.into_iter().take(self.expected).collect();
        Ok(())
    }

    pub(crate) fn member_mut(&mut self, worker: &WorkerId) -> Option<&mut WorkerRecord> {
        self.records.get_mut(worker).filter(|record| record.presence == Presence::Member)
    }

    /// Gives every member a whole lease from `now`.
    pub(crate) fn renew_all(&mut self, now: Duration) {
        self.records.values_mut().for_each(|record| record.last_heard = now);
        self.earliest_expiry = now + self.lease;
    }

    /// How many of the expected workers have never joined.
    pub(crate) fn unjoined(&self) -> usize {
        self.expected - self.arrivals.len()
    }

    pub(crate) fn absentee(&self, member: &WorkerId, now: Duration) -> Absentee {
        Absentee {
            worker: member.clone(),
            last_heard: now.saturating_sub(self.records[member].last_heard),
        }
    }
}

impl WorkerRecord {
    fn new(now: Duration) -> Self {
        Self {
            presence: Presence::Guest,
            clock: Step::default(),
            last_heard: now,
            client: None,
            job: None,
            staleness: StalenessHistogram::default(),
            refusals: BTreeMap::new(),
            waited: Duration::ZERO,
            waited_until: Duration::ZERO,
            last_timestamp: None,
        }
    }
}
