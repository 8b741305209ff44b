//! The sequencer's thread: feeds the state machine, and passes its orders on.

use std::sync::Arc;
use std::time::Instant;

use crate::storage::Draft;
use crossbeam_channel::{Receiver, Sender};
use ps_core::Error;
use ps_core::engine::{Action, Cut, Sequencer, Valid};

use crate::health::Health;
use crate::outlet::Outlet;
use crate::pending::Pending;

#[derive(Debug)]
pub(crate) enum Message {
    Request(Box<Valid>, Pending),
    Stop(Error),
    /// The checkpointer asks whether there is anything to write, and then for the cut.
    Draft(Sender<Draft>),
    Cut(Cut),
    /// The server has been dropped, so nothing follows.
    Exit,
}

pub(crate) struct Sequencing {
    pub(crate) sequencer: Sequencer<Pending>,
    pub(crate) inbox: Receiver<Message>,
    pub(crate) outlet: Outlet,
    pub(crate) shards: usize,
    pub(crate) health: Arc<Health>,
    /// The moment from which the state machine's times count.
    pub(crate) start: Instant,
}

impl Sequencing {
    pub(crate) fn run(mut self) {
        let health = self.health.clone();
        let mut exited = false;
        health.guard("the sequencer", || {
            self.act();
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
                Message::Exit => return,
                _ => {}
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
            Message::Draft(answer) => {
                let (memory_bytes, decisions) =
                    (self.sequencer.memory_bytes(), self.sequencer.decisions());
                let _ = answer.send(Draft { shards: self.shards, memory_bytes, decisions });
            }
            Message::Cut(cut) => self.sequencer.handle_cut(cut),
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
