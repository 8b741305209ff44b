//! The calls that have no answer yet. They outlive any one link.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use parking_lot::{Condvar, Mutex};
use prost::Message;
use ps_core::advanced::Moment;
use ps_core::limits::{MAX_TIMEOUT, MAX_UNANSWERED_PUSHES, at_most};
use ps_core::{Call, Error, Reply, Response, Result, Tensor};
use tokio::sync::Notify;

use super::dial::{Dialler, Senders};
use super::outgoing::Outgoing;
use crate::codec::{Claim, Encoded, Unpacker, answer, call, proto};

/// How long after its timeout a call still waits, for the server's own word on that to arrive.
const GRACE: Duration = Duration::from_secs(1);
/// How long a link may go on sending from memory that a caller wants back. Then it is cut, and the next link
/// sends a copy.
const RECALL_TIME: Duration = Duration::from_secs(1);
const MAX_CALLS: usize = 2 * MAX_UNANSWERED_PUSHES;
/// Beyond this a caller waits, unless its own calls are fewer than two. So workers that share a
/// connection never keep each other out of a sync step.
const MAX_BYTES: u64 = 256 << 20;
/// With its first chunk, a head must fit one frame.
const MAX_HEAD_BYTES: usize = 3 << 20;

pub(super) struct PendingCalls {
    dialler: Arc<Dialler>,
    state: Mutex<State>,
    has_room: Condvar,
    /// Told when a call has an earlier deadline than the timer knows of.
    pub(super) has_earlier_deadline: Notify,
    /// Told when a call comes and there is no link.
    pub(super) needs_link: Notify,
}

#[derive(Default)]
struct State {
    /// By id, which is the order in which they were made.
    unanswered: BTreeMap<u64, PendingCall>,
    next_id: u64,
    bytes: u64,
    link: Option<Senders>,
    /// Why there is no link.
    link_error: String,
    next_expiry: Option<Instant>,
    /// When the server was last found to have lost state.
    lost: Option<Moment>,
}

struct PendingCall {
    outgoing: Arc<Outgoing>,
    bytes: u64,
    since: Option<Moment>,
    /// For each read, the memory that it offered for its answer.
    spares: Vec<Option<Tensor>>,
    /// The arrays of an answer that is arriving. They end with the call, since they may be its caller's.
    arrays: Option<Unpacker>,
    /// When its memory was recalled, and the chunks that still point into that.
    recall: Option<(Instant, Weak<()>)>,
}

impl PendingCall {
    /// Returns whether a link is still sending it.
    fn answer(self, result: Result<Response>) -> bool {
        drop((self.spares, self.arrays));
        self.outgoing.answer(result)
    }
}

impl PendingCalls {
    pub(super) fn new(dialler: Arc<Dialler>) -> Self {
        Self {
            dialler,
            state: Mutex::default(),
            has_room: Condvar::new(),
            has_earlier_deadline: Notify::new(),
            needs_link: Notify::new(),
        }
    }

    pub(super) fn submit(
        &self,
        Call { caller, request, timeout, since, schema, .. }: Call,
        reply: Reply,
    ) {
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
        let Encoded { mut head, payload, spares } = match checked {
            Ok(call) => call,
            Err(error) => return reply(Err(error)),
        };
        let (deadline, bytes, mut state) =
            (Instant::now() + timeout, payload.len(), self.state.lock());
        let is_full = |state: &mut State| {
            let mut own =
                state.unanswered.values().filter(|other| other.outgoing.head.worker == head.worker);
            !Senders::is_heartbeat(&head)
                && (state.unanswered.len() >= MAX_CALLS
                    || (state.bytes + bytes > MAX_BYTES && own.nth(1).is_some()))
        };
        let is_busy = self.has_room.wait_while_until(&mut state, is_full, deadline).timed_out();
        if is_busy || since.is_some_and(|since| Some(since) < state.lost) {
            drop((state, payload, spares));
            return reply(Err(if is_busy {
                Error::Busy { waited: timeout }
            } else {
                self.state_lost()
            }));
        }

        let id = state.next_id;
        (head.id, head.schema) = (id, schema);
        let outgoing = Outgoing::new(head, deadline, payload, reply);
        match &state.link {
            Some(link) => link.send(&outgoing),
            None => self.needs_link.notify_one(),
        }
        state
            .unanswered
            .insert(id, PendingCall { outgoing, bytes, since, spares, arrays: None, recall: None });
        (state.next_id, state.bytes) = (id + 1, state.bytes + bytes);
        if state.next_expiry.is_none_or(|next_expiry| deadline + GRACE < next_expiry) {
            state.next_expiry = Some(deadline + GRACE);
            self.has_earlier_deadline.notify_one();
        }
    }

    pub(super) fn release_memory(&self) {
        let State { unanswered, link, .. } = &mut *self.state.lock();
        for PendingCall { outgoing, spares, arrays, recall, .. } in unanswered.values_mut() {
            for spare in spares {
                spare.take_if(|spare| spare.is_recalled());
            }
            arrays.iter_mut().for_each(Unpacker::release_memory);
            if let Some(chunks) = outgoing.payload.lock().release_memory() {
                *recall = Some((Instant::now(), chunks));
            }
            if recall.as_ref().is_some_and(|(start, chunks)| {
                chunks.strong_count() > 0 && start.elapsed() > RECALL_TIME
            }) {
                link.iter().for_each(Senders::cut);
            }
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

    /// Sends every call, in order, on a new link. If its server `has_lost_state`, they fail instead.
    pub(super) fn attach(&self, link: Senders, has_lost_state: bool) {
        if has_lost_state {
            self.state.lock().lost = Some(Moment::next());
            let lost = self.state.lock().lost;
            self.fail(|entry| {
                entry.since.is_some_and(|since| Some(since) < lost).then(|| self.state_lost())
            });
        }
        let mut state = self.state.lock();
        state.unanswered.values().for_each(|entry| link.send(&entry.outgoing));
        state.link = Some(link);
    }

    /// Notes why there is no link, and gives up on the calls that must not be sent twice.
    pub(super) fn detach(&self, link_error: &str) {
        let mut state = self.state.lock();
        state.link.take().iter().for_each(Senders::cut);
        state.link_error = link_error.into();
        drop(state);
        self.give_up(link_error, |call| call.sends() > 0 && !call::is_repeatable(&call.head));
    }

    /// Gives up on the calls whose time is over, and returns when to look again.
    pub(super) fn expire(&self) -> Option<Instant> {
        let state = self.state.lock();
        let link_error = if state.link.is_some() || state.link_error.is_empty() {
            "the link was too slow, or no answer came in time".into()
        } else {
            state.link_error.clone()
        };
        drop(state);
        let now = Instant::now();
        self.give_up(&link_error, |call| call.deadline + GRACE <= now);
        let mut state = self.state.lock();
        state.next_expiry =
            state.unanswered.values().map(|entry| entry.outgoing.deadline + GRACE).min();
        state.next_expiry
    }

    pub(super) fn give_up_all(&self, link_error: &str) {
        self.give_up(link_error, |_| true);
    }

    /// Fails the calls that were never sent with `error`.
    pub(super) fn refuse_unsent(&self, error: &Error) {
        self.fail(|entry| (entry.outgoing.sends() == 0).then(|| error.clone()));
    }

    /// Makes room for the arrays of an answer. Here and below, the call may have ended already.
    pub(super) fn begin_answer(&self, head: &proto::Answer, claim: Claim) {
        let mut state = self.state.lock();
        let Some(entry) = state.unanswered.get_mut(&head.id) else { return };
        let indices = answer::weights(head).iter().map(|weights| weights.values as usize);
        let mut spares: HashMap<_, _> = indices.zip(mem::take(&mut entry.spares)).collect();
        entry.arrays = claim.allocate(|index, _, _| spares.remove(&index).flatten()).ok();
    }

    pub(super) fn continue_answer(&self, id: u64, data: &[u8]) {
        if let Some(PendingCall { arrays: Some(arrays), .. }) =
            self.state.lock().unanswered.get_mut(&id)
        {
            arrays.fill(data);
        }
    }

    pub(super) fn end_answer(&self, head: proto::Answer) {
        let mut state = self.state.lock();
        let Some(mut entry) = state.unanswered.remove(&head.id) else { return };
        state.bytes -= entry.bytes;
        drop(state);
        self.has_room.notify_all();
        let no_memory = || Error::unknown("this process has no memory for the server's answer");
        let result = match entry
            .arrays
            .as_mut()
            .ok_or_else(no_memory)
            .and_then(|arrays| answer::decode(head, arrays))
        {
            // The server can refuse for lack of room before it looks whether it has seen the call.
            Err(
                refusal @ (Error::Busy { .. } | Error::OutOfMemory { .. } | Error::System { .. }),
            ) if entry.outgoing.sends() > 1 && call::writes(&entry.outgoing.head) => Err(
                Error::unknown(format!("its link broke, and when it was sent again: {refusal}")),
            ),
            result => result,
        };
        entry.answer(result);
    }

    fn give_up(&self, link_error: &str, is_lost: impl Fn(&Outgoing) -> bool) {
        let error = |was_sent: bool| {
            let address = self.dialler.address();
            if was_sent {
                Error::unknown(format!("it was sent to the server at {address}, but {link_error}"))
            } else {
                Error::Unreachable { address, cause: link_error.into() }
            }
        };
        self.fail(|entry| is_lost(&entry.outgoing).then(|| error(entry.outgoing.sends() > 0)));
    }

    /// Ends each call for which `error_for` gives an error. A link that is sending one of them is cut, since the
    /// rest of that call must not follow.
    fn fail(&self, error_for: impl Fn(&PendingCall) -> Option<Error>) {
        let (mut state, mut errors) = (self.state.lock(), Vec::new());
        let ends = |_: &u64, entry: &mut PendingCall| {
            error_for(entry).map(|error| errors.push(error)).is_some()
        };
        let failed: Vec<_> =
            state.unanswered.extract_if(.., ends).map(|(_, entry)| entry).collect();
        state.bytes -= failed.iter().map(|entry| entry.bytes).sum::<u64>();
        drop(state);
        self.has_room.notify_all();
        for (entry, error) in failed.into_iter().zip(errors) {
            if entry.answer(Err(error)) {
                self.state.lock().link.iter().for_each(Senders::cut);
            }
        }
    }

    fn state_lost(&self) -> Error {
        Error::StateLost { address: self.dialler.address() }
    }
}

impl fmt::Debug for PendingCalls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Calls").finish_non_exhaustive()
    }
}
