//! Sends a server's log to its replicas, as they ask for it.
//!
//! The feed sees a record only once the server's own journal has it, and shows a reader only what every standby has
//! confirmed. So no replica has a record that a restart loses, and no reader has a record that a promotion loses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::backlog::Backlog;
use super::gate::{Exposure, Gate, StandbyHealth};
use crate::base::{Epoch, Error, MAX_READERS, MAX_STANDBYS, Position, Result, at_most};
use crate::format::EncodedRecord;
use crate::protocol::{
    BatchId, Confirm, Fetch, Lineage, LogBatch, LogEnd, ReplicaStats, Response, Rules, ServerId,
    ServerInfo, Shipment,
};

/// A fetch for which there are no records is answered after this long, so that both sides know that the other is alive.
const IDLE_TIME: Duration = Duration::from_millis(250);
/// A replica that has not fetched for this long is forgotten.
const FORGET_TIME: Duration = Duration::from_mins(1);
/// A new standby is waited for once it lags by at most this share of the backlog, or by at most this many records. Answers
/// then pause until it has caught up.
const ADMISSION_SHARE: u64 = 8;
const ADMISSION_RECORDS: u64 = 2;

/// The replication state of one run of a server. Every waiter that goes in comes out of [`take_answers`](Self::take_answers).
#[derive(Debug)]
pub struct Feed<W> {
    rules: Rules,
    /// The latest batch that was sent.
    sent: BatchId,
    backlog: Backlog,
    backlog_bytes: u64,
    /// How many more bytes are kept of records that a standby has yet to confirm.
    unconfirmed_bytes: u64,
    /// `None` until the driver appends, which it need not do while the feed [is idle](Self::is_idle).
    end: Option<LogEnd>,
    /// The backlog is kept until then even without replicas, for those that a promotion or a restart brings.
    kept_until: Duration,
    gate: Gate<W>,
    /// By identity, and by whether it is a standby, so that a reader cannot pose as one.
    replicas: BTreeMap<(ServerId, bool), Replica<W>>,
}

#[derive(Debug)]
struct Replica<W> {
    fetch: Fetch,
    fetched_at: Duration,
    /// Set until the fetch is answered.
    waiter: Option<W>,
    /// No batch with this number or a higher one has gone to another run of the replica.
    session_start: u64,
    has_left: bool,
}

impl<W> Feed<W> {
    /// The feed of the server's `run`, which keeps about `backlog_bytes` of records, and `unconfirmed_bytes` more if a standby
    /// lacks them.
    pub fn new(run: Epoch, rules: Rules, backlog_bytes: u64, unconfirmed_bytes: u64) -> Self {
        Self {
            rules,
            sent: BatchId { run, number: 0 },
            backlog: Backlog::default(),
            backlog_bytes,
            unconfirmed_bytes,
            end: None,
            kept_until: Duration::ZERO,
            gate: Gate::new(),
            replicas: BTreeMap::new(),
        }
    }

    /// Takes in the durable end of the log, and the `record` that leads there if there is a new one.
    pub fn append(&mut self, now: Duration, record: Option<EncodedRecord>, end: LogEnd) {
        self.backlog.extend(record, end.position);
        let is_known = |known: &LogEnd| known.leads && Arc::ptr_eq(&known.lineage, &end.lineage);
        if end.leads && !self.end.as_ref().is_some_and(is_known) {
            self.gate.require(now, &end.lineage.standbys, end.position.log_len);
            self.kept_until = now + FORGET_TIME;
        }
        self.end = Some(end);
        let confirmed = self.gate.confirmed();
        self.backlog.trim(|number| {
            let extra = if number < confirmed { 0 } else { self.unconfirmed_bytes };
            self.backlog_bytes.saturating_add(extra)
        });
    }

    /// Starts the log at the `end` that the server has recovered, with the latest `records` that lead there. A server that
    /// follows or has standbys needs this, since its feed must not be idle.
    pub fn recall(&mut self, records: Vec<EncodedRecord>, end: LogEnd) {
        let first = end.position.log_len + 1 - records.len() as u64;
        for (log_len, record) in (first..).zip(records) {
            self.backlog.extend(Some(record), Position { log_len, ..end.position });
        }
        self.append(Duration::ZERO, None, end);
    }

    /// Holds `answer` until every standby has confirmed its `exposure`, or else fails it at `deadline`.
    pub fn hold(&mut self, exposure: Exposure, deadline: Duration, answer: (W, Result<Response>)) {
        self.gate.hold(exposure, self.sent.number + 1, deadline, answer);
    }

    /// Handles a replica's fetch.
    pub fn fetch(&mut self, now: Duration, fetch: Fetch, waiter: W) {
        let key @ (id, is_standby) = (fetch.replica.id, fetch.is_standby);
        let others = self.replicas.keys().filter(|other| other.1 == is_standby && other.0 != id);
        let (what, limit) =
            if is_standby { ("standbys", MAX_STANDBYS) } else { ("read replicas", MAX_READERS) };
        if let Err(error) = at_most(what, others.count() + 1, limit) {
            return self.gate.passed.push((waiter, Err(error)));
        }
        let (mut session_start, mut has_left) = (self.sent.number + 1, false);
        if let Some(earlier) = self.replicas.remove(&key) {
            let replaced = Error::unknown("the replica has fetched again");
            self.gate.passed.extend(earlier.waiter.map(|waiter| (waiter, Err(replaced))));
            if earlier.fetch.session == fetch.session {
                (session_start, has_left) = (earlier.session_start, earlier.has_left);
            }
        }
        let waiter = Some(waiter);
        self.replicas
            .insert(key, Replica { fetch, fetched_at: now, waiter, session_start, has_left });
    }

    /// Handles a standby's confirmation. Returns the standby if it has caught up and the lineage does not name it so. The
    /// driver then has the sequencer [add](crate::advanced::Sequencer::add_standby) it.
    pub fn confirm(&mut self, now: Duration, confirm: Confirm) -> Option<ServerInfo> {
        let end =
            self.end.as_ref().filter(|end| end.leads && confirm.batch.run == self.sent.run)?;
        self.gate.confirm(now, confirm);
        let replica = self.replicas.get(&(confirm.replica, true)).filter(|one| !one.has_left)?;
        let is_close = confirm.log_len + ADMISSION_RECORDS >= end.position.log_len
            || self.backlog.bytes_after(confirm.log_len) <= self.backlog_bytes / ADMISSION_SHARE;
        let server = &replica.fetch.replica;
        (is_close && !end.lineage.standbys.contains(server)).then(|| server.clone())
    }

    /// Handles a standby's request to be left behind, and returns whether it counts. It does not if a later run of the standby
    /// may have been told that it is in step.
    pub fn leave(&mut self, server: ServerId, session: Epoch, seen: BatchId) -> bool {
        let is_latest = |replica: &&mut Replica<W>| {
            replica.fetch.session == session
                && seen.run == self.sent.run
                && seen.number >= replica.session_start
        };
        let Some(replica) = self.replicas.get_mut(&(server, true)).filter(is_latest) else {
            return false;
        };
        replica.has_left = true;
        self.gate.set_leaving(server);
        true
    }

    /// Fails every held answer, and every later one, with `error`.
    pub fn close(&mut self, error: Error) {
        self.gate.close(error);
    }

    /// Like [`close`](Self::close) if there are standbys, which a stopped server no longer hears from. Also ends the fetches.
    pub fn stop(&mut self, error: Error) {
        let waiting = self.replicas.values_mut().filter_map(|replica| replica.waiter.take());
        self.gate.passed.extend(waiting.map(|waiter| (waiter, Err(error.clone()))));
        if !self.is_open() {
            self.close(error);
        }
    }

    /// Ends the waits that have run out. Call this several times a second, unless the feed [is idle](Self::is_idle).
    pub fn handle_timeout(&mut self, now: Duration) {
        self.gate.expire(now);
        self.replicas.retain(|_, replica| {
            replica.waiter.is_some() || now < replica.fetched_at + FORGET_TIME
        });
        let leads = self.end.as_ref().is_some_and(|end| end.leads);
        if leads && self.replicas.is_empty() && self.is_open() && now >= self.kept_until {
            (self.backlog, self.end) = Default::default();
        }
    }

    /// Whether no server needs the log, now or after a promotion.
    pub fn is_idle(&self) -> bool {
        self.end.is_none() && self.replicas.is_empty()
    }

    /// Whether answers may leave without being [held](Self::hold).
    pub fn is_open(&self) -> bool {
        self.gate.is_open()
    }

    /// The answers that may leave now, to replicas and to clients.
    pub fn take_answers(&mut self, now: Duration) -> Vec<(W, Result<Response>)> {
        self.answer_fetches(now);
        std::mem::take(&mut self.gate.passed)
    }

    /// The latest [`Exposure::last_change`] of the answers that were held and may leave.
    pub fn revealed(&self) -> u64 {
        self.gate.revealed
    }

    /// The end of the log, if the feed knows it.
    pub fn end(&self) -> Option<Position> {
        self.end.as_ref().map(|end| end.position)
    }

    /// Whether any replica at `position` could catch up without a copy.
    pub fn continues(&self, position: Position) -> bool {
        self.backlog.continues(position) && !self.backlog.has_key_after(position.log_len)
    }

    /// Whether some standby may lack records that this run has recovered.
    pub fn is_unconfirmed(&self) -> bool {
        self.end.as_ref().is_some_and(|end| !end.leads)
            || self.gate.health(Duration::ZERO).any(|standby| !standby.is_in_step)
    }

    /// How each standby of `lineage` is doing, or `None` if the feed has not reached that lineage yet.
    pub fn standbys(&self, now: Duration, lineage: &Arc<Lineage>) -> Option<Vec<StandbyHealth>> {
        let is_reached = self.end.as_ref().map_or(lineage.standbys.is_empty(), |end| {
            end.leads && Arc::ptr_eq(&end.lineage, lineage)
        });
        is_reached.then(|| self.gate.health(now).collect())
    }

    /// The statistics of the standbys that are waited for, and of all other replicas that have fetched lately.
    pub fn replicas(&self, now: Duration) -> Vec<ReplicaStats> {
        let end = self.backlog.end.log_len;
        let awaited = self.gate.health(now).map(|standby| ReplicaStats {
            address: standby.server.to_string(),
            is_standby: true,
            is_awaited: true,
            lag_records: end.saturating_sub(self.gate.confirmed_by(standby.server.id)),
            last_heard: standby.silent_for,
        });
        let others = self.replicas.values().filter(|Replica { fetch, has_left, .. }| {
            !(*has_left || (fetch.is_standby && self.gate.needed_by(fetch.replica.id).is_some()))
        });
        let others = others.map(|Replica { fetch, fetched_at, .. }| ReplicaStats {
            address: fetch.replica.to_string(),
            is_standby: fetch.is_standby,
            is_awaited: false,
            lag_records: end.saturating_sub(fetch.after.log_len),
            last_heard: now.saturating_sub(*fetched_at),
        });
        awaited.chain(others).collect()
    }

    fn answer_fetches(&mut self, now: Duration) {
        let Some(LogEnd { position, step, lineage, .. }) = &self.end else { return };
        for Replica { fetch, fetched_at, waiter, .. } in self.replicas.values_mut() {
            let needed = self.gate.needed_by(fetch.replica.id).filter(|_| fetch.is_standby);
            let shown = if fetch.is_standby { u64::MAX } else { self.gate.confirmed() };
            let end = position.log_len.min(shown);
            let seen = fetch.seen.filter(|seen| seen.run == self.sent.run);
            let is_due = end > fetch.after.log_len
                || now >= *fetched_at + IDLE_TIME
                || seen.is_none_or(|seen| needed.is_some() && seen.number < self.gate.wanted_batch);
            let Some(waiter) = waiter.take_if(|_| is_due) else { continue };
            let read = self.backlog.read(fetch.after, end, fetch.is_standby);
            let shipment = read.map_or(Shipment::Gap, |(records, next)| {
                self.sent.number += 1;
                Shipment::Batch(LogBatch {
                    id: self.sent,
                    after: fetch.after,
                    next,
                    records,
                    end,
                    step: *step,
                    term: lineage.term,
                    rules: self.rules,
                    is_in_step: needed.is_some_and(|needed| next.log_len >= needed)
                        && !self.gate.is_leaving(fetch.replica.id),
                })
            });
            self.gate.passed.push((waiter, Ok(Response::Shipped(shipment.into()))));
        }
    }
}
