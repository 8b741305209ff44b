//! Holds the reads that a replica cannot serve yet: those that ask for a later version, and all while it has no state.
//!
//! They wait outside the engine and unvalidated, since their table may not exist yet, and the engine may be replaced.

use std::fmt;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use ps_core::limits::{MAX_TIMEOUT, at_most};
use ps_core::{Call, Error, Read, Reply, Request, ServerRole};

use super::node::{Node, TICK};

#[derive(Default)]
pub(super) struct WaitingReads {
    reads: Mutex<Vec<WaitingRead>>,
    has_new: Condvar,
}

struct WaitingRead {
    call: Call,
    reply: Reply,
    since: Instant,
}

fn reads_of(call: &Call) -> &[Read] {
    if let Request::Pull(pull) = &call.request { &pull.reads } else { &[] }
}

fn stopped() -> Error {
    Error::Stopped { cause: "it was shut down".into() }
}

impl Node {
    pub(super) fn read_from_replica(&self, mut call: Call, reply: Reply) {
        let state = self.state.lock();
        let (is_fenced, is_serving, is_closed) =
            (state.role == ServerRole::Fenced, state.is_serving, state.is_closed);
        drop(state);
        let is_ready = is_serving && reads_of(&call).iter().all(|read| read.at_least.is_none());
        if !is_fenced && is_ready {
            return self.engine().submit(call, reply);
        } else if is_closed {
            drop(call);
            return reply(Err(stopped()));
        }
        // A read that waits must not hold its caller's memory.
        if let Request::Pull(pull) = &mut call.request {
            pull.reads.iter_mut().for_each(|read| read.spare = None);
        }
        let mut reads = self.reads.reads.lock();
        let refusal = at_most("held pulls", reads.len() + 1, self.launcher.given.limits.held_pulls)
            .and(at_most("seconds in a timeout", call.timeout.as_secs(), MAX_TIMEOUT.as_secs()));
        if is_fenced || refusal.is_err() {
            drop(reads);
            return reply(Err(refusal.err().unwrap_or_else(|| self.not_primary())));
        }
        reads.push(WaitingRead { call, reply, since: Instant::now() });
        self.reads.has_new.notify_one();
    }

    /// The main loop of the thread that serves new reads if it can, and ends the waits that have run out.
    pub(super) fn keep_serving_reads(&self) {
        let mut is_open = true;
        while is_open {
            is_open = !self.state.lock().is_closed;
            let known = self.serve_due_reads();
            let mut reads = self.reads.reads.lock();
            if reads.len() <= known {
                self.reads.has_new.wait_for(&mut reads, TICK);
            }
        }
    }

    /// Serves or fails each read whose wait is over, and returns how many are left.
    pub(super) fn serve_due_reads(&self) -> usize {
        let mut reads = self.reads.reads.lock();
        if reads.is_empty() {
            return 0;
        }
        let waiting = std::mem::take(&mut *reads);
        drop(reads);
        let state = self.state.lock();
        let (is_closed, leads, is_serving) =
            (state.is_closed, self.beacon.leads(), state.is_serving);
        let problem = self.problem(&state);
        drop(state);
        let (engine, mut left) = (self.engine(), Vec::new());
        let lags = engine.with_sequencer(|sequencer, _| {
            let lag = |read: &Read| {
                let (wanted, reached) = (read.at_least?, sequencer.version_of(&read.table));
                (reached < Some(wanted)).then(|| Lag { read: read.clone(), reached })
            };
            waiting.iter().map(|read| reads_of(&read.call).iter().find_map(lag)).collect::<Vec<_>>()
        });
        let mut lags = lags.unwrap_or_default().into_iter();
        for mut read in waiting {
            let (lag, waited) = (lags.next().flatten(), read.since.elapsed());
            if leads || (is_serving && lag.is_none()) {
                read.call.timeout =
                    read.call.timeout.saturating_sub(waited).max(Duration::from_millis(1));
                engine.submit(read.call, read.reply);
            } else if is_closed {
                (read.reply)(Err(stopped()));
            } else if waited >= read.call.timeout {
                let lag = lag.filter(|_| is_serving).map(|lag| lag.to_string());
                let cause =
                    lag.into_iter().chain(problem.clone()).collect::<Vec<_>>().join(", and ");
                let cause = if cause.is_empty() { "is catching up".into() } else { cause };
                (read.reply)(Err(Error::Behind { waited: read.call.timeout, cause }));
            } else {
                left.push(read);
            }
        }
        let count = left.len();
        self.reads.reads.lock().splice(..0, left);
        count
    }
}

/// A read of a table that has `reached` only an earlier version, or does not exist.
struct Lag {
    read: Read,
    reached: Option<u64>,
}

impl fmt::Display for Lag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (table, wanted) = (&self.read.table, self.read.at_least.unwrap_or(0));
        match self.reached {
            Some(reached) => {
                write!(f, "has version {reached} of table {table:?}, and not {wanted}")
            }
            None => write!(f, "has no table {table:?}"),
        }
    }
}

impl fmt::Debug for WaitingReads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitingReads").finish_non_exhaustive()
    }
}
