//! Runs a router's tasks, and queues the calls that they make. It does no I/O, and has no thread or clock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_task::Runnable;
use futures_channel::oneshot;
use parking_lot::Mutex;

use crate::base::{Error, MAX_TIMEOUT, Result};
use crate::protocol::{Call, Request, Response};

/// A queue of calls that a driver must submit in order. A call that waits for room must not hold up another lane, whose
/// calls may be the ones that make the room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// The calls to the other servers that carry or fetch values.
    Followers,
    /// Such calls to the first server, and all else that keeps its caller's order.
    First,
    /// Heartbeats, and the calls that carry the group's log.
    Control,
}

impl Lane {
    /// Each lane at the index that `as usize` gives it.
    pub const ALL: [Self; 3] = [Self::Followers, Self::First, Self::Control];
}

/// Where the answer to one of a router's calls belongs.
#[derive(Debug)]
pub struct AnswerSlot(pub(super) oneshot::Sender<Result<Response>>);

#[derive(Debug, Default)]
pub(super) struct Links {
    state: Mutex<State>,
    ready: Arc<Mutex<VecDeque<Runnable>>>,
}

#[derive(Debug, Default)]
struct State {
    now: Duration,
    /// Each call has its deadline in place of its timeout.
    lanes: [VecDeque<(Call, AnswerSlot)>; 3],
    is_closed: bool,
}

impl Links {
    pub(super) fn now(&self) -> Duration {
        self.state.lock().now
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let ready = self.ready.clone();
        let (runnable, task) =
            async_task::spawn(task, move |runnable| ready.lock().push_back(runnable));
        task.detach();
        runnable.schedule();
    }

    /// Runs tasks on this thread until all of them wait.
    pub(super) fn run(&self, now: Duration) {
        let mut state = self.state.lock();
        state.now = state.now.max(now);
        drop(state);
        while let Some(runnable) = { self.ready.lock().pop_front() } {
            runnable.run();
        }
    }

    /// Queues `call` at once, whether or not its answer is ever awaited.
    pub(super) fn send(
        &self,
        call: Call,
        deadline: Duration,
    ) -> impl Future<Output = Result<Response>> + use<> {
        let lane = match call.request {
            Request::Group | Request::Heartbeat => Lane::Control,
            _ if call.caller.place.follows() => Lane::Followers,
            _ => Lane::First,
        };
        let ((slot, answer), mut state) = (oneshot::channel(), self.state.lock());
        if !state.is_closed {
            state.lanes[lane as usize]
                .push_back((Call { timeout: deadline, ..call }, AnswerSlot(slot)));
        }
        async { answer.await.unwrap_or_else(|_| Err(Error::unknown("the router was dropped"))) }
    }

    pub(super) fn next_call(&self, lane: Lane, now: Duration) -> Option<(Call, AnswerSlot)> {
        let (call, slot) = self.state.lock().lanes[lane as usize].pop_front()?;
        Some((Call { timeout: call.timeout.saturating_sub(now).min(MAX_TIMEOUT), ..call }, slot))
    }

    pub(super) fn queued(&self, lane: Lane) -> usize {
        self.state.lock().lanes[lane as usize].len()
    }

    pub(super) fn release_memory(&self) {
        for (call, _) in self.state.lock().lanes.iter_mut().flatten() {
            release_memory(&mut call.request);
        }
    }

    /// Fails the queued calls, and all later ones.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let unsent = std::mem::take(&mut state.lanes);
        drop((state, unsent));
    }
}

pub(super) fn release_memory(request: &mut Request) {
    request.tensors_mut().into_iter().for_each(|tensor| _ = tensor.copy_if_recalled());
}
