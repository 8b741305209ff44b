//! Tracks a client's state between calls: its training step, its unanswered pushes and its leased tasks.
//!
//! The session numbers each push and edit of a member. The server deduplicates by that number, so a resent push applies
//! only once.

use std::collections::BTreeSet;

use ps_core::advanced::Moment;
use ps_core::limits::MAX_UNANSWERED_PUSHES;
use ps_core::{Assignment, Edit, Error, Manage, PushId, Request, Response, Result, Step, Task};

#[derive(Debug)]
pub(crate) struct Session {
    /// When the client last accepted the state of its server.
    since: Moment,
    /// The `StateLost` error received after `since`, if any. It fails all later calls here, because the other servers
    /// of a group would still accept them.
    state_lost: Option<Error>,
    /// The training step of the next push.
    pub(crate) step: Step,
    next_sequence: u64,
    /// The sequence numbers in flight. The server must remember outcomes from the lowest of them onwards.
    unanswered: BTreeSet<u64>,
    /// The tasks that are leased to this worker.
    tasks: Vec<Task>,
}

impl Default for Session {
    fn default() -> Self {
        Self {
            since: Moment::next(),
            state_lost: None,
            step: Step::default(),
            next_sequence: 0,
            unanswered: BTreeSet::new(),
            tasks: Vec::new(),
        }
    }
}

/// What the session needs to know about a request when its answer arrives.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct InFlight {
    pub(crate) since: Option<Moment>,
    sequence: Option<u64>,
    task: Option<Task>,
    is_prefetch: bool,
}

impl Session {
    /// Accepts the server's current state, so that calls are allowed again after a loss of state.
    pub(crate) fn accept_state(&mut self) {
        (self.since, self.state_lost) = (Moment::next(), None);
    }

    /// Fills in the parts of `request` that come from the session, such as its id. Pass the result to
    /// [`Self::receive`].
    pub(crate) fn prepare(&mut self, request: &mut Request, is_member: bool) -> Result<InFlight> {
        let mut in_flight = InFlight { since: Some(self.since), ..InFlight::default() };
        match request {
            // A `Leave` must get through even after a loss of state, so that no worker waits for this client.
            Request::Leave => in_flight.since = None,
            _ if let Some(state_lost) = &self.state_lost => return Err(state_lost.clone()),
            Request::Join { next_sequence } => *next_sequence = self.next_sequence,
            Request::Lease(lease) => lease.holding.clone_from(&self.tasks),
            Request::Pull(pull) => in_flight.is_prefetch = pull.step.is_some(),
            Request::Review(verdict) => in_flight.task = Some(verdict.task),
            Request::Return(run) => in_flight.task = Some(run.first),
            Request::Push(push) if is_member => {
                let id = self.next_id()?;
                push.id = Some(id);
                (in_flight.sequence, in_flight.task) = (Some(id.sequence), push.task);
            }
            Request::Edit(Edit { id, .. }) | Request::Manage(Manage { id, .. }) if is_member => {
                in_flight.sequence = Some(id.insert(self.next_id()?).sequence);
            }
            _ => {}
        }
        Ok(in_flight)
    }

    pub(crate) fn receive(&mut self, in_flight: InFlight, answer: &Result<Response>) {
        if let Some(sequence) = in_flight.sequence {
            self.unanswered.remove(&sequence);
        }
        if let Some(index) = self.tasks.iter().position(|task| Some(*task) == in_flight.task) {
            self.tasks.swap_remove(index);
        }
        match answer {
            Ok(Response::Joined(joined)) => {
                self.step = joined.step;
                self.tasks.clear();
            }
            Err(state_lost @ Error::StateLost { .. }) if in_flight.since == Some(self.since) => {
                self.state_lost = Some(state_lost.clone())
            }
            Ok(Response::Pushed(pushed)) => self.advance(pushed.next_step),
            Ok(Response::Pulled(pulled)) if !in_flight.is_prefetch => self.advance(pulled.step),
            Ok(Response::Assigned(
                Assignment::Train { task, .. } | Assignment::Review { task, .. },
            )) => {
                self.tasks.push(*task);
            }
            Ok(Response::Assigned(Assignment::Round(open)))
            | Err(Error::WrongStep { open, .. } | Error::LateUpdate { open, .. }) => {
                self.advance(*open)
            }
            _ => {}
        }
    }

    /// Answers may arrive out of order, so the step only moves forward.
    fn advance(&mut self, step: Step) {
        self.step = self.step.max(step);
    }

    /// Fails if the push would be further ahead of the oldest unanswered push than the server's deduplication reaches.
    fn next_id(&mut self) -> Result<PushId> {
        let sequence = self.next_sequence;
        let answered_below = self.unanswered.first().copied().unwrap_or(sequence);
        let (actual, limit) = (sequence - answered_below + 1, MAX_UNANSWERED_PUSHES as u64);
        if actual > limit {
            return Err(Error::LimitExceeded {
                what: "pushes since the oldest unanswered one".into(),
                actual,
                limit,
            });
        }
        self.next_sequence += 1;
        self.unanswered.insert(sequence);
        Ok(PushId { sequence, answered_below })
    }
}
