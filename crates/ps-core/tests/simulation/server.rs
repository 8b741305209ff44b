//! The real sequencer and backends. Shards lag at random, so half-applied pushes really exist.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use ps_core::advanced::{Action, Config, CpuBackend, Sequencer, ShardWork, Waiter};
use ps_core::*;
use rand::RngExt;

use crate::scenario::{DENSE, DENSE_LEN, LEASE, ROWS, SHARDS, Scenario, TIMEOUT};
use crate::store::Store;
use crate::timeline::{Event, Message, Timeline, WorkerEvent};

/// One arrival of a message.
#[derive(Clone, Debug)]
pub(crate) struct Arrival {
    pub(crate) number: u64,
    pub(crate) time: Duration,
    pub(crate) message: Rc<Message>,
}

/// `None` for the simulation's own requests.
#[derive(Debug)]
struct Asker(Option<Arrival>);

impl Waiter for Asker {}

#[derive(Debug)]
pub(crate) enum Input {
    Request(Arrival),
    Timeout,
    /// A start or a checkpoint.
    Other,
}

/// All that came of one input to the sequencer.
#[derive(Debug)]
pub(crate) struct Turn {
    pub(crate) now: Duration,
    pub(crate) input: Input,
    /// For each action, in order, its answers.
    actions: Vec<Vec<(Option<Arrival>, Result<Response>)>>,
    running_orders: usize,
}

impl Turn {
    pub(crate) fn answers(&self) -> impl Iterator<Item = (&Arrival, &Result<Response>)> {
        self.actions
            .iter()
            .flatten()
            .filter_map(|(arrival, answer)| Some((arrival.as_ref()?, answer)))
    }

    /// What the server held straight after the turn: its weights if they could have changed, and
    /// its statistics if its members could have.
    pub(crate) fn probes(&self) -> impl Iterator<Item = &Response> {
        self.actions
            .iter()
            .flatten()
            .filter(|(arrival, _)| arrival.is_none())
            .map(|(_, answer)| answer.as_ref().unwrap())
    }
}

struct Running {
    order: ShardWork<Asker>,
    turn: usize,
    action: usize,
}

pub(crate) struct Server {
    sequencer: Sequencer<Asker>,
    shards: Vec<(CpuBackend, VecDeque<Rc<Running>>)>,
    /// Those not yet given to the oracle, the first of which has the number `turns_taken`.
    turns: VecDeque<Turn>,
    turns_taken: usize,
    config: Config,
    store: Store,
    /// The orders that wait for the journal's next sync.
    unsynced: VecDeque<Running>,
    /// While it crashes, its last answers reach nobody.
    is_up: bool,
}

pub(crate) fn reads(timeline: &Timeline) -> [Read; 2] {
    [Read::dense(DENSE), Read::rows(ROWS, timeline.push_numbers())]
}

impl Server {
    pub(crate) fn new(scenario: &Scenario, timeline: &mut Timeline) -> Self {
        let mut config = Config::new(Epoch(1), SHARDS);
        (config.consistency, config.settings.max_staleness, config.settings.lease) =
            (scenario.consistency, scenario.max_staleness, LEASE);
        config.is_logged = scenario.crashes > 0;
        let mut server = Self {
            sequencer: Sequencer::new(config).unwrap(),
            shards: Vec::new(),
            turns: VecDeque::new(),
            turns_taken: 0,
            config,
            store: Store::default(),
            unsynced: VecDeque::new(),
            is_up: false,
        };
        server.restart(timeline);
        server
    }

    /// Recovers on another number of shards, and returns the statistics that it starts with.
    pub(crate) fn restart(&mut self, timeline: &mut Timeline) -> ParameterServerStats {
        self.config.epoch = Epoch(timeline.unique());
        self.config.shards = timeline.random.random_range(2..=SHARDS);
        let backends;
        (self.sequencer, backends) = self.store.recover(&self.config);
        self.shards = backends.into_iter().map(|backend| (backend, VecDeque::new())).collect();
        self.sequencer.resume(timeline.now);
        let dense = TableSpec::dense(DENSE, vec![0.0_f32; DENSE_LEN], Sgd::new(1.0));
        for table in [dense, TableSpec::rows(ROWS, 1, RowInit::Zeros, Sgd::new(1.0))] {
            self.submit(None, Request::CreateTable(table), timeline.now);
        }
        self.submit(None, Request::Stats, timeline.now);
        let mut stats = None;
        while let Some(action) = self.sequencer.poll_action() {
            match action {
                Action::Run(order) => {
                    self.store.append(&order);
                    order
                        .shards()
                        .iter()
                        .for_each(|shard| order.run(shard, &mut self.shards[shard].0).unwrap());
                }
                Action::Reply(_, answer) => stats = answer.ok(),
            }
        }
        self.is_up = true;
        self.end_turn(Input::Other, timeline);
        let Some(Response::Stats(stats)) = stats else { unreachable!() };
        *stats
    }

    pub(crate) fn checkpoint(&mut self, timeline: &mut Timeline) {
        self.sequencer.handle_snapshot(self.store.cut(self.config.shards));
        self.end_turn(Input::Other, timeline);
    }

    /// Makes the orders of all turns below `end` durable, and passes them on.
    pub(crate) fn sync(&mut self, end: usize, timeline: &mut Timeline) {
        while let Some(running) = self.unsynced.pop_front_if(|running| running.turn < end) {
            self.store.append(&running.order);
            self.dispatch(running, timeline);
        }
    }

    /// Some of the turns that were not synced reach the disk all the same. Returns all that have.
    pub(crate) fn crash(&mut self, timeline: &mut Timeline) -> Vec<Turn> {
        self.is_up = false;
        let all = self.turns_taken + self.turns.len();
        let end = timeline
            .random
            .random_range(self.unsynced.front().map_or(all, |running| running.turn)..=all);
        self.sync(end, timeline);
        for shard in 0..self.shards.len() {
            while !self.shards[shard].1.is_empty() {
                self.run_shard(shard, timeline);
            }
        }
        for lost in self.turns.drain(end - self.turns_taken..) {
            let mut answered = lost.answers().map(|(arrival, _)| &arrival.message.request);
            assert!(
                answered.all(|request| matches!(request, Request::Heartbeat)),
                "an answer was taken back"
            );
        }
        self.unsynced.clear();
        timeline.crash();
        std::iter::from_fn(|| self.finished_turn()).collect()
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.sequencer.poll_deadline()
    }

    pub(crate) fn receive(&mut self, message: Rc<Message>, timeline: &mut Timeline) {
        let request = message.request.clone();
        let arrival = Arrival { number: timeline.unique(), time: timeline.now, message };
        self.submit(Some(arrival.clone()), request, timeline.now);
        self.end_turn(Input::Request(arrival), timeline);
    }

    pub(crate) fn time_out(&mut self, timeline: &mut Timeline) {
        self.sequencer.handle_timeout(timeline.now);
        self.end_turn(Input::Timeout, timeline);
        assert!(
            self.deadline().is_none_or(|deadline| deadline > timeline.now),
            "a deadline is stuck"
        );
    }

    pub(crate) fn run_shard(&mut self, shard: usize, timeline: &mut Timeline) {
        let (backend, queue) = &mut self.shards[shard];
        let running = queue.pop_front().unwrap();
        running.order.run(shard, backend).unwrap();
        self.release(running, timeline);
    }

    /// The oldest turn, once its orders have run.
    pub(crate) fn finished_turn(&mut self) -> Option<Turn> {
        self.turns.pop_front_if(|turn| turn.running_orders == 0).inspect(|_| self.turns_taken += 1)
    }

    fn submit(&mut self, arrival: Option<Arrival>, request: Request, now: Duration) {
        let caller = arrival
            .as_ref()
            .map_or_else(|| Caller::guest("probe"), |arrival| arrival.message.caller.clone());
        let valid =
            self.sequencer.validator().validate(Call::new(caller, request, TIMEOUT), now).unwrap();
        self.sequencer.handle_request(now, valid, Asker(arrival));
    }

    fn end_turn(&mut self, input: Input, timeline: &mut Timeline) {
        let request = if let Input::Request(arrival) = &input {
            Some(&arrival.message.request)
        } else {
            None
        };
        let touches_members = matches!(request, None | Some(Request::Join { .. } | Request::Leave));
        let is_other = matches!(input, Input::Other);
        self.turns.push_back(Turn {
            now: timeline.now,
            input,
            actions: Vec::new(),
            running_orders: 0,
        });
        if self.act(timeline) || is_other {
            self.submit(None, Request::Pull(Pull::new(reads(timeline))), timeline.now);
        }
        if touches_members {
            self.submit(None, Request::Stats, timeline.now);
        }
        self.act(timeline);
    }

    /// Carries out the actions of the latest turn. Returns whether any was for the shards.
    fn act(&mut self, timeline: &mut Timeline) -> bool {
        let (turn, mut ran) = (self.turns_taken + self.turns.len() - 1, false);
        while let Some(next) = self.sequencer.poll_action() {
            let latest = self.turns.back_mut().unwrap();
            let action = latest.actions.len();
            latest.actions.push(Vec::new());
            match next {
                Action::Reply(asker, answer) => self.answer(turn, action, asker, answer, timeline),
                Action::Run(mut order) => {
                    order.merge(&OneThread);
                    (ran, latest.running_orders) = (true, latest.running_orders + 1);
                    let running = Running { order: *order, turn, action };
                    if !self.config.is_logged {
                        self.dispatch(running, timeline);
                        continue;
                    }
                    if self.unsynced.is_empty() {
                        let time = if timeline.fault() { 0..300 } else { 0..20 };
                        timeline.after(time, Event::Synced);
                    }
                    self.unsynced.push_back(running);
                }
            }
        }
        ran
    }

    fn dispatch(&mut self, running: Running, timeline: &mut Timeline) {
        let running = Rc::new(running);
        for shard in running.order.shards().iter() {
            self.shards[shard].1.push_back(running.clone());
            let lag = if timeline.fault() { 0..300 } else { 0..3 };
            timeline.after(lag, Event::Shard(shard));
        }
        self.release(running, timeline);
    }

    fn release(&mut self, running: Rc<Running>, timeline: &mut Timeline) {
        let Some(Running { order, turn, action }) = Rc::into_inner(running) else { return };
        self.turns[turn - self.turns_taken].running_orders -= 1;
        for (asker, answer) in order.finish() {
            self.answer(turn, action, asker, answer, timeline);
        }
    }

    fn answer(
        &mut self,
        turn: usize,
        action: usize,
        Asker(arrival): Asker,
        answer: Result<Response>,
        timeline: &mut Timeline,
    ) {
        if let Some(Arrival { message, .. }) = arrival.as_ref().filter(|_| self.is_up) {
            timeline.transmit(&Event::Worker(
                message.worker,
                WorkerEvent::Reply(message.clone(), answer.clone()),
            ));
        }
        self.turns[turn - self.turns_taken].actions[action].push((arrival, answer));
    }
}
