//! Holds each answer of a primary until all of its standbys have confirmed what the answer reveals.

use std::time::Duration;

use crate::base::{Error, Result, Seconds};
use crate::protocol::{Confirm, Response, ServerId, ServerInfo};

/// What an answer reveals of the log.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exposure {
    /// How many log records the answer may reveal.
    pub log_len: u64,
    /// Whether the last of those was decided for this very call. A standby that confirms such a record has thereby shown that
    /// the server still led after the call had arrived.
    pub has_own_record: bool,
    /// The position of the latest of those records that this run has decided and that changes a table, or 0.
    pub last_change: u64,
}

/// How a standby that the primary waits for is doing.
#[derive(Clone, Debug)]
pub struct StandbyHealth {
    /// The standby.
    pub server: ServerInfo,
    /// Whether the standby has confirmed all that was acknowledged.
    pub is_in_step: bool,
    /// How long ago the standby last confirmed a batch.
    pub silent_for: Duration,
    /// Whether the standby has asked the primary to go on without it.
    pub is_leaving: bool,
}

#[derive(Debug)]
pub(super) struct Gate<W> {
    standbys: Vec<Standby>,
    held: Vec<HeldAnswer<W>>,
    /// The number of the first batch that can release every held answer.
    pub(super) wanted_batch: u64,
    /// The error of every further answer, once the server no longer leads or has stopped.
    closed: Option<Error>,
    /// The latest [`Exposure::last_change`] of the answers that have passed.
    pub(super) revealed: u64,
    /// The answers that may leave.
    pub(super) passed: Vec<(W, Result<Response>)>,
}

#[derive(Debug)]
struct Standby {
    server: ServerInfo,
    /// The length of the log when this run began to wait for the standby. Earlier answers may have left without it.
    floor: u64,
    log_len: u64,
    batch: u64,
    last_confirmed: Duration,
    is_leaving: bool,
}

#[derive(Debug)]
struct HeldAnswer<W> {
    exposure: Exposure,
    batch: u64,
    deadline: Duration,
    waiter: W,
    result: Result<Response>,
}

impl Standby {
    fn has_confirmed<W>(&self, answer: &HeldAnswer<W>) -> bool {
        self.log_len >= answer.exposure.log_len && self.batch >= answer.batch
    }
}

impl<W> Gate<W> {
    pub(super) fn new() -> Self {
        let (standbys, held, passed) = Default::default();
        Self { standbys, held, wanted_batch: 0, closed: None, revealed: 0, passed }
    }

    /// Waits for exactly these `servers` from now on, when the log has `log_len` records.
    pub(super) fn require(&mut self, now: Duration, servers: &[ServerInfo], log_len: u64) {
        self.standbys.retain(|standby| servers.iter().any(|kept| kept.id == standby.server.id));
        for server in servers.iter().cloned() {
            match self.standby_mut(server.id) {
                Some(standby) => standby.server = server,
                None => self.standbys.push(Standby {
                    server,
                    floor: log_len,
                    log_len: 0,
                    batch: 0,
                    last_confirmed: now,
                    is_leaving: false,
                }),
            }
        }
        self.release();
    }

    /// Whether answers can leave without passing through the gate.
    pub(super) fn is_open(&self) -> bool {
        self.standbys.is_empty() && self.closed.is_none()
    }

    /// How many records all standbys have confirmed.
    pub(super) fn confirmed(&self) -> u64 {
        self.standbys.iter().map(|standby| standby.log_len).min().unwrap_or(u64::MAX)
    }

    pub(super) fn confirmed_by(&self, server: ServerId) -> u64 {
        self.standby(server).map_or(0, |standby| standby.log_len)
    }

    /// How many records the standby `server` needs to have all that was acknowledged, or `None` if it is not waited for.
    pub(super) fn needed_by(&self, server: ServerId) -> Option<u64> {
        self.standby(server).map(|standby| standby.floor.max(standby.log_len))
    }

    /// Holds an answer. `next_batch` is the number of the next batch to be sent.
    pub(super) fn hold(
        &mut self,
        exposure: Exposure,
        next_batch: u64,
        deadline: Duration,
        (waiter, result): (W, Result<Response>),
    ) {
        let batch = if exposure.has_own_record { 0 } else { next_batch };
        self.wanted_batch = self.wanted_batch.max(batch);
        let answer = HeldAnswer { exposure, batch, deadline, waiter, result };
        match &self.closed {
            Some(error) => self.passed.push((answer.waiter, Err(error.clone()))),
            None if self.standbys.iter().all(|standby| standby.has_confirmed(&answer)) => {
                self.pass(answer)
            }
            None => self.held.push(answer),
        }
    }

    pub(super) fn confirm(&mut self, now: Duration, confirm: Confirm) {
        if let Some(standby) = self.standby_mut(confirm.replica) {
            standby.log_len = standby.log_len.max(confirm.log_len);
            standby.batch = standby.batch.max(confirm.batch.number);
            standby.last_confirmed = now;
            self.release();
        }
    }

    pub(super) fn set_leaving(&mut self, server: ServerId) {
        self.standby_mut(server).into_iter().for_each(|standby| standby.is_leaving = true);
    }

    /// Whether the standby `server` is about to be dropped, even if it has come back since it asked for that.
    pub(super) fn is_leaving(&self, server: ServerId) -> bool {
        self.standby(server).is_some_and(|standby| standby.is_leaving)
    }

    /// Fails the answers whose deadline has passed, and names the standbys that they waited for.
    pub(super) fn expire(&mut self, now: Duration) {
        for answer in self.held.extract_if(.., |answer| answer.deadline <= now) {
            let missing = self.standbys.iter().filter(|standby| !standby.has_confirmed(&answer));
            let describe = |Standby { server, last_confirmed, .. }: &Standby| {
                format!(
                    "{server} (last heard {} ago)",
                    Seconds(now.saturating_sub(*last_confirmed))
                )
            };
            let reason = format!(
                "the standby {} has not confirmed it; bring the standby back, or if it has not been promoted, go on without \
                 it by running `paramserve promote --force` on this server",
                missing.map(describe).collect::<Vec<_>>().join(" and the standby ")
            );
            self.passed.push((answer.waiter, Err(Error::unknown(reason))));
        }
    }

    pub(super) fn close(&mut self, error: Error) {
        let error = self.closed.get_or_insert(error);
        self.passed.extend(self.held.drain(..).map(|answer| (answer.waiter, Err(error.clone()))));
    }

    pub(super) fn health(&self, now: Duration) -> impl Iterator<Item = StandbyHealth> {
        self.standbys.iter().map(move |standby| StandbyHealth {
            server: standby.server.clone(),
            is_in_step: standby.batch > 0 && standby.log_len >= standby.floor,
            silent_for: now.saturating_sub(standby.last_confirmed),
            is_leaving: standby.is_leaving,
        })
    }

    fn release(&mut self) {
        let is_confirmed = |answer: &mut HeldAnswer<W>| {
            self.standbys.iter().all(|standby| standby.has_confirmed(answer))
        };
        for answer in self.held.extract_if(.., is_confirmed).collect::<Vec<_>>() {
            self.pass(answer);
        }
    }

    fn pass(&mut self, HeldAnswer { exposure, waiter, result, .. }: HeldAnswer<W>) {
        self.revealed = self.revealed.max(exposure.last_change);
        self.passed.push((waiter, result));
    }

    fn standby(&self, server: ServerId) -> Option<&Standby> {
        self.standbys.iter().find(|standby| standby.server.id == server)
    }

    fn standby_mut(&mut self, server: ServerId) -> Option<&mut Standby> {
        self.standbys.iter_mut().find(|standby| standby.server.id == server)
    }
}
