//! Waits without the interpreter's lock, and gives up on Ctrl-C.

use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, bounded};
use ps_worker::{Error, Ticket};
use pyo3::prelude::*;

use crate::error::Result;

/// How often signals are looked at.
const INTERVAL: Duration = Duration::from_millis(50);

/// Calls `attempt` with the time that it may take, until it gives something.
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

/// Starts a request, and waits for its answer. However this returns, the request has let go of its arrays.
pub(crate) fn answer_of<T: Send>(
    py: Python<'_>,
    start: impl FnOnce() -> Ticket<T> + Send,
) -> Result<T> {
    let ticket = py.detach(start);
    let waited = until_some(py, |time| ticket.is_ready_within(time).then_some(()));
    py.detach(|| waited.and_then(|()| Ok(ticket.wait()?)))
}

/// Does blocking `work` on a thread of its own, where it goes on if the wait is interrupted. So it must have
/// none of the caller's arrays.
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
