//! The sequencer's thread: feeds the state machine, and passes its orders to the shards.

use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use ps_core::Error;
use ps_core::engine::{Action, Order, Sequencer, Valid};

use crate::health::Health;
use crate::pending::Pending;
use crate::shard;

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
    pub(crate) shards: Vec<Sender<Arc<Order<Pending>>>>,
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
        let deadline = self.sequencer.poll_deadline();
        let message = match deadline {
            Some(deadline) => self.inbox.recv_deadline(self.start + deadline).ok(),
            None => self.inbox.recv().ok(),
        };
        let now = self.start.elapsed();
        match message {
            Some(Message::Request(request, pending)) => {
                self.sequencer.handle_request(now, *request, pending)
            }
            Some(Message::Stop(error)) => self.sequencer.handle_stop(error),
            Some(Message::Exit) => return false,
            None => {}
        }
        if deadline.is_some_and(|deadline| deadline <= now) {
            self.sequencer.handle_timeout(now);
        }
        while let Some(action) = self.sequencer.poll_action() {
            match action {
                Action::Reply(pending, result) => pending.answer(result),
                Action::Run(order) => self.dispatch(order),
            }
        }
        true
    }

    fn dispatch(&self, order: Order<Pending>) {
        let order = Arc::new(order);
        for shard in order.shards().iter() {
            self.shards[shard]
                .try_send(order.clone())
                .expect("credit bounds the orders in a shard's queue");
        }
        shard::let_go(order, &self.health);
    }
}
