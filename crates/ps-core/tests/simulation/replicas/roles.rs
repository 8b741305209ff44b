//! Who decides which server leads: an operator, or the servers through an arbiter.

use std::collections::BTreeMap;
use std::time::Duration;

use ps_core::ServerRole;
use ps_core::advanced::*;
use rand::RngExt;

use super::server::To;
use super::{HEALING, Message, Planted, READER, World};

const LEASE: Duration = Duration::from_millis(700);
/// The arbiter's end of a link.
const ARBITER: usize = READER + 1;

pub(super) enum Authority {
    /// The operator knows whom it has promoted last, and in which term.
    Operator {
        primary: usize,
        term: u64,
    },
    Arbiter(Register),
}

#[derive(Default)]
pub(super) struct Register {
    revision: u64,
    roles: Option<Roles>,
    leases: BTreeMap<ServerId, (Candidate, Duration)>,
    /// The swaps whose callers have given up on them, and that may still arrive.
    stray: Vec<(u64, Roles)>,
}

impl Authority {
    pub(super) fn new(is_arbiter: bool) -> Self {
        if is_arbiter {
            Self::Arbiter(Register::default())
        } else {
            Self::Operator { primary: 0, term: 0 }
        }
    }

    pub(super) fn is_arbiter(&self) -> bool {
        matches!(self, Self::Arbiter(_))
    }
}

impl Register {
    fn swap(&mut self, revision: u64, roles: Roles) -> bool {
        let is_current = revision == self.revision;
        if is_current {
            (self.revision, self.roles) = (revision + 1, Some(roles));
        }
        is_current
    }
}

impl World {
    /// Gives a server that has just started the flags that its operator would.
    pub(super) fn assign_role(&mut self, index: usize) {
        let (Authority::Operator { primary, .. }, Some(server)) =
            (&self.authority, &mut self.servers[index])
        else {
            return;
        };
        if index == *primary {
            server.sequencer.resume(self.now);
            (server.role, server.is_serving) = (ServerRole::Primary, true);
        }
    }

    /// Empties a server's disk, unless that is the only one with all that was acknowledged.
    pub(super) fn lose_a_disk(&mut self, victim: usize) {
        let is_survivable = match &self.authority {
            Authority::Operator { primary, .. } => victim != *primary || self.promote(),
            Authority::Arbiter(Register { roles: Some(roles), stray, .. }) if stray.is_empty() => {
                let holders = self
                    .disks
                    .iter()
                    .filter(|disk| disk.id == roles.primary || roles.standbys.contains(&disk.id));
                let mut others = holders.filter(|disk| disk.id != self.disks[victim].id);
                others.next().is_some()
            }
            Authority::Arbiter(_) => false,
        };
        if is_survivable {
            (self.servers[victim], self.disks[victim]) = (None, self.new_disk());
            self.count("lost disk");
        }
    }

    pub(super) fn govern(&mut self) {
        let leads = |index: &usize| {
            self.servers[*index].as_ref().is_some_and(|one| one.role == ServerRole::Primary)
        };
        let leaders: Vec<_> = (0..READER).filter(leads).collect();
        if leaders.len() > 1 {
            self.count("two servers that take themselves for the primary");
        }
        // Like a client, the reader may stay with a former primary for a while.
        let choice = leaders.get(self.random.random_range(0..16)).copied();
        self.awake(READER)
            .into_iter()
            .for_each(|reader| reader.upstream = choice.or(reader.upstream));
        let index = self.random.random_range(0..READER);
        match self.authority {
            Authority::Operator { primary, .. } => self.operate(primary, index),
            Authority::Arbiter(_) => (0..READER).for_each(|index| self.consult(index)),
        }
    }

    /// The operator looks at the server `index`.
    fn operate(&mut self, primary: usize, index: usize) {
        let (now, is_hasty) = (self.now, self.now < HEALING && self.random.random_bool(0.02));
        let (is_attentive, ids) = (
            self.random.random_bool(0.1),
            self.disks.iter().map(|disk| disk.id).collect::<Vec<_>>(),
        );
        if is_hasty {
            self.promote();
            return;
        }
        let Some(server) = self.awake(index) else { return };
        match server.role {
            _ if index == primary => {
                let standbys = server.feed.standbys(now, &server.lineage()).unwrap_or_default();
                let lost =
                    standbys.iter().map(|standby| standby.server.id).filter(|id| !ids.contains(id));
                server.sequencer.remove_standbys(&lost.collect::<Vec<_>>());
            }
            ServerRole::Primary | ServerRole::Fenced if is_attentive && now >= HEALING => {
                self.servers[index] = None
            }
            ServerRole::Standby => server.upstream = Some(primary),
            _ => {}
        }
    }

    /// Has the operator promote a standby of the present term, and returns whether one has accepted.
    fn promote(&mut self) -> bool {
        let Authority::Operator { primary, term } = self.authority else { unreachable!() };
        let (now, planted) = (self.now, self.planted);
        let chosen = (0..READER).filter(|&index| index != primary).find(|&index| {
            self.awake(index).is_some_and(|one| {
                let is_in_step =
                    one.follower.is_in_step() || planted == Some(Planted::PromotionOutOfStep);
                one.role == ServerRole::Standby && one.lineage().term >= term && is_in_step
            })
        });
        let Some(index) = chosen else { return false };
        let server = self.servers[index].as_mut().unwrap();
        let (origin, term) = (server.lineage().origin, server.follower.next_term(term));
        let fence = Replicate::Fence { origin, term, successor: server.follower.me.clone() };
        server.lead(now, term);
        server.sync(now, &mut self.disks[index].store, planted);
        self.authority = Authority::Operator { primary: index, term };
        if self.random.random() {
            self.send(index, primary, Message::Replicate(fence, To::Nobody));
        }
        self.count("promotion by the operator");
        true
    }

    /// Has the server `index` poll the arbiter, or act on its last poll, which may be old by now.
    fn consult(&mut self, index: usize) {
        let (now, is_cut, is_late, is_due) =
            (self.now, self.is_cut(index, ARBITER), self.fault(), self.random.random_bool(0.4));
        let Authority::Arbiter(register) = &mut self.authority else { unreachable!() };
        if let Some((revision, roles)) = register.stray.pop_if(|_| !is_late && is_due) {
            register.swap(revision, roles);
        }
        let Some(server) =
            self.servers[index].as_mut().filter(|_| is_due && self.frozen_until[index] <= now)
        else {
            return;
        };
        let (disk, lineage) = (&self.disks[index], server.lineage());
        let Some(mut poll) = server.poll.take() else {
            if !is_cut {
                let candidate = Candidate::new(server.follower.me.clone(), &lineage);
                register.leases.insert(disk.id, (candidate, now + LEASE));
                let alive = register
                    .leases
                    .values()
                    .filter(|(_, end)| *end > now)
                    .map(|(one, _)| one.clone());
                server.poll = Some(Poll {
                    revision: register.revision,
                    roles: register.roles.clone(),
                    alive: alive.collect(),
                });
            }
            return;
        };
        let has_led =
            !lineage.is_empty() && (!disk.has_followed || lineage.leader == Some(disk.id));
        let duty = match server.role {
            ServerRole::Primary => Duty::Leading(server.feed.standbys(now, &lineage)),
            ServerRole::Fenced => Duty::Fenced,
            _ => Duty::Following { silent_for: server.follower.silent_for(now), has_led },
        };
        if self.planted == Some(Planted::PromotionOutOfStep) && server.role == ServerRole::Standby {
            poll.roles.iter_mut().for_each(|roles| roles.standbys.push(disk.id));
        }
        match poll.decide(disk.id, &lineage, &duty, LEASE) {
            Move::Wait => {}
            Move::Lead(roles) => {
                server.lead(now, roles.term);
                self.count(if roles.term > lineage.term.max(1) {
                    "promotion through the arbiter"
                } else {
                    "restart of a primary"
                });
            }
            Move::Follow(address) => {
                server.step_down();
                server.upstream =
                    address.map(|address| address.parse().unwrap()).or(server.upstream);
            }
            Move::Propose(..) if is_cut => {}
            Move::Propose(roles, _) if is_late => register.stray.push((poll.revision, roles)),
            Move::Propose(roles, gone) => {
                if !register.swap(poll.revision, roles) {
                    self.count("swap that came too late");
                } else if !gone.is_empty() {
                    server.sequencer.remove_standbys(&gone);
                    self.count("silent standby dropped");
                }
            }
        }
    }
}
