//! A group of journalled servers with its routers, in every mode that adds gradients.
//!
//! At first messages are lost, repeated and delayed, clients die at any point, and servers crash with what they have not
//! synced. Then all faults heal, and each worker must get more pushes applied.

mod client;
mod server;

use std::collections::BTreeMap;
use std::time::Duration;

use ps_core::advanced::{AnswerSlot, GroupCall, Lane, Routing};
use ps_core::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use self::client::{Client, TIMEOUT, Told};
use self::server::{Exchange, Server};
use crate::oracle::Tally;
use crate::scenario::LEASE;
use crate::store::Store;

const HEALING: Duration = Duration::from_millis(700);
const LAST_MOMENT: Duration = Duration::from_mins(5);

/// A fault that the simulation must catch, acted out by its servers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Planted {
    /// A follower's receipt, and so the commit, comes before the part is durable.
    ReceiptBeforeSync,
    /// A follower drops its staged parts when it likes.
    DropOnOwnTimer,
    /// A follower answers a read with the weights of another place in the log.
    ReadOutsideTheOrder,
}

enum Event {
    Request(usize),
    Answer(usize, Result<Response>),
    /// The connection has broken, and resends the call if it may.
    Broken(usize),
    Expired(usize),
    Sync(usize),
    Checkpoint(usize, Option<u64>),
    Begin(usize),
    Heartbeat,
    Fault,
}

/// A call of a router, and where its answer belongs until it has one.
struct Sent {
    client: usize,
    call: Call,
    slot: Option<AnswerSlot>,
}

struct World {
    random: Xoshiro256PlusPlus,
    now: Duration,
    events: BTreeMap<(Duration, u64), Event>,
    fault_rate: f64,
    planted: Option<Planted>,
    consistency: Consistency,
    long: usize,
    servers: Vec<Server>,
    /// The last is a reader.
    clients: Vec<Client>,
    sent: Vec<Sent>,
    /// The weights that each follower has last read.
    last_reads: BTreeMap<usize, Vec<Weights>>,
    told: Told,
}

pub(crate) fn run(seed: u64, planted: Option<Planted>) -> Tally {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let (servers, workers) = (random.random_range(2..=4), random.random_range(1..=3));
    let consistency = [
        Consistency::Async,
        Consistency::Bounded(1),
        Consistency::sync(workers),
        Rounds::new(workers, AveragingStrategy::Arithmetic).into(),
    ][random.random_range(0..4)];
    let mut world = World {
        now: Duration::ZERO,
        events: BTreeMap::new(),
        fault_rate: [0.0, 0.01, 0.05][random.random_range(0..3)],
        planted,
        consistency,
        long: if random.random_ratio(1, 200) { 1 << 16 } else { 2 },
        servers: (0..servers)
            .map(|_| Server::start(Store::default(), consistency, random.random(), Duration::ZERO))
            .collect(),
        clients: Vec::new(),
        sent: Vec::new(),
        last_reads: BTreeMap::new(),
        told: Told::default(),
        random,
    };
    for number in 0..=workers {
        let client = world.new_client(number, number < workers);
        world.clients.push(client);
    }
    world.after(0..1, Event::Heartbeat);
    world.after(0..200, Event::Fault);
    world.run_until(|world| world.now >= HEALING);
    let goals: Vec<_> = world.clients.iter().map(|client| client.applied + 2).collect();
    world.run_until(|world| {
        world.clients[..workers].iter().zip(&goals).all(|(client, goal)| client.applied >= *goal)
    });

    // The second pull from now on has begun after all that has been told so far.
    let (told, pulls) = (world.told.pushes.clone(), world.clients[workers].pulls + 2);
    world.run_until(|world| world.clients[workers].pulls >= pulls);
    let (own_rows, total) = world.clients[workers].last_pull();
    for (number, (outcome, &share)) in told.iter().zip(own_rows).enumerate() {
        assert!(
            share <= 1.0 && outcome.is_none_or(|is_applied| is_applied == (share > 0.0)),
            "push {number} was told {outcome:?}, and has the share {share}"
        );
    }
    assert!(own_rows.iter().sum::<f32>() <= total + 0.01, "a push is only in its own row");
    world.clients.iter().for_each(|client| client.routing.close(world.now));
    std::mem::take(&mut world.told.tally)
}

impl World {
    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            let ((now, _), event) = self.events.pop_first().unwrap();
            assert!(
                now < LAST_MOMENT,
                "the group makes no progress although all faults have healed"
            );
            self.now = now;
            self.handle(event);
            (0..self.servers.len()).for_each(|server| self.drive_server(server));
            (0..self.clients.len()).for_each(|client| self.drive_client(client));
        }
    }

    fn handle(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Request(number) => {
                let call = self.sent[number].call.clone();
                self.servers[call.caller.place.index].call(call, Exchange(number), now)
            }
            Event::Answer(number, answer) => self.answer(number, answer),
            Event::Broken(number) if self.sent[number].slot.is_none() => {}
            Event::Broken(number) if is_repeatable(&self.sent[number].call) => {
                self.transmit(number, Event::Request(number))
            }
            Event::Broken(number) | Event::Expired(number) => {
                self.answer(number, Err(Error::unknown("no answer came")))
            }
            Event::Sync(server) => self.servers[server].sync(),
            Event::Checkpoint(server, pause) => {
                self.servers[server].checkpoint();
                pause.inspect(|&position| self.servers[server].sequencer.end_pause(position));
            }
            Event::Begin(client) if self.clients[client].is_idle() => {
                self.clients[client].begin(&mut self.told, self.random.random::<u32>().into(), now)
            }
            Event::Begin(_) => {}
            Event::Heartbeat => {
                self.clients
                    .iter()
                    .filter(|client| client.caller.client.is_some())
                    .for_each(|client| client.heartbeat(now));
                let pause = LEASE.as_millis() as u64 / 3;
                self.after(pause..pause + 1, Event::Heartbeat);
            }
            Event::Fault => self.cause_fault(),
        }
    }

    fn cause_fault(&mut self) {
        let (server, client) = (
            self.random.random_range(0..self.servers.len()),
            self.random.random_range(0..self.clients.len()),
        );
        match self.random.random_range(0..3) {
            0 => self.after(0..1, Event::Checkpoint(server, None)),
            1 => self.kill(client),
            // The first server's epoch names the group until it has formed.
            _ if server == 0 && self.servers[0].sequencer.tables().next().is_none() => {}
            _ => self.crash(server),
        }
        if self.now + Duration::from_millis(150) < HEALING {
            self.after(0..150, Event::Fault);
        }
    }

    fn crash(&mut self, number: usize) {
        self.count(if number == 0 { "crash of the first server" } else { "crash of a follower" });
        let server = &mut self.servers[number];
        match self.planted.filter(|_| number > 0) {
            Some(Planted::ReceiptBeforeSync) => server.store.lose_last_stagings(),
            Some(Planted::DropOnOwnTimer) => {
                server.checkpoint();
                server.sync();
                server.store.lose_staged_parts()
            }
            Some(Planted::ReadOutsideTheOrder) | None => {}
        }
        *server = Server::start(
            std::mem::take(&mut server.store),
            self.consistency,
            self.random.random(),
            self.now,
        );
        let is_its = |sent: &Sent| sent.call.caller.place.index == number;
        self.events.retain(|_, event| match event {
            Event::Request(exchange) | Event::Answer(exchange, _) | Event::Broken(exchange) => {
                !is_its(&self.sent[*exchange])
            }
            Event::Checkpoint(server, _) => *server != number,
            _ => true,
        });
        for exchange in 0..self.sent.len() {
            if is_its(&self.sent[exchange]) && self.sent[exchange].slot.is_some() {
                self.after(10..50, Event::Broken(exchange));
            }
        }
    }

    fn kill(&mut self, number: usize) {
        let mut cases = Vec::new();
        for sent in self.sent.iter_mut().filter(|sent| sent.client == number) {
            let role = sent.slot.take().map(|_| role(&sent.call)).unwrap_or_default();
            cases.extend(
                [("stage", "death with a part staged"), ("deliver", "death before a delivery")]
                    .into_iter()
                    .filter(|(name, _)| role == *name),
            );
        }
        for (_, case) in cases {
            self.count(case);
        }
        self.clients[number].routing.close(self.now);
        self.clients[number] =
            self.new_client(number, self.clients[number].caller.client.is_some());
    }

    fn new_client(&mut self, number: usize, is_member: bool) -> Client {
        let stats = |server: &mut Server| {
            server.call(
                Call::new(Caller::guest("router"), Request::Stats, TIMEOUT),
                Exchange(usize::MAX),
                self.now,
            );
            server.act();
            let Some((_, Ok(Response::Stats(stats)))) = server.answers.pop() else {
                unreachable!()
            };
            *stats
        };
        let routing = Routing::new(
            &self.servers.iter_mut().map(stats).collect::<Vec<_>>(),
            self.random.random(),
        )
        .unwrap();
        let caller = if is_member {
            Caller::member(number, ClientId(self.random.random()))
        } else {
            Caller::guest("reader")
        };
        self.after(0..10, Event::Begin(number));
        Client::new(routing, caller, self.long)
    }

    fn drive_server(&mut self, number: usize) {
        let sequencer = &mut self.servers[number].sequencer;
        if sequencer.poll_deadline().is_some_and(|deadline| deadline <= self.now) {
            sequencer.handle_timeout(self.now);
        }
        if let Some(position) = sequencer.poll_pause() {
            self.count("pause for a checkpoint");
            self.after(0..20, Event::Checkpoint(number, Some(position)));
        }
        if self.servers[number].needs_sync() {
            self.after(0..3, Event::Sync(number));
        }
        for (Exchange(exchange), mut answer) in std::mem::take(&mut self.servers[number].answers) {
            let is_read =
                number > 0 && matches!(self.sent[exchange].call.request, Request::Pull(_));
            if matches!(answer, Err(Error::TryAgain { .. })) {
                self.count(if is_read { "read that missed its place" } else { "call tried again" });
            }
            if self.planted == Some(Planted::ReadOutsideTheOrder)
                && let Some(weights) =
                    answer.iter_mut().find_map(Response::weights_mut).filter(|_| is_read)
                && let Some(earlier) = self.last_reads.insert(number, weights.clone())
            {
                weights[0] = earlier
                    .into_iter()
                    .next()
                    .filter(|old| old.values.len() == weights[0].values.len())
                    .unwrap_or(weights[0].clone());
            }
            self.transmit(exchange, Event::Answer(exchange, answer));
        }
    }

    fn drive_client(&mut self, number: usize) {
        let was_idle = self.clients[number].is_idle();
        if !self.clients[number].finish(&mut self.told) {
            return self.kill(number);
        }
        if self.clients[number].is_idle() && !was_idle {
            self.after(
                0..if self.clients[number].caller.client.is_some() { 10 } else { 100 },
                Event::Begin(number),
            );
        }
        for lane in Lane::ALL {
            while let Some((call, slot)) = self.clients[number].routing.poll_call(self.now, lane) {
                let (exchange, end) = (self.sent.len(), call.timeout.as_millis() as u64 + 1000);
                self.sent.push(Sent { client: number, call, slot: Some(slot) });
                self.transmit(exchange, Event::Request(exchange));
                self.after(end..end + 1, Event::Expired(exchange));
            }
        }
    }

    fn answer(&mut self, exchange: usize, answer: Result<Response>) {
        let Sent { client, slot, .. } = &mut self.sent[exchange];
        if let Some(slot) = slot.take() {
            self.clients[*client].routing.receive(self.now, slot, answer);
        }
    }

    /// Sends a request or an answer across the network.
    fn transmit(&mut self, exchange: usize, message: Event) {
        let [is_lost, is_repeated, is_late, outlasts] = [1.0, 1.0, 1.0, 0.05]
            .map(|often| self.now < HEALING && self.random.random_bool(often * self.fault_rate));
        if is_repeated && is_repeatable(&self.sent[exchange].call) {
            self.count("repeated message");
            self.after(0..100, Event::Request(exchange));
        }
        if is_lost {
            self.count("lost message");
            return self.after(10..50, Event::Broken(exchange));
        }
        self.after(
            if outlasts {
                3000..7000
            } else if is_late {
                20..300
            } else {
                0..4
            },
            message,
        );
    }

    fn after(&mut self, milliseconds: std::ops::Range<u64>, event: Event) {
        let delay = Duration::from_micros(
            self.random.random_range(1000 * milliseconds.start..1000 * milliseconds.end),
        );
        self.events.insert((self.now + delay, self.random.random()), event);
    }

    fn count(&mut self, case: &'static str) {
        *self.told.tally.entry(case).or_default() += 1;
    }
}

/// A dead worker's repeated join would replace its successor, which the simulation of one server covers.
fn is_repeatable(call: &Call) -> bool {
    call.group
        .as_deref()
        .and_then(GroupCall::is_repeatable)
        .unwrap_or(!matches!(call.request, Request::Join { .. }))
}

/// The name of the call's role in the group.
fn role(call: &Call) -> String {
    serde_json::to_string(&call.group).unwrap().split('"').nth(3).unwrap_or_default().into()
}
