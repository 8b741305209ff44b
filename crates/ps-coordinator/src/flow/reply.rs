//! The handle through which a caller gets exactly one answer.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use ps_core::advanced::{Reservation, Waiter};
use ps_core::{Error, Reply, Response, Result};

use super::Permit;

pub(crate) struct ReplyHandle {
    reply: Option<Reply>,
    permit: Option<Permit>,
    /// When the call times out, by the server's clock.
    pub(crate) deadline: Duration,
    pub(crate) is_for_statistics: bool,
    /// A held request returns its credit, but keeps its memory reserved until it is answered.
    _memory: Reservation,
}

impl ReplyHandle {
    pub(crate) fn new(
        reply: Reply,
        permit: Option<Permit>,
        memory: Reservation,
        deadline: Duration,
    ) -> Self {
        Self { reply: Some(reply), permit, deadline, is_for_statistics: false, _memory: memory }
    }

    /// The handle of a call that no client has made, and that has no deadline.
    pub(crate) fn own(reply: Reply, permit: Option<Permit>) -> Self {
        Self::new(reply, permit, Reservation::default(), Duration::MAX)
    }

    pub(crate) fn answer(mut self, result: Result<Response>) {
        self.send(result);
    }

    fn send(&mut self, result: Result<Response>) {
        self.on_hold();
        if let Some(reply) = self.reply.take() {
            // The callback is the caller's code, so a panic in it must not stop the server for other callers.
            let _ = panic::catch_unwind(AssertUnwindSafe(|| reply(result)));
        }
    }
}

impl Waiter for ReplyHandle {
    fn on_hold(&mut self) {
        self.permit.iter_mut().for_each(Permit::suspend);
    }

    fn on_admit(&mut self) {
        self.permit.iter_mut().for_each(Permit::resume);
    }
}

/// Keeps the promise that every wait ends: even if a bug loses a request, its caller gets an error.
impl Drop for ReplyHandle {
    fn drop(&mut self) {
        if self.reply.is_some() {
            self.send(Err(Error::unknown("the server failed while it had the request")));
        }
    }
}

impl fmt::Debug for ReplyHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyHandle").finish_non_exhaustive()
    }
}
