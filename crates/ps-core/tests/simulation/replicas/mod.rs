//! A primary, its standbys and a read replica, with promotions by an operator or through an arbiter.
//!
//! Messages are lost, repeated and overtaken. Links are cut one way, servers freeze, crash and lose their disks, and clients
//! call whichever server they like, including a former primary. Each pull must show all that was acknowledged before it began,
//! and each push once. Then the faults heal, and every server must end with all pushes.

mod client;
mod roles;
mod server;

use std::collections::BTreeSet;
use std::time::Duration;

use ps_core::advanced::*;
use ps_core::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use self::client::{Client, History, PUSHES, WORKERS, pull_all, shown};
use self::roles::Authority;
use self::server::{Disk, Server, To};
use crate::oracle::Tally;
use crate::store::Store;

const READER: usize = 3;
const PATIENCE: Duration = Duration::from_millis(400);
const HEALING: Duration = Duration::from_secs(6);
const END: Duration = Duration::from_mins(1);

/// A fault that the simulated servers act out, and that the checks must catch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Planted {
    AnswerBeforeConfirmation,
    PullWithoutAskingTheStandby,
    /// A promoted standby still confirms the batches of the earlier term.
    IgnoredTerm,
    PromotionOutOfStep,
}

#[derive(Clone, Debug)]
enum Message {
    Call(Box<Call>, To),
    Replicate(Replicate, To),
    /// An answer to the replica's fetch with this number.
    Shipped(u64, Shipment),
    Answer(usize, u64, Result<Response>),
}

struct World {
    now: Duration,
    random: Xoshiro256PlusPlus,
    config: Config,
    planted: Option<Planted>,
    fault_rate: f64,
    disks: Vec<Disk>,
    /// `None` while a server is down. The last is the read replica.
    servers: Vec<Option<Server>>,
    frozen_until: Vec<Duration>,
    /// The links that drop everything, from one server to another.
    cuts: BTreeSet<(usize, usize)>,
    /// Each message, with the time of its arrival, its sender and its receiver.
    messages: Vec<(Duration, usize, usize, Message)>,
    authority: Authority,
    clients: Vec<Client>,
    history: History,
    tally: Tally,
}

pub(crate) fn run(seed: u64, planted: Option<Planted>) -> Tally {
    let mut world = World::new(seed, planted);
    while !world.is_settled() {
        world.now += Duration::from_millis(world.random.random_range(1..40));
        assert!(world.now < END, "the work is not done although all faults have healed");
        if world.now < HEALING && world.random.random_bool(0.04) {
            world.disturb();
        }
        let now = world.now;
        let (due, later) = world.messages.drain(..).partition(|(time, ..)| *time <= now);
        world.messages = later;
        let due: Vec<_> = due;
        for (_, from, to, message) in due {
            world.deliver(from, to, message);
        }
        (0..=READER).for_each(|index| world.run_server(index));
        (0..WORKERS).for_each(|index| world.run_client(index));
        world.govern();
    }
    world.check_the_end();
    world.tally
}

impl World {
    fn new(seed: u64, planted: Option<Planted>) -> Self {
        let (mut random, mut config) =
            (Xoshiro256PlusPlus::seed_from_u64(seed), Config::new(Epoch(0), 1));
        (config.is_logged, config.settings.lease) = (true, Duration::from_hours(1));
        if random.random() {
            config.consistency = Consistency::sync(WORKERS);
        }
        let mut this = Self {
            now: Duration::ZERO,
            config,
            planted,
            fault_rate: [0.0, 0.03, 0.15][random.random_range(0..3)],
            disks: Vec::new(),
            servers: (0..=READER).map(|_| None).collect(),
            frozen_until: vec![Duration::ZERO; READER + 1],
            cuts: BTreeSet::new(),
            messages: Vec::new(),
            authority: Authority::new(random.random()),
            clients: (0..WORKERS).map(Client::new).collect(),
            history: History::default(),
            tally: Tally::new(),
            random,
        };
        this.disks = (0..=READER).map(|_| this.new_disk()).collect();
        this
    }

    fn new_disk(&mut self) -> Disk {
        Disk { id: ServerId(self.random.random()), store: Store::default(), has_followed: false }
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    fn fault(&mut self) -> bool {
        self.now < HEALING && self.random.random_bool(self.fault_rate)
    }

    /// The server `index`, if it is up and not frozen.
    fn awake(&mut self, index: usize) -> Option<&mut Server> {
        self.servers[index].as_mut().filter(|_| self.frozen_until[index] <= self.now)
    }

    fn is_cut(&self, from: usize, to: usize) -> bool {
        self.now < HEALING && self.cuts.contains(&(from, to))
    }

    fn disturb(&mut self) {
        let [victim, other] = [(); 2].map(|()| self.random.random_range(0..=READER));
        match self.random.random_range(0..8) {
            0 | 1 => {
                self.frozen_until[victim] =
                    self.now + Duration::from_millis(self.random.random_range(0..2500))
            }
            2 => self
                .cuts
                .extend((0..=READER + 1).flat_map(|other| [(victim, other), (other, victim)])),
            3 => drop(self.cuts.insert((victim, other))),
            4 => self.cuts.clear(),
            5 => self.servers[victim] = None,
            6 => {
                let leaving =
                    self.awake(victim).and_then(|own| own.upstream.zip(own.follower.leave()));
                if let Some((to, call)) = leaving {
                    self.send(victim, to, Message::Replicate(call, To::Nobody));
                }
                self.servers[victim] = None;
            }
            _ => self.lose_a_disk(victim),
        }
    }

    fn send(&mut self, from: usize, to: usize, message: Message) {
        let is_of_a_client = matches!(message, Message::Call(..) | Message::Answer(..));
        let copies = if self.fault() || (!is_of_a_client && self.is_cut(from, to)) {
            0
        } else {
            1 + usize::from(self.fault())
        };
        for message in vec![message; copies] {
            let delay = if self.fault() { self.random.random_range(0..3000) } else { 0 };
            self.messages.push((self.now + Duration::from_millis(delay), from, to, message));
        }
    }

    fn deliver(&mut self, from: usize, to: usize, message: Message) {
        let now = self.now;
        if let Message::Answer(client, number, answer) = message {
            return match (self.clients.get_mut(client), answer) {
                (Some(client), answer) => {
                    client.receive(number, answer, &mut self.history, self.config.consistency)
                }
                (None, Ok(pulled)) => {
                    self.history.revealed.extend(shown(&pulled, self.config.consistency));
                    self.count("read from a replica")
                }
                (None, Err(_)) => {}
            };
        } else if self.frozen_until[to] > now {
            return self.messages.push((self.frozen_until[to], from, to, message));
        }
        let Some(server) = &mut self.servers[to] else { return };
        match message {
            Message::Call(call, answer)
                if server.role == ServerRole::Primary || (to == READER && server.is_serving) =>
            {
                server.submit(now, *call, answer)
            }
            Message::Replicate(call, answer) if server.role == ServerRole::Primary => {
                self.serve(to, call, answer)
            }
            Message::Shipped(_, Shipment::Batch(batch))
                if server.role == ServerRole::Primary
                    && self.planted == Some(Planted::IgnoredTerm) =>
            {
                let confirm = Confirm {
                    replica: server.follower.me.id,
                    batch: batch.id,
                    log_len: batch.next.log_len,
                };
                let fetch = server.follower.fetch(batch.next);
                self.send(to, from, Message::Replicate(Replicate::Confirm(confirm), To::Nobody));
                self.send(to, from, Message::Replicate(fetch, To::Replica(to, 0)));
            }
            Message::Shipped(number, shipment) if server.upstream == Some(from) => {
                match (server.fetch.take_if(|(latest, _)| *latest == number), shipment) {
                    (None, _) => {}
                    (_, Shipment::Batch(batch)) if server.role != ServerRole::Fenced => {
                        self.disks[to].has_followed = true;
                        server.apply(now, &batch, from)
                    }
                    _ => self.copy(from, to),
                }
            }
            _ => {}
        }
    }

    fn serve(&mut self, index: usize, call: Replicate, answer: To) {
        let (now, server) = (self.now, self.servers[index].as_mut().unwrap());
        match call {
            Replicate::Fetch(fetch) => server.feed.fetch(now, fetch, answer),
            Replicate::Confirm(confirm) => server
                .feed
                .confirm(now, confirm)
                .into_iter()
                .for_each(|new| server.sequencer.add_standby(new).unwrap()),
            Replicate::Leave { replica, session, seen } => {
                let counts = server.feed.leave(replica, session, seen);
                if counts && !self.authority.is_arbiter() {
                    server.sequencer.remove_standbys(&[replica]);
                    self.count("standby that left");
                }
            }
            Replicate::Fence { origin, term, .. }
                if server.lineage().origin == origin && server.lineage().term < term =>
            {
                server.step_down();
                self.count("fence");
            }
            _ => {}
        }
    }

    /// Has the replica `to` judge the server `from`, and load a copy of it.
    fn copy(&mut self, from: usize, to: usize) {
        let Some(theirs) = self
            .awake(from)
            .filter(|one| one.role == ServerRole::Primary)
            .map(|one| one.sequencer.holdings())
        else {
            return;
        };
        let own = self.servers[to].as_ref().unwrap();
        if let CopyVerdict::Refuse { .. } = own.follower.judge(&own.sequencer.holdings(), &theirs) {
            return self.count("copy of an earlier term refused");
        }
        let (source, mut store) = (self.servers[from].as_mut().unwrap(), Store::default());
        source
            .sequencer
            .handle_snapshot(store.copy(source.sequencer.shards(), source.sequencer.log_len()));
        source.sync(self.now, &mut self.disks[from].store, self.planted);
        (self.disks[to].store, self.disks[to].has_followed) = (store, true);
        let old = self.servers[to].take().unwrap();
        self.count(if old.role == ServerRole::Fenced {
            "return of a former primary"
        } else {
            "copy"
        });
        self.start(to);
        let new = self.servers[to].as_mut().unwrap();
        (new.follower, new.upstream) = (old.follower, old.upstream);
        new.follower.begin_copy();
        new.follower.end_copy(new.sequencer.log_len());
    }

    fn start(&mut self, index: usize) {
        (self.config.epoch, self.config.shards) =
            (Epoch(self.random.random()), self.random.random_range(1..=2));
        let role = if index == READER { ServerRole::Reader } else { ServerRole::Standby };
        self.servers[index] =
            Some(Server::start(self.now, &self.config, &self.disks[index], index, role));
    }

    fn run_server(&mut self, index: usize) {
        let (now, is_slow, number) = (self.now, self.fault(), self.random.random());
        if self.servers[index].is_none() && self.random.random_bool(0.05) {
            self.start(index);
            self.assign_role(index);
        }
        let Some(server) = self.servers[index].as_mut().filter(|_| self.frozen_until[index] <= now)
        else {
            return;
        };
        if !is_slow {
            server.sync(now, &mut self.disks[index].store, self.planted);
        }
        let answers = server.answers(now);
        if let Some(upstream) =
            server.upstream.filter(|_| server.fetch.is_none_or(|(_, sent)| sent + PATIENCE < now))
        {
            server.fetch = Some((number, now));
            let fetch = server.follower.fetch(server.sequencer.log_end().position);
            self.send(index, upstream, Message::Replicate(fetch, To::Replica(index, number)));
        }
        for (to, answer) in answers {
            match (to, answer) {
                (To::Client(client, number), answer) => {
                    self.send(index, 0, Message::Answer(client, number, answer))
                }
                (To::Replica(to, number), Ok(Response::Shipped(shipment))) => {
                    self.send(index, to, Message::Shipped(number, *shipment))
                }
                (To::Confirm(to, confirm), Ok(_)) => {
                    self.send(index, to, Message::Replicate(confirm, To::Nobody))
                }
                _ => {}
            }
        }
        if index == READER && self.random.random_bool(0.1) {
            self.send(0, READER, Message::Call(pull_all().into(), To::Client(WORKERS, 0)));
        }
    }

    fn run_client(&mut self, index: usize) {
        // Clients take their time, so that their calls last through the faults.
        let is_thinking = self.now < HEALING && self.random.random_bool(0.94);
        let (guess, wanders) = (self.random.random_range(0..READER), self.random.random_bool(0.2));
        let client = &mut self.clients[index];
        if client.is_done()
            || client.sent_at.map_or(is_thinking, |sent| self.now < sent + PATIENCE / 2)
        {
            return;
        }
        if client.sent_at.replace(self.now).is_some() || wanders {
            client.target = guess;
        }
        let (target, call) = (
            client.target,
            Message::Call(client.call().into(), To::Client(index, client.answered)),
        );
        self.send(0, target, call);
    }

    fn is_settled(&mut self) -> bool {
        let end = |server: &mut Option<Server>| {
            let server = server.as_mut()?;
            (server.role != ServerRole::Fenced && !server.has_unsynced_work())
                .then(|| server.sequencer.log_end().position)
        };
        self.now >= HEALING && self.clients.iter().all(Client::is_done) && {
            let ends: Vec<_> = self.servers.iter_mut().map(end).collect();
            ends.iter().all(|end| end.is_some() && *end == ends[0])
        }
    }

    fn check_the_end(&mut self) {
        let all: BTreeSet<_> = (0..WORKERS as u64 * PUSHES).collect();
        assert_eq!(self.history.revealed, all);
        for index in 0..=READER {
            self.start(index);
            let server = self.servers[index].as_mut().unwrap();
            server.submit(self.now, pull_all(), To::Nobody);
            server.sync(self.now, &mut self.disks[index].store, None);
            let pulled = server.answers(self.now).remove(0).1.unwrap();
            assert_eq!(
                shown(&pulled, self.config.consistency),
                all,
                "server {index} has lost an acknowledged push"
            );
        }
    }
}
