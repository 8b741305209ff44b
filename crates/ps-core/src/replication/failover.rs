//! Decides a server's next move from the roles that an arbiter stores for it and its peers.
//!
//! The roles change only by compare-and-swap. A primary stops waiting for a standby only after it has removed that standby
//! from the roles, and a standby takes over only by replacing roles that list it. So at most one of the two happens. Leases
//! and timeouts decide only when to try, never what is safe.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::StandbyHealth;
use crate::base::Result;
use crate::protocol::{Lineage, ServerId, ServerInfo};

/// A standby takes over only from a primary that it has not heard from for this long. So a primary that has lost only the
/// arbiter goes on.
const SILENCE: Duration = Duration::from_millis(500);

/// A linearizable store, such as etcd, for the [`Roles`] of a primary and its standbys. Each call must end within seconds.
pub trait Arbiter: Send + Sync {
    /// Renews this server's lease with what it says of itself, or ends the lease if that is `None`. Then reads all.
    fn poll(&self, me: Option<&Candidate>) -> Result<Poll>;

    /// Stores `roles` if their revision is still `revision`, and returns whether it was.
    fn swap(&self, revision: u64, roles: &Roles) -> Result<bool>;

    /// How long a server that does not poll counts as alive. A primary waits as long for a silent standby.
    fn lease(&self) -> Duration;
}

/// The one fact on which the servers must agree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roles {
    /// The primary's term.
    pub term: u64,
    /// Whether an operator has forced the term.
    pub is_forced: bool,
    /// The server that leads.
    pub primary: ServerId,
    /// The standbys that are in step, any of which may take over.
    pub standbys: Vec<ServerId>,
}

/// What a living server says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    /// The server.
    pub server: ServerInfo,
    /// The term that the server's log has reached.
    pub term: u64,
    /// Whether the server has a history.
    pub has_state: bool,
}

/// What an [`Arbiter`] holds at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Poll {
    /// Changes with each swap. It is 0 while there are no roles.
    pub revision: u64,
    /// The roles, unless no server has claimed them yet.
    pub roles: Option<Roles>,
    /// The servers whose leases have not run out.
    pub alive: Vec<Candidate>,
}

/// What a server is doing.
#[derive(Clone, Debug)]
pub enum Duty {
    /// It leads, and waits for these standbys. They are `None` while a change of them is not durable yet.
    Leading(Option<Vec<StandbyHealth>>),
    /// It follows, or waits to be told whom to follow.
    Following {
        /// How long ago the primary was last heard.
        silent_for: Duration,
        /// Whether this server wrote the end of its own log, in an earlier run.
        has_led: bool,
    },
    /// It has led, and may not go on from its state.
    Fenced,
}

/// What a server does next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    /// Nothing.
    Wait,
    /// Stops leading, if it does, and follows the primary at this address, if that is known.
    Follow(Option<String>),
    /// Leads in the term of these roles.
    Lead(Roles),
    /// Swaps in these roles, and only if that succeeds, stops waiting for these standbys.
    Propose(Roles, Vec<ServerId>),
}

impl Candidate {
    /// What `server` says of itself when its log has this `lineage`.
    pub fn new(server: ServerInfo, lineage: &Lineage) -> Self {
        Self { server, term: lineage.term, has_state: !lineage.is_empty() }
    }
}

impl Poll {
    /// The next move of the server `me`, whose log has this `lineage`. A standby that is silent for `patience` is dropped.
    pub fn decide(&self, me: ServerId, lineage: &Lineage, duty: &Duty, patience: Duration) -> Move {
        let Some(roles) = &self.roles else { return self.claim(me, lineage, duty) };
        let primary = self.alive.iter().find(|other| other.server.id == roles.primary);
        match duty {
            Duty::Following { .. } if roles.primary == me => Move::Lead(roles.clone()),
            Duty::Leading(Some(standbys)) if roles.primary == me => {
                roles.review(standbys, patience)
            }
            Duty::Leading(None) | Duty::Fenced if roles.primary == me => Move::Wait,
            Duty::Following { silent_for, .. }
                if primary.is_none() && *silent_for >= SILENCE && self.lists(me) =>
            {
                Move::Propose(self.takeover(me, lineage.term), Vec::new())
            }
            Duty::Leading(_) | Duty::Following { .. } | Duty::Fenced => {
                Move::Follow(primary.and_then(|primary| primary.server.address.clone()))
            }
        }
    }

    /// Whether the roles list `server` as a standby that is in step.
    pub fn lists(&self, server: ServerId) -> bool {
        self.roles.as_ref().is_some_and(|roles| roles.standbys.contains(&server))
    }

    /// Whether two living runs have the id of `server`: its folder has been copied, or its last run's lease has not run out.
    pub fn has_twins(&self, server: ServerId) -> bool {
        self.alive.iter().filter(|one| one.server.id == server).count() > 1
    }

    /// The roles in which `me` has taken over, from a log that has reached `term`.
    pub fn takeover(&self, me: ServerId, term: u64) -> Roles {
        let term = self.roles.as_ref().map_or(term, |roles| roles.term.max(term)) + 1;
        Roles { term, is_forced: !self.lists(me), primary: me, standbys: Vec::new() }
    }

    /// While there are no roles, the server that last led claims them, or an empty server if all are empty. A server whose
    /// standby is away does not, since that standby may have been promoted.
    fn claim(&self, me: ServerId, lineage: &Lineage, duty: &Duty) -> Move {
        let is_alive =
            |server: &ServerInfo| self.alive.iter().any(|one| one.server.id == server.id);
        let may_claim = match duty {
            Duty::Leading(_) => true,
            Duty::Following { .. } if lineage.is_empty() => {
                self.alive.iter().all(|other| !other.has_state)
            }
            Duty::Following { has_led, .. } => *has_led && lineage.standbys.iter().all(is_alive),
            Duty::Fenced => false,
        };
        if !may_claim || self.alive.iter().any(|other| other.term > lineage.term) {
            return Move::Wait;
        }
        let term = lineage.term.max(1);
        Move::Propose(
            Roles { term, is_forced: false, primary: me, standbys: Vec::new() },
            Vec::new(),
        )
    }
}

impl Roles {
    /// The primary's move: to list the standbys that have caught up, and to drop those that are gone.
    fn review(&self, standbys: &[StandbyHealth], patience: Duration) -> Move {
        let (gone, present): (Vec<_>, _) =
            standbys.iter().partition(|one| one.is_leaving || one.silent_for >= patience);
        let listed =
            present.into_iter().filter_map(|StandbyHealth { server, is_in_step, .. }| {
                (*is_in_step || self.standbys.contains(&server.id)).then_some(server.id)
            });
        let roles = Self { standbys: listed.collect(), ..*self };
        if gone.is_empty() && roles == *self {
            return Move::Wait;
        }
        Move::Propose(roles, gone.into_iter().map(|standby| standby.server.id).collect())
    }
}
