//! Waits for the answer to a request in flight. The wait ends even if the server never answers, unless a server in
//! this process is still using memory that the caller has lent.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select};
use ps_core::{Error, Response, Result};

use super::lent_memory::LentMemory;

/// How long a ticket waits past its timeout, since a server finishes the work that it has committed even after that.
const GRACE: Duration = Duration::from_mins(1);

/// A small request is answered faster than a sleeping thread wakes, so a wait spins for this long before it sleeps.
const SPIN_TIME: Duration = Duration::from_micros(25);

/// A wait is counted in slices of this length, so that a freeze of the whole process costs only one slice.
const SLICE: Duration = Duration::from_secs(1);

/// A request in flight. Dropping the ticket does not cancel the request, but does [release](Self::release_memory) the
/// caller's memory.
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

    /// Waits at most `time` for the request to end, and returns whether [`wait`](Self::wait) would now return at once.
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

    /// Waits for the answer. The server answers within the client's timeout, unless it is finishing committed work.
    /// After a further minute without an answer, the wait fails with [`Error::Unknown`].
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
    /// request. A request that is still pending continues with copies.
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

    /// Counts a slice as waited, and returns whether any waiting time is left.
    fn count_slice(&self, slice: Duration) -> bool {
        self.waited_nanoseconds.fetch_add(slice.as_nanos() as u64, Relaxed);
        !self.next_slice(SLICE).is_zero()
    }
}

impl<T> Drop for Ticket<T> {
    fn drop(&mut self) {
        self.release_memory();
        // A queued answer may point into the caller's memory, and the channel may outlive this receiver.
        drop(self.answer.try_recv());
    }
}
