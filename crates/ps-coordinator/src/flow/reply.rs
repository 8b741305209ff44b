//! The handle through which a caller gets exactly one answer.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};

use ps_core::advanced::{Reservation, Waiter};
use ps_core::{Error, Reply, Response, Result};

use super::Permit;

pub(crate) struct ReplyHandle {
    reply: Option<Reply>,
    permit: Permit,
    /// A held request returns its credit, but keeps its memory reserved until it is answered.
    _memory: Reservation,
}

impl ReplyHandle {
    pub(crate) fn new(reply: Reply, permit: Permit, memory: Reservation) -> Self {
        Self { reply: Some(reply), permit, _memory: memory }
    }

    pub(crate) fn answer(mut self, result: Result<Response>) {
        self.send(result);
    }

    fn send(&mut self, result: Result<Response>) {
        self.permit.suspend();
        if let Some(reply) = self.reply.take() {
            // The callback is the caller's code, so a panic in it must not stop the server for other callers.
            let _ = panic::catch_unwind(AssertUnwindSafe(|| reply(result)));
        }
    }
}

impl Waiter for ReplyHandle {
    fn on_hold(&mut self) {
        self.permit.suspend();
    }

    fn on_admit(&mut self) {
        self.permit.resume();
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
