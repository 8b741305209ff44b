//! Has the first server consider each caller's calls in the order of their submission, although their parts are staged at
//! different speeds and may have to be tried again.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::base::WorkerId;
use crate::protocol::CallId;

/// The calls that the first server has not answered, by their caller and number.
#[derive(Debug, Default)]
pub(super) struct Turns(Mutex<BTreeMap<(WorkerId, u64), State>>);

#[derive(Debug)]
enum State {
    /// Holds up the caller's later calls.
    Preparing(Option<Waker>),
    Committing(CallId),
}

/// One call's place in its caller's order.
#[derive(Debug)]
pub(super) struct Turn {
    turns: Arc<Turns>,
    key: (WorkerId, u64),
}

impl Turns {
    pub(super) fn take(self: &Arc<Self>, worker: WorkerId, number: u64) -> Turn {
        let turn = Turn { turns: self.clone(), key: (worker, number) };
        turn.prepare();
        turn
    }

    /// Whether a call has yet to reach the first server.
    pub(super) fn is_preparing(&self) -> bool {
        self.0.lock().values().any(|state| matches!(state, State::Preparing(_)))
    }
}

impl Turn {
    /// Waits until the caller's earlier calls have been sent. Returns the last of their commits that is unanswered.
    pub(super) async fn wait(&self) -> Option<CallId> {
        poll_fn(|context| {
            let (mut calls, mut after) = (self.turns.0.lock(), None);
            for (_, state) in calls.range((self.key.0.clone(), 0)..self.key.clone()).rev() {
                let State::Committing(id) = state else {
                    calls.insert(self.key.clone(), State::Preparing(Some(context.waker().clone())));
                    return Poll::Pending;
                };
                after = after.or(Some(*id));
            }
            Poll::Ready(after)
        })
        .await
    }

    /// Holds up the caller's later calls again.
    pub(super) fn prepare(&self) {
        self.turns.0.lock().insert(self.key.clone(), State::Preparing(None));
    }

    pub(super) fn commit(&self, id: CallId) {
        self.pass_on(Some(State::Committing(id)));
    }

    pub(super) fn end(&self) {
        self.pass_on(None);
    }

    fn pass_on(&self, state: Option<State>) {
        let mut calls = self.turns.0.lock();
        match state {
            Some(state) => calls.insert(self.key.clone(), state),
            None => calls.remove(&self.key),
        };
        let mut later = calls.range_mut(self.key.clone()..=(self.key.0.clone(), u64::MAX));
        let next = later.find_map(|(_, state)| {
            if let State::Preparing(waker) = state { Some(waker.take()) } else { None }
        });
        next.flatten().into_iter().for_each(Waker::wake);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.end();
    }
}
