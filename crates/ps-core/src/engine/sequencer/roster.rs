//! Who the workers are, and what each has done.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use super::Config;
use super::former::Former;
use crate::limits::at_most;
use crate::{Absentee, Caller, ClientId, Consistency, Error, Presence, Result, Step, WorkerId};

#[derive(Debug)]
pub(super) struct Record {
    pub(super) presence: Presence,
    pub(super) clock: Step,
    pub(super) last_heard: Duration,
    pub(super) pushes: u64,
    pub(super) last_timestamp: Option<SystemTime>,
}

#[derive(Debug)]
pub(super) struct Roster {
    members: BTreeMap<WorkerId, ClientId>,
    /// Of members, former members and guests.
    records: BTreeMap<WorkerId, Record>,
    former: Former<WorkerId>,
    limit: usize,
    /// The first `expected` names that joined.
    arrivals: BTreeSet<WorkerId>,
    expected: usize,
}

impl Roster {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            members: BTreeMap::new(),
            records: BTreeMap::new(),
            former: Former::new(config.limits.former_workers),
            limit: config.limits.workers,
            arrivals: BTreeSet::new(),
            expected: match config.consistency {
                Consistency::Sync { workers } => workers,
                Consistency::Async => 0,
            },
        }
    }

    /// Adds a member whose name is free.
    pub(super) fn add(
        &mut self,
        worker: &WorkerId,
        client: ClientId,
        clock: Step,
        now: Duration,
    ) -> Result<()> {
        at_most("workers", self.members.len() + 1, self.limit)?;
        self.members.insert(worker.clone(), client);
        self.former.remove(worker);
        let record = self.records.entry(worker.clone()).or_insert_with(|| Record::new(now));
        (record.presence, record.clock, record.last_heard) = (Presence::Member, clock, now);
        if self.unjoined() > 0 {
            self.arrivals.insert(worker.clone());
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, worker: &WorkerId, presence: Presence) {
        self.members.remove(worker);
        self.records.get_mut(worker).expect("a member has a record").presence = presence;
        self.retire(worker);
    }

    /// Starts a record for a guest who pushes.
    pub(super) fn note_guest(&mut self, worker: &WorkerId, now: Duration) {
        if !self.records.contains_key(worker) {
            self.records.insert(worker.clone(), Record::new(now));
            self.retire(worker);
        }
    }

    fn retire(&mut self, worker: &WorkerId) {
        if let Some(forgotten) = self.former.add(worker.clone()) {
            self.records.remove(&forgotten);
        }
    }

    pub(super) fn hear(&mut self, caller: &Caller, now: Duration) {
        if let Some(record) = self.record_mut(caller) {
            record.last_heard = now;
        }
    }

    /// The client that is a member under this name.
    pub(super) fn client(&self, worker: &WorkerId) -> Option<ClientId> {
        self.members.get(worker).copied()
    }

    pub(super) fn check_member(&self, caller: &Caller) -> Result<()> {
        match (self.client(&caller.worker), caller.client) {
            (Some(member), Some(client)) if member == client => Ok(()),
            (Some(_), Some(_)) => Err(Error::Replaced { worker: caller.worker.clone() }),
            _ => Err(Error::NotMember { worker: caller.worker.clone() }),
        }
    }

    pub(super) fn record(&self, worker: &WorkerId) -> Option<&Record> {
        self.records.get(worker)
    }

    /// The record under the caller's name, unless it belongs to a member who is someone else.
    pub(super) fn record_mut(&mut self, caller: &Caller) -> Option<&mut Record> {
        let is_another =
            self.client(&caller.worker).is_some_and(|member| Some(member) != caller.client);
        self.records.get_mut(&caller.worker).filter(|_| !is_another)
    }

    pub(super) fn records(&self) -> impl Iterator<Item = (&WorkerId, &Record)> {
        self.records.iter()
    }

    pub(super) fn members(&self) -> impl ExactSizeIterator<Item = &WorkerId> {
        self.members.keys()
    }

    /// How many of the expected workers have never joined.
    pub(super) fn unjoined(&self) -> usize {
        self.expected - self.arrivals.len()
    }

    pub(super) fn absentee(&self, member: &WorkerId, now: Duration) -> Absentee {
        Absentee {
            worker: member.clone(),
            last_heard: now.saturating_sub(self.records[member].last_heard),
        }
    }
}

impl Record {
    fn new(now: Duration) -> Self {
        Self {
            presence: Presence::Guest,
            clock: Step::default(),
            last_heard: now,
            pushes: 0,
            last_timestamp: None,
        }
    }
}
