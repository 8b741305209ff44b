//! The real sequencer and backends. Shards lag at random, so half-applied pushes really exist.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use ps_core::engine::{Action, Config, CpuBackend, Order, Sequencer, Waiter};
use ps_core::*;

use crate::scenario::{DENSE, DENSE_LEN, LEASE, ROWS, SHARDS, Scenario, TIMEOUT};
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

/// All that came of one input to the sequencer.
#[derive(Debug)]
pub(crate) struct Turn {
    pub(crate) now: Duration,
    /// `None` for a timeout.
    pub(crate) input: Option<Arrival>,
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
    order: Order<Asker>,
    turn: usize,
    action: usize,
}

pub(crate) struct Server {
    sequencer: Sequencer<Asker>,
    shards: Vec<(CpuBackend, VecDeque<Rc<Running>>)>,
    /// Those not yet given to the oracle, the first of which has the number `turns_taken`.
    turns: VecDeque<Turn>,
    turns_taken: usize,
}

pub(crate) fn reads(timeline: &Timeline) -> [Read; 2] {
    [Read::dense(DENSE), Read::rows(ROWS, timeline.push_numbers())]
}

impl Server {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        let mut config = Config::new(Epoch(1), SHARDS);
        (config.consistency, config.max_staleness, config.lease) =
            (scenario.consistency, scenario.max_staleness, LEASE);
        let mut server = Self {
            sequencer: Sequencer::new(config).unwrap(),
            shards: (0..SHARDS)
                .map(|shard| (CpuBackend::new(shard, SimdLevel::best(), 0), VecDeque::new()))
                .collect(),
            turns: VecDeque::new(),
            turns_taken: 0,
        };
        let dense = TableSpec::dense(DENSE, vec![0.0_f32; DENSE_LEN], Sgd::new(1.0));
        for table in [dense, TableSpec::rows(ROWS, 1, RowInit::Zeros, Sgd::new(1.0))] {
            server.submit(None, Request::CreateTable(table), Duration::ZERO);
            let Some(Action::Run(order)) = server.sequencer.poll_action() else { unreachable!() };
            order
                .shards()
                .iter()
                .for_each(|shard| order.run(shard, &mut server.shards[shard].0).unwrap());
        }
        server
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.sequencer.poll_deadline()
    }

    pub(crate) fn receive(&mut self, message: Rc<Message>, timeline: &mut Timeline) {
        let request = message.request.clone();
        let arrival = Arrival { number: timeline.unique(), time: timeline.now, message };
        self.submit(Some(arrival.clone()), request, timeline.now);
        self.end_turn(Some(arrival), timeline);
    }

    pub(crate) fn time_out(&mut self, timeline: &mut Timeline) {
        self.sequencer.handle_timeout(timeline.now);
        self.end_turn(None, timeline);
        assert!(
            self.deadline().is_none_or(|deadline| deadline > timeline.now),
            "a deadline is stuck"
        );
    }

    pub(crate) fn run_shard(&mut self, shard: usize, timeline: &mut Timeline) {
        let (backend, queue) = &mut self.shards[shard];
        let running = queue.pop_front().unwrap();
        running.order.run(shard, backend).unwrap();
        self.let_go(running, timeline);
    }

    /// The oldest turn, once its orders have run.
    pub(crate) fn finished_turn(&mut self) -> Option<Turn> {
        self.turns.pop_front_if(|turn| turn.running_orders == 0).inspect(|_| self.turns_taken += 1)
    }

    fn submit(&mut self, arrival: Option<Arrival>, request: Request, now: Duration) {
        let caller = arrival
            .as_ref()
            .map_or_else(|| Caller::guest("probe"), |arrival| arrival.message.caller.clone());
        let valid = self
            .sequencer
            .validator()
            .validate(Call { caller, request, timeout: TIMEOUT }, now)
            .unwrap();
        self.sequencer.handle_request(now, valid, Asker(arrival));
    }

    fn end_turn(&mut self, input: Option<Arrival>, timeline: &mut Timeline) {
        let request = input.as_ref().map(|arrival| &arrival.message.request);
        let touches_members = matches!(request, None | Some(Request::Join { .. } | Request::Leave));
        self.turns.push_back(Turn {
            now: timeline.now,
            input,
            actions: Vec::new(),
            running_orders: 0,
        });
        if self.act(timeline) {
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
                    let running = Rc::new(Running { order: *order, turn, action });
                    for shard in running.order.shards().iter() {
                        self.shards[shard].1.push_back(running.clone());
                        let lag = if timeline.fault() { 0..300 } else { 0..3 };
                        timeline.after(lag, Event::Shard(shard));
                    }
                    self.let_go(running, timeline);
                }
            }
        }
        ran
    }

    fn let_go(&mut self, running: Rc<Running>, timeline: &mut Timeline) {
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
        if let Some(Arrival { message, .. }) = &arrival {
            timeline.transmit(&Event::Worker(
                message.worker,
                WorkerEvent::Reply(message.clone(), answer.clone()),
            ));
        }
        self.turns[turn - self.turns_taken].actions[action].push((arrival, answer));
    }
}
