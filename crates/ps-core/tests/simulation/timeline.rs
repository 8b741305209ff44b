//! Virtual time: what happens when, and the unreliable network that decides some of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use ps_core::{Caller, Request, Response, Result};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::scenario::HEALING;

/// A request on its way. Its duplicates and resends are the same message.
#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) worker: usize,
    pub(crate) caller: Caller,
    pub(crate) request: Request,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "few events are queued at a time")]
pub(crate) enum Event {
    Request(Rc<Message>),
    Shard(usize),
    /// The journal's sync has finished.
    Synced,
    Checkpoint,
    Crash,
    Worker(usize, WorkerEvent),
    Stall(usize),
    Kill(usize),
}

#[derive(Clone, Debug)]
pub(crate) enum WorkerEvent {
    Start,
    Reply(Rc<Message>, Result<Response>),
    Resend(Rc<Message>),
    Heartbeat(Caller),
    Computed(Caller),
}

pub(crate) struct Timeline {
    pub(crate) now: Duration,
    pub(crate) random: Xoshiro256PlusPlus,
    fault_rate: f64,
    /// By time, and then by the order of scheduling.
    events: BTreeMap<(Duration, u64), Event>,
    serial: u64,
    pushes: u64,
}

impl Timeline {
    pub(crate) fn new(seed: u64, fault_rate: f64) -> Self {
        let random = Xoshiro256PlusPlus::seed_from_u64(!seed);
        Self {
            now: Duration::ZERO,
            random,
            fault_rate,
            events: BTreeMap::new(),
            serial: 0,
            pushes: 0,
        }
    }

    pub(crate) fn next_time(&self) -> Option<Duration> {
        self.events.first_key_value().map(|((time, _), _)| *time)
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        let ((time, _), event) = self.events.pop_first()?;
        self.now = time;
        Some(event)
    }

    pub(crate) fn at(&mut self, time: Duration, event: Event) {
        self.serial += 1;
        self.events.insert((time, self.serial), event);
    }

    pub(crate) fn after(&mut self, milliseconds: Range<u64>, event: Event) {
        let time = self.now + self.duration(milliseconds);
        self.at(time, event);
    }

    pub(crate) fn duration(&mut self, milliseconds: Range<u64>) -> Duration {
        Duration::from_micros(
            self.random.random_range(milliseconds.start * 1000..milliseconds.end * 1000),
        )
    }

    /// Whether something goes wrong this time.
    pub(crate) fn fault(&mut self) -> bool {
        self.now < HEALING && self.random.random_bool(self.fault_rate)
    }

    /// Sends a request or a reply across the network.
    pub(crate) fn transmit(&mut self, event: &Event) {
        let copies = if self.fault() { 0 } else { 1 + usize::from(self.fault()) };
        for _ in 0..copies {
            let delay = if self.fault() { 100..3000 } else { 0..10 };
            self.after(delay, event.clone());
        }
    }

    /// Drops all that dies with the server: its work, and the messages on its connections.
    pub(crate) fn crash(&mut self) {
        self.events.retain(|_, event| {
            !matches!(
                event,
                Event::Request(_)
                    | Event::Worker(_, WorkerEvent::Reply(..))
                    | Event::Shard(_)
                    | Event::Synced
            )
        });
    }

    /// A number that no other call of this gives.
    pub(crate) fn unique(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(crate) fn new_push_number(&mut self) -> u64 {
        self.pushes += 1;
        self.pushes - 1
    }

    /// The key of every push so far, and enough more to reach every shard.
    pub(crate) fn push_numbers(&self) -> Vec<u64> {
        (0..self.pushes.max(16)).collect()
    }
}
