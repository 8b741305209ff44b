//! Holds the part of a call that a link reads from. The caller is answered only once no link refers to that part, so
//! nothing reads the caller's memory after the call has returned.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use parking_lot::Mutex;
use ps_core::{Error, Reply, Response, Result};

use crate::codec::proto::ClientFrame;
use crate::codec::{Packer, Sending, nanoseconds, proto};
use crate::local::Route;

pub(super) struct Outgoing {
    /// The call without its timeout, which is computed from `deadline` at each send.
    pub(super) head: proto::Call,
    pub(super) deadline: Instant,
    pub(super) payload: Mutex<Packer>,
    /// How many times a link has taken the complete call. Partial sends do not count, since the server ignores them.
    sends: AtomicU32,
    /// Must be declared after `payload`, so that the caller's memory is released before the reply runs.
    reply: Mutex<ReplyOnDrop>,
}

/// Runs a call's reply when dropped, so that every call is answered exactly once.
struct ReplyOnDrop {
    reply: Option<Reply>,
    result: Option<Result<Response>>,
}

impl Outgoing {
    pub(super) fn new(
        head: proto::Call,
        deadline: Instant,
        payload: Packer,
        reply: Reply,
    ) -> Arc<Self> {
        let reply = ReplyOnDrop { reply: Some(reply), result: None }.into();
        Arc::new(Self { head, deadline, payload: payload.into(), sends: 0.into(), reply })
    }

    pub(super) fn sends(&self) -> u32 {
        self.sends.load(SeqCst)
    }

    /// The bytes to send for a queued call, or nothing if the call has ended while it was queued.
    pub(super) fn pieces(queued: &Weak<Self>, route: &Route) -> impl Stream<Item = Bytes> + use<> {
        let pieces =
            queued.upgrade().filter(|this| this.reply.lock().result.is_none()).map(|this| {
                let timeout_nanoseconds =
                    Some(nanoseconds(this.deadline.saturating_duration_since(Instant::now())));
                let call = Some(proto::Call { timeout_nanoseconds, ..this.head.clone() });
                route.pieces(ClientFrame { call, ..ClientFrame::default() }, this)
            });
        stream::iter(pieces).flatten()
    }

    /// Sets the call's result. Returns `true` if the reply is delayed because a link is still sending the call.
    pub(super) fn answer(self: Arc<Self>, result: Result<Response>) -> bool {
        self.reply.lock().result = Some(result);
        Arc::into_inner(self).is_none()
    }
}

impl Sending for Outgoing {
    fn payload(&self) -> &Mutex<Packer> {
        &self.payload
    }

    fn ends(&self) {
        self.sends.fetch_add(1, SeqCst);
    }
}

impl Drop for ReplyOnDrop {
    fn drop(&mut self) {
        let result =
            self.result.take().unwrap_or_else(|| Err(Error::unknown("the connection has failed")));
        let reply = self.reply.take().expect("it is dropped once");
        // The reply is the caller's code, and a panic there must not end the connection for other clients.
        let _ = panic::catch_unwind(AssertUnwindSafe(|| reply(result)));
    }
}
