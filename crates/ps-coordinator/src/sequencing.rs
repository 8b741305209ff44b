//! The sequencer's thread: feeds the state machine, and passes its orders on.

use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::Receiver;
use ps_core::Error;
use ps_core::engine::{Action, Sequencer, Valid};

use crate::health::Health;
use crate::outlet::Outlet;
use crate::pending::Pending;

#[derive(Debug)]
pub(crate) enum Message {
    Request(Box<Valid>, Pending),
    Stop(Error),
    /// The server has been dropped, so nothing follows.
    Exit,
}

pub(crate) struct Sequencing {
    pub(crate) sequencer: Sequencer<Pending>,
    pub(crate) inbox: Receiver<Message>,
    pub(crate) outlet: Outlet,
    pub(crate) health: Arc<Health>,
    /// The moment from which the state machine's times count.
    pub(crate) start: Instant,
}

impl Sequencing {
    pub(crate) fn run(mut self) {
        let health = self.health.clone();
        let mut exited = false;
        health.guard("the sequencer", || {
            while self.turn() {}
            exited = true;
            Ok(())
        });
        let Some(error) = health.failed().filter(|_| !exited) else { return };

        // The state machine has panicked. Dropping it answers its waiters; turn away the rest.
        drop(self.sequencer);
        for message in &self.inbox {
            match message {
                Message::Request(_, pending) => pending.answer(Err(error.clone())),
                Message::Stop(_) => {}
                Message::Exit => return,
            }
        }
    }

    /// Handles the next message or deadline. Returns whether to go on.
    fn turn(&mut self) -> bool {
        let deadline = self.sequencer.poll_deadline().map(|deadline| self.start + deadline);
        let now = Instant::now();
        if deadline.is_some_and(|deadline| deadline <= now) {
            // A lease is judged only after the heartbeats that came in time for it.
            let arrived: Vec<_> = self.inbox.try_iter().take(self.inbox.len()).collect();
            let goes_on = arrived.into_iter().all(|message| self.handle(message, now));
            self.sequencer.handle_timeout(now - self.start);
            self.act();
            return goes_on;
        }
        let message = match deadline {
            Some(deadline) => self.inbox.recv_deadline(deadline).ok(),
            None => self.inbox.recv().ok(),
        };
        message.is_none_or(|message| self.handle(message, Instant::now()))
    }

    /// Returns whether to go on.
    fn handle(&mut self, message: Message, now: Instant) -> bool {
        match message {
            Message::Request(request, pending) => {
                self.sequencer.handle_request(now - self.start, *request, pending)
            }
            Message::Stop(error) => self.sequencer.handle_stop(error),
            Message::Exit => return false,
        }
        self.act();
        true
    }

    fn act(&mut self) {
        while let Some(action) = self.sequencer.poll_action() {
            match action {
                Action::Reply(pending, result) => pending.answer(result),
                Action::Run(order) => self.outlet.send(order, &self.health),
            }
        }
    }
}
