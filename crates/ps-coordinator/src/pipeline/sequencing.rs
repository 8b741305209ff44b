//! Drives the sequencer's state machine, and passes its work on to the shards.
//!
//! A caller that finds the sequencer idle drives it on the caller's own thread, which saves a small request one thread
//! wake-up. The sequencer's thread handles the requests that found it busy, and enforces the deadlines.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use ps_core::advanced::{Action, Sequencer, SnapshotRequest, ValidatedCall};
use ps_core::{Error, Result};

use super::health::Health;
use super::outlet::Outlet;
use crate::flow::{Clock, ReplyHandle};
use crate::storage::CheckpointPlan;

#[derive(Debug)]
pub(crate) enum Message {
    Request(Box<ValidatedCall>, ReplyHandle),
    /// A caller's request set a deadline that is earlier than the thread's alarm.
    Wake,
    Stop(Error),
    /// The checkpointer asks for a plan, to see whether there is anything to write, before it requests the snapshot.
    CheckpointPlan(Sender<CheckpointPlan>),
    SnapshotRequest(SnapshotRequest),
    /// A follower no longer needs to stay at this position of its group's log.
    EndPause(u64),
    /// The server has been dropped, so this is the last message.
    Exit,
}

/// What callers share with the sequencer's thread.
#[derive(Debug)]
pub(crate) struct Sequencing {
    /// `None` before the start, after the thread has ended, and after a panic.
    machine: Mutex<Option<Machine>>,
    pub(crate) inbox: Sender<Message>,
    pub(crate) clock: Arc<Clock>,
    /// How many requests were sent to the inbox and are not yet handled. No later request may overtake them.
    queued: AtomicUsize,
}

#[derive(Debug)]
pub(crate) struct Machine {
    pub(crate) sequencer: Sequencer<ReplyHandle>,
    pub(crate) outlet: Outlet,
    /// Tells the checkpointer the position at which a follower waits for a checkpoint. There is one pause at a time.
    pub(crate) pause: Sender<u64>,
    /// The latest time at which the sequencer's thread wakes without a message.
    pub(crate) alarm: Duration,
}

impl Sequencing {
    pub(crate) fn new(inbox: Sender<Message>, clock: Arc<Clock>) -> Self {
        Self { machine: Mutex::new(None), inbox, clock, queued: AtomicUsize::new(0) }
    }

    /// Handles `request` on this thread if the sequencer is idle, and queues it otherwise. Never blocks on the lock, so
    /// a reply callback that runs under the lock may submit a request.
    pub(crate) fn send(&self, request: ValidatedCall, reply: ReplyHandle, health: &Health) {
        let is_idle = |machine: &Machine| {
            self.queued.load(SeqCst) == 0
                && self.inbox.is_empty()
                && self.clock.now() < machine.alarm
        };
        let Some(mut machine) =
            self.machine.try_lock().filter(|machine| machine.as_ref().is_some_and(is_idle))
        else {
            self.queued.fetch_add(1, SeqCst);
            let message = Message::Request(Box::new(request), reply);
            return self.inbox.try_send(message).expect("credit bounds the requests in a queue");
        };
        drive(&mut machine, health, |machine| {
            machine.sequencer.handle_request(self.clock.now(), request, reply);
            if machine.deadline() < machine.alarm {
                // The inbox was empty, and reserves a slot for this message.
                let _ = self.inbox.try_send(Message::Wake);
            }
        });
    }

    /// Runs `work` on the sequencer, and waits for its turn. A reply callback must not call this. Fails if the sequencer has.
    pub(crate) fn with<T>(
        &self,
        health: &Health,
        work: impl FnOnce(&mut Sequencer<ReplyHandle>, Duration) -> T,
    ) -> Result<T> {
        let mut outcome = None;
        drive(&mut self.machine.lock(), health, |machine| {
            outcome = Some(work(&mut machine.sequencer, self.clock.now()));
            if machine.deadline() < machine.alarm && self.inbox.is_empty() {
                let _ = self.inbox.try_send(Message::Wake);
            }
        });
        let stopped =
            || health.stopped().cloned().unwrap_or(Error::unknown("the sequencer has failed"));
        outcome.ok_or_else(stopped)
    }

    /// Hands over the machine, before any call and before the thread [runs](Self::run).
    pub(crate) fn install(&self, machine: Machine) {
        *self.machine.lock() = Some(machine);
    }

    /// Drops the machine of a thread that could not start, so that the other threads end.
    pub(crate) fn discard(&self) {
        self.machine.lock().take();
    }

    /// Has held requests copy any memory that their callers want back. Does nothing if the sequencer is locked, since
    /// the caller may be a reply callback that runs under the lock.
    pub(crate) fn release_memory(&self) {
        if let Some(Some(machine)) = self.machine.try_lock().as_deref_mut() {
            machine.sequencer.release_memory();
        }
    }

    /// The main loop of the sequencer's thread.
    pub(crate) fn run(&self, messages: &Receiver<Message>, health: &Health) {
        let mut alarm = Duration::ZERO;
        loop {
            let first = messages.recv_timeout(self.clock.nap(alarm)).ok();
            let (mut machine, now) = (self.machine.lock(), self.clock.now());
            // Queued messages come before a due timeout, so that no lease expires whose heartbeat arrived in time.
            let is_due = machine.as_ref().is_some_and(|machine| machine.deadline() <= now);
            let arrived = messages.try_iter().take(if is_due { messages.len() } else { 0 });
            for message in first.into_iter().chain(arrived) {
                self.queued.fetch_sub(matches!(message, Message::Request(..)).into(), SeqCst);
                match (message, health.failed().filter(|_| machine.is_none())) {
                    (Message::Exit, _) => return drop(machine.take()),
                    (Message::Request(_, reply), Some(error)) => reply.answer(Err(error.clone())),
                    (message, _) => {
                        drive(&mut machine, health, |machine| machine.handle(message, now))
                    }
                }
            }
            drive(&mut machine, health, |machine| {
                if is_due {
                    machine.sequencer.handle_timeout(now);
                }
                machine.alarm = machine.deadline();
            });
            alarm = machine.as_ref().map_or(Duration::MAX, |machine| machine.alarm);
        }
    }
}

/// Runs `step`, and then the actions that the sequencer emits. After a panic the machine is dropped, which answers
/// every waiting caller with an error.
fn drive(place: &mut Option<Machine>, health: &Health, step: impl FnOnce(&mut Machine)) {
    let Some(machine) = place else { return };
    let is_sound = health.watch("the sequencer", || {
        step(machine);
        while let Some(action) = machine.sequencer.poll_action() {
            match action {
                Action::Reply(reply, result) => reply.answer(result),
                Action::Run(work) => {
                    health.positions.mark_decided(&work);
                    machine.outlet.send(work, health);
                }
            }
        }
        if let Some(position) = machine.sequencer.poll_pause() {
            // The checkpointer is gone only once the server is being dropped.
            let _ = machine.pause.try_send(position);
        }
        Ok(())
    });
    place.take_if(|_| !is_sound);
}

impl Machine {
    fn deadline(&self) -> Duration {
        self.sequencer.poll_deadline().unwrap_or(Duration::MAX)
    }

    fn handle(&mut self, message: Message, now: Duration) {
        match message {
            Message::Request(request, reply) => self.sequencer.handle_request(now, *request, reply),
            Message::Stop(error) => self.sequencer.handle_stop(error),
            Message::CheckpointPlan(answer) => {
                let _ = answer.send(CheckpointPlan::of(&self.sequencer));
            }
            Message::SnapshotRequest(request) => self.sequencer.handle_snapshot(request),
            Message::EndPause(position) => self.sequencer.end_pause(position),
            Message::Wake | Message::Exit => {}
        }
    }
}
