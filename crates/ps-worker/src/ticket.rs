//! A claim on an answer that has not come yet.

use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select};
use ps_core::{Error, Response, Result};

/// A server finishes what it has admitted, even past the timeout. This is how long that may take
/// before the server is given up on.
const GRACE: Duration = Duration::from_mins(1);

/// A small request is answered sooner than a sleeping thread wakes, so for this long its sender stays awake.
const AWAKE: Duration = Duration::from_micros(25);

/// A request in flight. Dropping it does not cancel the request.
#[derive(Debug)]
#[must_use = "a request may fail; wait for its answer"]
pub struct Ticket<T> {
    answer: Receiver<Result<Response>>,
    sent: Instant,
    timeout: Duration,
    unpack: fn(Response) -> Option<T>,
}

impl<T> Ticket<T> {
    pub(crate) fn new(
        answer: Receiver<Result<Response>>,
        timeout: Duration,
        unpack: fn(Response) -> Option<T>,
    ) -> Self {
        Self { answer, sent: Instant::now(), timeout, unpack }
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        !self.answer.is_empty()
    }

    /// Waits at most `time` until [`wait`](Self::wait) would return at once, and says whether it would.
    pub fn is_ready_within(&self, time: Duration) -> bool {
        let mut select = Select::new();
        select.recv(&self.answer);
        select.ready_timeout(time.min(self.patience())).is_ok() || self.patience().is_zero()
    }

    /// Waits for the answer: until the client's timeout, or a minute more for admitted work.
    pub fn wait(self) -> Result<T> {
        while !self.is_ready() && self.sent.elapsed() < AWAKE {
            thread::yield_now();
        }
        let response = self
            .answer
            .recv_timeout(self.patience())
            .map_err(|_| Error::unknown("the server did not answer"))??;
        (self.unpack)(response)
            .ok_or_else(|| Error::unknown("the server's answer is not for this kind of request"))
    }

    fn patience(&self) -> Duration {
        self.timeout.saturating_add(GRACE).saturating_sub(self.sent.elapsed())
    }
}
