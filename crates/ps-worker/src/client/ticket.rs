//! A claim on an answer that has not come yet.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select};
use ps_core::{Error, Response, Result};

use super::lent_memory::LentMemory;

/// A server finishes what it has admitted, even past the timeout. This is how long that may take
/// before the server is given up on.
const GRACE: Duration = Duration::from_mins(1);

/// A small request is answered sooner than a sleeping thread wakes, so for this long its sender stays awake.
const SPIN_TIME: Duration = Duration::from_micros(25);

/// A wait is counted in slices, so that a freeze of the whole process counts as one of them.
const SLICE: Duration = Duration::from_secs(1);

/// A request in flight. Dropping it does not cancel the request, but does [release](Self::release_memory) its memory.
#[derive(Debug)]
#[must_use = "a request may fail; wait for its answer"]
pub struct Ticket<T> {
    answer: Receiver<Result<Response>>,
    sent: Instant,
    timeout: Duration,
    waited_nanoseconds: AtomicU64,
    unpack: fn(Response) -> Option<T>,
    lent: Option<LentMemory>,
}

impl<T> Ticket<T> {
    pub(crate) fn new(
        answer: Receiver<Result<Response>>,
        timeout: Duration,
        unpack: fn(Response) -> Option<T>,
        lent: Option<LentMemory>,
    ) -> Self {
        Self { answer, sent: Instant::now(), timeout, waited_nanoseconds: 0.into(), unpack, lent }
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        !self.answer.is_empty()
    }

    /// Waits at most `time` until [`wait`](Self::wait) would return at once, and says whether it would.
    pub fn is_ready_within(&self, mut time: Duration) -> bool {
        let mut select = Select::new();
        select.recv(&self.answer);
        loop {
            let slice = self.next_slice(time);
            if select.ready_timeout(slice).is_ok() || !self.count_slice(slice) {
                return true;
            }
            time -= slice;
            if time.is_zero() {
                return false;
            }
        }
    }

    /// Waits for the answer: until the client's timeout, or a minute more for admitted work.
    pub fn wait(mut self) -> Result<T> {
        while !self.is_ready() && self.sent.elapsed() < SPIN_TIME {
            thread::yield_now();
        }
        let response = loop {
            let slice = self.next_slice(Duration::MAX);
            match self.answer.recv_timeout(slice) {
                Ok(answer) => break answer,
                Err(error) if error.is_timeout() && self.count_slice(slice) => {}
                Err(_) => return Err(Error::unknown("the server did not answer")),
            }
        };
        self.lent = None;
        (self.unpack)(response?)
            .ok_or_else(|| Error::unknown("the server's answer is not for this kind of request"))
    }

    /// Returns once nothing reads or writes the memory of any tensor that was made with [`Tensor::over`] for this
    /// request. If the request is still waiting, it goes on with copies.
    ///
    /// [`Tensor::over`]: ps_core::Tensor::over
    pub fn release_memory(&self) {
        if let Some(lent) = &self.lent {
            lent.recall(|| self.is_ready());
        }
    }

    fn next_slice(&self, most: Duration) -> Duration {
        let waited = Duration::from_nanos(self.waited_nanoseconds.load(Relaxed));
        self.timeout.saturating_add(GRACE).saturating_sub(waited).min(SLICE).min(most)
    }

    /// Returns whether any patience is left afterwards.
    fn count_slice(&self, slice: Duration) -> bool {
        self.waited_nanoseconds.fetch_add(slice.as_nanos() as u64, Relaxed);
        !self.next_slice(SLICE).is_zero()
    }
}

impl<T> Drop for Ticket<T> {
    fn drop(&mut self) {
        self.release_memory();
        // An answer may be in that memory, and the channel may outlive this end of it.
        drop(self.answer.try_recv());
    }
}
