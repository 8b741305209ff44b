//! The calls of one lane that have no answer yet. They outlive any one link.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use parking_lot::{Condvar, Mutex};
use prost::Message;
use ps_core::limits::{MAX_TIMEOUT, MAX_UNANSWERED_PUSHES, at_most};
use ps_core::{Call, Error, Reply, Response, Result, Tensor};
use tokio::sync::Notify;

use super::dial::{Dialler, Sender};
use crate::wire::call::{self, Encoded};

/// How long after its timeout a call still waits, for the server's own word on that to arrive.
const GRACE: Duration = Duration::from_secs(1);
const MOST_CALLS: usize = 2 * MAX_UNANSWERED_PUSHES;
/// Beyond this a caller waits, unless its own calls are fewer than two. So workers that share a
/// connection never keep each other out of a sync step.
const MOST_BYTES: u64 = 256 << 20;
/// With its first chunk, a head must fit one frame.
const MAX_HEAD_BYTES: usize = 3 << 20;

pub(super) struct Calls {
    dialler: Arc<Dialler>,
    state: Mutex<State>,
    has_room: Condvar,
    /// Told when a call has an earlier deadline than the lane knows of.
    pub(super) has_earlier_deadline: Notify,
    /// Told when a call comes and there is no link.
    pub(super) needs_link: Notify,
}

#[derive(Default)]
struct State {
    /// By id, which is the order in which they were made.
    unanswered: BTreeMap<u64, Unanswered>,
    next_id: u64,
    bytes: u64,
    link: Option<Sender>,
    /// Why there is no link.
    trouble: String,
    alarm: Option<Instant>,
}

struct Unanswered {
    call: Encoded,
    deadline: Instant,
    reply: Reply,
    was_sent: bool,
}

impl Unanswered {
    fn send(&mut self, id: u64, link: &Sender, timeout: Duration) {
        self.was_sent = true;
        let _ = link.send((self.call.head(id, timeout), self.call.payload.clone()));
    }

    fn answer(self, result: Result<Response>) {
        drop(self.call);
        // The reply is the caller's code: its bugs must not end the connection for everyone else.
        let _ = panic::catch_unwind(AssertUnwindSafe(|| (self.reply)(result)));
    }
}

impl Calls {
    pub(super) fn new(dialler: Arc<Dialler>) -> Self {
        Self {
            dialler,
            state: Mutex::default(),
            has_room: Condvar::new(),
            has_earlier_deadline: Notify::new(),
            needs_link: Notify::new(),
        }
    }

    pub(super) fn submit(&self, Call { caller, request, timeout, .. }: Call, reply: Reply) {
        let checked = call::encode(&caller, request).and_then(|call| {
            at_most("seconds in a timeout", timeout.as_secs(), MAX_TIMEOUT.as_secs())?;
            at_most("bytes in a request", call.payload.len(), self.dialler.request_bytes())?;
            at_most(
                "bytes in a request besides its values",
                call.head.encoded_len(),
                MAX_HEAD_BYTES,
            )
            .map(|()| call)
        });
        let call = match checked {
            Ok(call) => call,
            Err(error) => return reply(Err(error)),
        };
        let (deadline, bytes, mut state) =
            (Instant::now() + timeout, call.payload.len(), self.state.lock());
        let is_full = |state: &mut State| {
            let mut own = state
                .unanswered
                .values()
                .filter(|other| other.call.head.worker == call.head.worker);
            state.unanswered.len() >= MOST_CALLS
                || (state.bytes + bytes > MOST_BYTES && own.nth(1).is_some())
        };
        let has_waited = is_full(&mut state);
        if self.has_room.wait_while_until(&mut state, is_full, deadline).timed_out() {
            drop(state);
            return reply(Err(Error::Busy { waited: timeout }));
        }

        let (id, mut entry) =
            (state.next_id, Unanswered { call, deadline, reply, was_sent: false });
        if let Some(link) = &state.link {
            entry.send(id, link, if has_waited { deadline - Instant::now() } else { timeout });
        } else {
            self.needs_link.notify_one();
        }
        state.unanswered.insert(id, entry);
        (state.next_id, state.bytes) = (id + 1, state.bytes + bytes);
        if state.alarm.is_none_or(|alarm| deadline + GRACE < alarm) {
            state.alarm = Some(deadline + GRACE);
            self.has_earlier_deadline.notify_one();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.lock().unanswered.is_empty()
    }

    pub(super) fn has_link(&self) -> bool {
        self.state.lock().link.is_some()
    }

    /// Ends once there is no call, or no link to answer one.
    pub(super) async fn drained(&self) {
        while !self.is_empty() && self.has_link() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Sends every call, in order, on a new link.
    pub(super) fn attach(&self, link: Sender) {
        let mut state = self.state.lock();
        for (&id, entry) in &mut state.unanswered {
            entry.send(id, &link, entry.deadline - Instant::now());
        }
        state.link = Some(link);
    }

    /// Notes why there is no link, and gives up on the calls that must not be sent twice.
    pub(super) fn detach(&self, trouble: &str) {
        let mut state = self.state.lock();
        (state.link, state.trouble) = (None, trouble.into());
        drop(state);
        self.give_up(trouble, |entry| entry.was_sent && !call::is_repeatable(&entry.call.head));
    }

    /// Gives up on the calls whose time is over, and returns when to look again.
    pub(super) fn expire(&self) -> Option<Instant> {
        let state = self.state.lock();
        let trouble = if state.link.is_some() || state.trouble.is_empty() {
            "no answer came in time".into()
        } else {
            state.trouble.clone()
        };
        drop(state);
        let now = Instant::now();
        self.give_up(&trouble, |entry| entry.deadline + GRACE <= now);
        let mut state = self.state.lock();
        state.alarm = state.unanswered.values().map(|entry| entry.deadline + GRACE).min();
        state.alarm
    }

    pub(super) fn give_up_all(&self, trouble: &str) {
        self.give_up(trouble, |_| true);
    }

    /// Fails the calls that were never sent with `error`.
    pub(super) fn refuse_unsent(&self, error: &Error) {
        self.remove(|entry| !entry.was_sent)
            .into_iter()
            .for_each(|entry| entry.answer(Err(error.clone())));
    }

    pub(super) fn take_spares(&self, id: u64) -> Vec<Option<Tensor>> {
        self.state
            .lock()
            .unanswered
            .get_mut(&id)
            .map(|entry| mem::take(&mut entry.call.spares))
            .unwrap_or_default()
    }

    /// The call may have expired already.
    pub(super) fn answer(&self, id: u64, result: Result<Response>) {
        let mut state = self.state.lock();
        let Some(entry) = state.unanswered.remove(&id) else { return };
        state.bytes -= entry.call.payload.len();
        drop(state);
        self.has_room.notify_all();
        entry.answer(result);
    }

    fn give_up(&self, trouble: &str, is_lost: impl Fn(&Unanswered) -> bool) {
        for entry in self.remove(is_lost) {
            let error = if entry.was_sent {
                Error::unknown(format!(
                    "it was sent to the server at {}, but {trouble}",
                    self.dialler.address()
                ))
            } else {
                Error::Unreachable { address: self.dialler.address(), cause: trouble.into() }
            };
            entry.answer(Err(error));
        }
    }

    fn remove(&self, is_gone: impl Fn(&Unanswered) -> bool) -> Vec<Unanswered> {
        let mut state = self.state.lock();
        let gone: Vec<_> = state
            .unanswered
            .extract_if(.., |_, entry| is_gone(entry))
            .map(|(_, entry)| entry)
            .collect();
        state.bytes -= gone.iter().map(|entry| entry.call.payload.len()).sum::<u64>();
        self.has_room.notify_all();
        gone
    }
}

impl fmt::Debug for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Calls").finish_non_exhaustive()
    }
}
