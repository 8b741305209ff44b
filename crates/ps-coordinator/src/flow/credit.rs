//! Back-pressure: a caller takes credit before it queues a request, so no server thread ever blocks
//! on a send, and memory stays bounded however fast callers are.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::Clock;

/// A fair semaphore that limits both the number of requests and their bytes.
#[derive(Debug)]
pub(crate) struct Credit {
    most_requests: usize,
    most_bytes: u64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    requests: usize,
    bytes: u64,
    /// The waiting threads, served in order of arrival so that small requests cannot starve a large one.
    queue: VecDeque<Thread>,
}

impl State {
    fn wake_first(&self) {
        if let Some(first) = self.queue.front() {
            first.unpark();
        }
    }
}

impl Credit {
    pub(crate) fn new(most_requests: usize, most_bytes: u64) -> Arc<Self> {
        Arc::new(Self { most_requests, most_bytes, state: Mutex::default() })
    }

    /// Waits for credit for one request of `bytes`. Returns `None` if `deadline` passes first.
    pub(crate) fn take(
        self: &Arc<Self>,
        bytes: u64,
        clock: &Clock,
        deadline: Duration,
    ) -> Option<Permit> {
        // A request that exceeds the whole byte limit is admitted once no other request has credit.
        let fits = |state: &State| {
            state.requests == 0
                || (state.requests < self.most_requests && state.bytes + bytes <= self.most_bytes)
        };
        let mut state = self.state.lock();
        if !state.queue.is_empty() || !fits(&state) {
            let me = thread::current().id();
            state.queue.push_back(thread::current());
            let my_turn = |state: &State| state.queue[0].id() == me && fits(state);
            while !my_turn(&state) && clock.now() < deadline {
                MutexGuard::unlocked(&mut state, || thread::park_timeout(clock.nap(deadline)));
            }
            let admitted = my_turn(&state);
            state.queue.retain(|waiter| waiter.id() != me);
            state.wake_first();
            if !admitted {
                return None;
            }
        }
        state.requests += 1;
        state.bytes += bytes;
        Some(Permit { credit: self.clone(), bytes, counted: true })
    }
}

/// The credit of one request, which is returned when the permit is dropped.
#[derive(Debug)]
pub(crate) struct Permit {
    credit: Arc<Credit>,
    bytes: u64,
    counted: bool,
}

impl Permit {
    /// Returns the credit while the sequencer holds the request, so that the requests it waits for can get in.
    pub(crate) fn suspend(&mut self) {
        if std::mem::replace(&mut self.counted, false) {
            let mut state = self.credit.state.lock();
            state.requests -= 1;
            state.bytes -= self.bytes;
            state.wake_first();
        }
    }

    /// Takes the credit again without waiting. If that exceeds the limits, new callers wait until usage falls.
    pub(crate) fn resume(&mut self) {
        if !std::mem::replace(&mut self.counted, true) {
            let mut state = self.credit.state.lock();
            state.requests += 1;
            state.bytes += self.bytes;
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.suspend();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn try_take(credit: &Arc<Credit>, bytes: u64) -> Option<Permit> {
        credit.take(bytes, &Clock::new(Duration::MAX), Duration::ZERO)
    }

    #[test]
    fn both_bytes_and_requests_run_out() {
        let credit = Credit::new(2, 100);
        let _first = try_take(&credit, 60).unwrap();
        assert!(try_take(&credit, 41).is_none());
        let _second = try_take(&credit, 1).unwrap();
        assert!(try_take(&credit, 1).is_none());
    }

    #[test]
    fn a_request_larger_than_all_the_credit_goes_in_alone() {
        let credit = Credit::new(10, 100);
        let small = try_take(&credit, 1).unwrap();
        assert!(try_take(&credit, 500).is_none());
        drop(small);
        let _large = try_take(&credit, 500).unwrap();
        assert!(try_take(&credit, 1).is_none());
    }

    #[test]
    fn a_held_request_uses_no_credit_until_it_resumes() {
        let credit = Credit::new(1, 100);
        let mut held = try_take(&credit, 100).unwrap();
        held.suspend();
        drop(try_take(&credit, 100).unwrap());
        held.resume();
        assert!(try_take(&credit, 1).is_none());
    }
}
