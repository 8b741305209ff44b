//! Holds a connection's unanswered calls across links, so that each call is resent, answered or timed out.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use prost::Message;
use ps_core::advanced::Moment;
use ps_core::limits::{MAX_TIMEOUT, MAX_UNANSWERED_PUSHES, at_most};
use ps_core::{Call, Error, Reply, Response, Result, Tensor};
use tokio::sync::Notify;

use super::dial::{Dialler, Senders};
use super::held::{HeldWeights, RoundedRead};
use super::outgoing::Outgoing;
use crate::codec::{Claim, Encoded, Unpacker, answer, call, proto};

/// How long a call waits past its timeout, so that the server's own timeout error, which names the cause, can arrive.
const GRACE: Duration = Duration::from_secs(1);
/// How long a link may keep sending from memory that its caller has recalled. The link is then cut, and the next link
/// sends a copy.
const RECALL_TIME: Duration = Duration::from_secs(1);
const MAX_CALLS: usize = 2 * MAX_UNANSWERED_PUSHES;
/// Beyond this many bytes of unanswered calls, a worker that already has two calls pending must wait. The exemption
/// keeps workers that share a connection from blocking each other's pushes for a sync step.
const MAX_BYTES: u64 = 256 << 20;
/// A call's head and its first chunk of data must fit in one frame.
const MAX_HEAD_BYTES: usize = 3 << 20;

pub(super) struct PendingCalls {
    dialler: Arc<Dialler>,
    state: Mutex<State>,
    held: HeldWeights,
    has_room: Condvar,
    /// Notified when a new call expires before the timer is due.
    pub(super) has_earlier_deadline: Notify,
    /// Notified when a call is submitted while there is no link.
    pub(super) needs_link: Notify,
}

#[derive(Default)]
struct State {
    /// Keyed by call id, which is the order of submission and of resending.
    unanswered: BTreeMap<u64, PendingCall>,
    next_id: u64,
    /// The total size of the unanswered calls' arrays.
    bytes: u64,
    link: Option<Senders>,
    /// Why there is no link.
    link_error: String,
    /// When the timer will next look for expired calls.
    next_expiry: Option<Instant>,
    /// When the server was last found to have lost state.
    lost: Option<Moment>,
}

struct PendingCall {
    outgoing: Arc<Outgoing>,
    bytes: u64,
    /// When the call's client last accepted the server's state. A loss of state after that fails the call.
    since: Option<Moment>,
    is_repeatable: bool,
    /// For each read, the buffer that the caller offered for the result.
    spares: Vec<Option<Tensor>>,
    rounded: Vec<RoundedRead>,
    /// The arrays of an answer that is arriving. They may be the caller's memory, so they are dropped with the call.
    arrays: Option<Unpacker>,
    /// When the caller recalled its memory, and a handle that lives while any chunk still points into that memory.
    recall: Option<(Instant, Weak<()>)>,
}

impl PendingCall {
    /// Releases the caller's buffers and answers. Returns `true` if the answer is delayed because a link is still
    /// sending the call.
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
            held: HeldWeights::default(),
            has_room: Condvar::new(),
            has_earlier_deadline: Notify::new(),
            needs_link: Notify::new(),
        }
    }

    /// Sends a call, or queues it until there is a link. Blocks, within the call's timeout, while too much is pending.
    pub(super) fn submit(&self, call: Call, reply: Reply) {
        let Call { caller, request, timeout, since, group, .. } = call;
        let checked = call::encode(&caller, request, group.as_deref()).and_then(|call| {
            at_most("seconds in a timeout", timeout.as_secs(), MAX_TIMEOUT.as_secs())?;
            at_most("bytes in a request", call.payload.len(), self.dialler.request_bytes())?;
            let head_bytes = call.head.encoded_len();
            at_most("bytes in a request besides its values", head_bytes, MAX_HEAD_BYTES)?;
            Ok(call)
        });
        let Encoded { mut head, payload, spares, is_repeatable } = match checked {
            Ok(call) => call,
            Err(error) => return reply(Err(error)),
        };
        let rounded = self.held.offer(&mut head);
        let (deadline, bytes, mut state) =
            (Instant::now() + timeout, payload.len(), self.state.lock());
        let is_full = |state: &mut State| {
            let mut own =
                state.unanswered.values().filter(|other| other.outgoing.head.worker == head.worker);
            !call::is_urgent(&head)
                && (state.unanswered.len() >= MAX_CALLS
                    || (state.bytes + bytes > MAX_BYTES && own.nth(1).is_some()))
        };
        let is_busy = self.has_room.wait_while_until(&mut state, is_full, deadline).timed_out();
        if is_busy || since.is_some_and(|since| Some(since) < state.lost) {
            drop((state, payload, spares));
            let error = if is_busy { Error::Busy { waited: timeout } } else { self.state_lost() };
            return reply(Err(error));
        }

        let id = state.next_id;
        head.id = id;
        let outgoing = Outgoing::new(head, deadline, payload, reply);
        match &state.link {
            Some(link) => link.send(&outgoing),
            None => self.needs_link.notify_one(),
        }
        state.unanswered.insert(
            id,
            PendingCall {
                outgoing,
                bytes,
                since,
                is_repeatable,
                spares,
                rounded,
                arrays: None,
                recall: None,
            },
        );
        (state.next_id, state.bytes) = (id + 1, state.bytes + bytes);
        if state.next_expiry.is_none_or(|next_expiry| deadline + GRACE < next_expiry) {
            state.next_expiry = Some(deadline + GRACE);
            self.has_earlier_deadline.notify_one();
        }
    }

    /// Switches pending calls from recalled memory to copies, so that nothing touches a caller's memory once its call
    /// has returned.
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

    pub(super) fn uses_shared_memory(&self) -> bool {
        self.state.lock().link.as_ref().is_some_and(|link| link.route.is_shared())
    }

    /// Completes once no call is pending, or there is no link on which an answer could arrive.
    pub(super) async fn drained(&self) {
        while !self.is_empty() && self.has_link() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Resends all pending calls, in order, on a new link. If the server `has_lost_state`, the calls of clients that
    /// have not accepted the loss fail instead.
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

    /// Closes the link and records why. Fails the calls that were sent and could be applied twice if resent.
    pub(super) fn detach(&self, link_error: &str) {
        let mut state = self.state.lock();
        state.link.take().iter().for_each(Senders::cut);
        state.link_error = link_error.into();
        drop(state);
        self.give_up(link_error, |call| call.outgoing.sends() > 0 && !call.is_repeatable);
    }

    /// Fails the calls whose timeout and grace period have passed, and returns when the next call will expire.
    pub(super) fn expire(&self) -> Option<Instant> {
        let state = self.state.lock();
        let link_error = if state.link.is_some() || state.link_error.is_empty() {
            "the link was too slow, or no answer came in time".into()
        } else {
            state.link_error.clone()
        };
        drop(state);
        let now = Instant::now();
        self.give_up(&link_error, |call| call.outgoing.deadline + GRACE <= now);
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

    /// Allocates the arrays of an answer, reusing the caller's buffers. This and the next two methods ignore an answer
    /// whose call has already ended.
    pub(super) fn begin_answer(&self, head: &mut proto::Answer, claim: Claim) {
        let mut state = self.state.lock();
        let Some(entry) = state.unanswered.get_mut(&head.id) else { return };
        let exact = answer::weights(head)
            .iter()
            .zip(&mut entry.spares)
            .filter(|(weights, _)| weights.rounding.is_none());
        let mut spares: HashMap<_, _> =
            exact.map(|(weights, spare)| (weights.values as usize, spare.take())).collect();
        entry.arrays = claim.allocate(|index, _, _| spares.remove(&index).flatten()).ok();
    }

    pub(super) fn continue_answer(&self, id: u64, data: &[u8]) {
        if let Some(PendingCall { arrays: Some(arrays), .. }) =
            self.state.lock().unanswered.get_mut(&id)
        {
            arrays.fill(data);
        }
    }

    pub(super) fn end_answer(&self, mut head: proto::Answer) {
        let mut state = self.state.lock();
        let Some(mut entry) = state.unanswered.remove(&head.id) else { return };
        state.bytes -= entry.bytes;
        drop(state);
        self.has_room.notify_all();
        let no_memory = || Error::unknown("this process has no memory for the server's answer");
        let mut headers = Vec::new();
        if !entry.rounded.is_empty() {
            headers.extend(answer::weights(&mut head).iter_mut().map(|own| own.rounding.take()));
        }
        let arrays = entry.arrays.as_mut().ok_or_else(no_memory);
        let result = match arrays.and_then(|arrays| answer::decode(head, arrays)) {
            // The server can refuse, for lack of room or as a replica, before checking for a duplicate. The first copy may have been
            // applied, so the outcome is unknown.
            Err(
                refusal @ (Error::Busy { .. }
                | Error::OutOfMemory { .. }
                | Error::System { .. }
                | Error::NotPrimary { .. }),
            ) if entry.outgoing.sends() > 1 && call::writes(&entry.outgoing.head) => Err(
                Error::unknown(format!("its link broke, and when it was sent again: {refusal}")),
            ),
            result => result,
        };
        if headers.is_empty() {
            entry.answer(result);
            return;
        }
        // Unpacking a large model takes too long for the thread that also sends the heartbeats.
        let held = self.held.clone();
        tokio::task::spawn_blocking(move || {
            let result = held.unpack(&entry.rounded, &headers, &mut entry.spares, result);
            entry.answer(result);
        });
    }

    /// Fails the calls that `is_lost` selects: as `Unknown` if the server may have applied them, else as `Unreachable`.
    fn give_up(&self, link_error: &str, is_lost: impl Fn(&PendingCall) -> bool) {
        let error = |was_sent: bool| {
            let address = self.dialler.address();
            if was_sent {
                Error::unknown(format!("it was sent to the server at {address}, but {link_error}"))
            } else {
                Error::Unreachable { address, cause: link_error.into() }
            }
        };
        self.fail(|entry| is_lost(entry).then(|| error(entry.outgoing.sends() > 0)));
    }

    /// Fails each call for which `error_for` returns an error. A link that is still sending such a call is cut, so that
    /// the server never receives the rest and the caller's memory is released.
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
