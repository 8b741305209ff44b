//! Waits for blocking calls with the GIL released, and stops waiting on Ctrl-C.

use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, bounded};
use ps_worker::{Error, Ticket};
use pyo3::prelude::*;

use crate::error::Result;

/// How often a wait checks for signals.
const INTERVAL: Duration = Duration::from_millis(50);

/// Calls `attempt` with a timeout until it returns `Some`, checking for signals between calls.
pub(crate) fn until_some<T: Send>(
    py: Python<'_>,
    mut attempt: impl FnMut(Duration) -> Option<T> + Send,
) -> Result<T> {
    loop {
        match py.detach(|| attempt(INTERVAL)) {
            Some(value) => return Ok(value),
            None => py.check_signals()?,
        }
    }
}

/// Starts a request and waits for its result. On any return, the request no longer borrows the caller's arrays.
pub(crate) fn answer_of<T: Send>(
    py: Python<'_>,
    start: impl FnOnce() -> Ticket<T> + Send,
) -> Result<T> {
    let ticket = py.detach(start);
    let waited = until_some(py, |time| ticket.is_ready_within(time).then_some(()));
    py.detach(|| waited.and_then(|()| Ok(ticket.wait()?)))
}

/// Runs blocking `work` on a new thread. The thread keeps running if the wait is interrupted, so `work` must not borrow
/// any of the caller's arrays.
pub(crate) fn on_thread<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> ps_worker::Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, answer) = bounded(1);
    ps_thread::spawn("call", move || drop(sender.send(work())))?;
    Ok(until_some(py, |time| match answer.recv_timeout(time) {
        Ok(result) => Some(result),
        Err(RecvTimeoutError::Timeout) => None,
        Err(RecvTimeoutError::Disconnected) => Some(Err(Error::unknown("the call has panicked"))),
    })??)
}
