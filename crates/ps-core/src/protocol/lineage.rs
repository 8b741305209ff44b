//! Defines which history a server holds, who leads it, and whether one server's state may replace another's.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Consistency, DelayCompensation};
use crate::base::{Epoch, Position, Step};

/// A random number that identifies a server across restarts, for as long as it keeps its folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServerId(pub u64);

impl ServerId {
    /// The id of no server. A primary that has this standby can never acknowledge anything.
    pub const NOBODY: Self = Self(0);
}

/// A server, and where other servers reach it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerInfo {
    /// The server's identity.
    pub id: ServerId,
    /// The server's `HOST:PORT`, if it has announced one.
    pub address: Option<String>,
}

impl fmt::Display for ServerInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Some(address) => f.write_str(address),
            None => write!(f, "{:016x}", self.id.0),
        }
    }
}

/// Who leads a history. The lineage is part of the log, so a replica has it as of the replica's own position.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lineage {
    /// The first run of the history. Servers with different origins hold different models.
    pub origin: Epoch,
    /// Rises with each promotion. It is 0 until the history has a standby or a promotion.
    pub term: u64,
    /// The latest term that began by force, and so may lack what an earlier term had acknowledged.
    pub forced_term: u64,
    /// The server whose promotion began the term.
    pub leader: Option<ServerId>,
    /// The standbys that must confirm each answer before it leaves.
    pub standbys: Vec<ServerInfo>,
}

impl Lineage {
    /// Whether the history has not begun.
    pub fn is_empty(&self) -> bool {
        self.origin == Epoch::default()
    }

    /// Whether `server` is one of the standbys.
    pub fn needs(&self, server: ServerId) -> bool {
        self.standbys.iter().any(|standby| standby.id == server)
    }
}

/// The settings that decide how pushes are judged. A replica has those of its primary, so that training goes on unchanged
/// after a promotion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rules {
    /// The consistency mode.
    pub consistency: Consistency,
    /// How long a worker may be silent.
    pub lease: Duration,
    /// The limit on a push's staleness.
    pub max_staleness: Option<u64>,
    /// How the learning rate of a stale push is lowered.
    pub delay_compensation: DelayCompensation,
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with a lease of {:?}", self.consistency, self.lease)?;
        self.max_staleness.map_or(Ok(()), |limit| write!(f, ", max_staleness {limit}"))?;
        match self.delay_compensation {
            DelayCompensation::None => Ok(()),
            other => write!(f, ", delay compensation {other:?}"),
        }
    }
}

/// The end of a server's log at one moment.
#[derive(Clone, Debug)]
pub struct LogEnd {
    /// The run that wrote the last record, and the number of records. Two logs with the same position are equal up to it.
    pub position: Position,
    /// The global step.
    pub step: Step,
    /// Who leads the history.
    pub lineage: Arc<Lineage>,
    /// Whether this server decides the next record, rather than following another server.
    pub leads: bool,
}

/// What a server holds, in enough detail to tell what would be lost if another server's state replaced it.
#[derive(Clone, Debug)]
pub struct Holdings {
    /// Who leads the history.
    pub lineage: Lineage,
    /// For each run that changed a table, the position of its last change.
    pub changes: Vec<Position>,
    /// The server's rules.
    pub rules: Rules,
}

impl Holdings {
    /// Whether this server has every change of a table that `other` has.
    pub fn includes(&self, other: &Self) -> bool {
        other.changes.last().is_none_or(|last| {
            self.changes.iter().any(|own| own.epoch == last.epoch && own.log_len >= last.log_len)
        })
    }
}
