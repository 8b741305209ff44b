//! One job on several journalled servers, through the real routing.
//!
//! Calls overtake each other, are repeated, and outlive their workers. Workers die between any two parts of
//! a call, and servers crash. Task `i` raises column `i` of every row and every tile, so each review sees
//! exactly how often each server has applied it.

use std::time::Duration;

use ps_core::TILE_LEN;
use ps_core::advanced::{Action, Config, CpuBackend, Sequencer, Waiter};
use ps_core::advanced::{Flight, Next, Routing};
use ps_core::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::oracle::Tally;
use crate::scenario::{DENSE, LEASE, ROWS, TIMEOUT};
use crate::store::Store;

const TASKS: u64 = 4;
const STAGES: u64 = 3;
const KEYS: [u64; 12] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11];
const DENSE_LEN: usize = TILE_LEN + TASKS as usize;
const FAULTY_TURNS: u64 = 600;

#[derive(Debug)]
struct Nobody;

impl Waiter for Nobody {}

struct Server {
    sequencer: Sequencer<Nobody>,
    backend: CpuBackend,
    store: Store,
}

impl Server {
    fn start(store: Store, epoch: u64, now: Duration) -> Self {
        let mut config = Config::new(Epoch(epoch), 1);
        (config.settings.lease, config.is_journaled) = (LEASE, true);
        let (mut sequencer, mut backends) = store.recover(&config);
        sequencer.resume(now);
        let mut server = Self { sequencer, backend: backends.remove(0), store };
        server.act();
        server
    }

    fn call(&mut self, call: Call, now: Duration) -> Result<Response> {
        self.sequencer.handle_timeout(now);
        let valid = self.sequencer.validator().validate(call, now)?;
        self.sequencer.handle_request(now, valid, Nobody);
        self.act().expect("nothing waits")
    }

    fn act(&mut self) -> Option<Result<Response>> {
        let mut answer = None;
        while let Some(action) = self.sequencer.poll_action() {
            match action {
                Action::Reply(_, result) => answer = Some(result),
                Action::Run(order) => {
                    self.store.append(&order);
                    order
                        .shards()
                        .iter()
                        .for_each(|shard| order.run(shard, &mut self.backend).unwrap());
                    answer = order.finish().map(|(_, result)| result).last().or(answer);
                }
            }
        }
        answer
    }
}

/// One process, which has one call under way.
struct Worker {
    routing: Routing,
    caller: Caller,
    sequence: u64,
    assignment: Assignment,
    request: Request,
    /// Each call of the current round, and its answer once that has come.
    round: Vec<(Call, Option<Result<Response>>)>,
    flight: Option<Flight>,
}

impl Worker {
    fn start(name: usize, client: u64, servers: &mut [Server], now: Duration) -> Self {
        let stats = |server: &mut Server| {
            let call = Call::new(Caller::guest("router"), Request::Stats, TIMEOUT);
            let Ok(Response::Stats(stats)) = server.call(call, now) else { unreachable!() };
            *stats
        };
        let mut worker = Self {
            routing: Routing::new(&servers.iter_mut().map(stats).collect::<Vec<_>>()).unwrap(),
            caller: Caller::member(name, ClientId(client)),
            sequence: 0,
            assignment: Assignment::Idle,
            request: Request::Stats,
            round: Vec::new(),
            flight: None,
        };
        worker.begin(Request::Join { next_sequence: 0 });
        worker
    }

    fn begin(&mut self, request: Request) {
        self.request = request.clone();
        let next = self.routing.begin(Call::new(self.caller.clone(), request, TIMEOUT));
        assert!(self.go_on(next).is_none());
    }

    fn go_on(&mut self, next: Next) -> Option<Result<Response>> {
        match next {
            Next::Send(calls, flight) => {
                (self.round, self.flight) =
                    (calls.into_iter().map(|call| (call, None)).collect(), Some(flight))
            }
            Next::Answer(result) => return Some(result),
        }
        None
    }

    /// Takes the answers of the round, once it has them all.
    fn advance(&mut self, tally: &mut Tally) {
        let Some(flight) =
            self.flight.take_if(|_| self.round.iter().all(|(_, answer)| answer.is_some()))
        else {
            return;
        };
        let answers = self.round.drain(..).filter_map(|(_, answer)| answer).collect();
        if let Some(request) = self
            .go_on(self.routing.advance(flight, answers))
            .and_then(|answer| self.decide(answer, tally))
        {
            self.begin(request);
        }
    }

    fn decide(&mut self, answer: Result<Response>, tally: &mut Tally) -> Option<Request> {
        let reads = || [Read::dense(DENSE), Read::rows(ROWS, KEYS)];
        Some(match (&self.request, answer) {
            (_, Err(error)) => {
                let is_partial = matches!(error, Error::Partial { .. });
                assert!(
                    matches!(Refusal::from(&error), Refusal::Membership | Refusal::Late),
                    "{error}"
                );
                *tally.entry(if is_partial { "partial push" } else { "eviction" }).or_default() +=
                    1;
                Request::Join { next_sequence: self.sequence }
            }
            (Request::Join { .. }, _) => Request::CreateTable(TableSpec::dense(
                DENSE,
                vec![0.0_f32; DENSE_LEN],
                Sgd::new(1.0),
            )),
            (Request::CreateTable(spec), _) if spec.name().as_str() == DENSE => {
                Request::CreateTable(TableSpec::rows(
                    ROWS,
                    TASKS as usize,
                    RowInit::Zeros,
                    Sgd::new(1.0),
                ))
            }
            (Request::CreateTable(_), _) => Request::StartJob(JobSpec::new("job", TASKS, [])),
            (_, Ok(Response::Assigned(assignment))) if assignment != Assignment::Idle => {
                let kept = matches!(assignment, Assignment::Finished { .. });
                self.assignment = assignment;
                Request::Pull(Pull::new(reads().map(|read| if kept { read.kept() } else { read })))
            }
            (_, Ok(Response::Pulled(pulled))) => return self.work(&pulled.weights),
            _ => Request::Lease(Lease::default()),
        })
    }

    fn work(&mut self, weights: &[Weights]) -> Option<Request> {
        // The first review clears the rows, and the last keeps both tables.
        let are_of = |stage: u64| {
            let all_are = |weights: &Weights, count: u64| {
                weights.values.as_slice::<f32>().unwrap().iter().all(|&value| value == count as f32)
            };
            all_are(&weights[0], stage + 1) && all_are(&weights[1], stage.max(1))
        };
        match self.assignment {
            Assignment::Train { task, .. } => {
                let column = |len| {
                    (0..len as u64)
                        .map(|index| -f32::from(index % TASKS == task.index))
                        .collect::<Vec<_>>()
                };
                let parts = [
                    (DENSE, column(DENSE_LEN).into()),
                    (ROWS, Gradients::rows(KEYS, column(KEYS.len() * TASKS as usize))),
                ];
                let update = |((table, values), weights): (_, &Weights)| {
                    GradientUpdate::new(
                        &self.caller.worker,
                        table,
                        values,
                        Step(0),
                        &weights.version,
                    )
                };
                let mut push =
                    Push::new(Step(0), parts.into_iter().zip(weights).map(update)).task(task);
                push.id = Some(PushId { sequence: self.sequence, answered_below: self.sequence });
                self.sequence += 1;
                Some(Request::Push(push))
            }
            // A reviewer that has been replaced may see a later stage. Its verdict must then be refused.
            Assignment::Review { task, .. } => {
                let state = if are_of(task.stage) { &b"right"[..] } else { b"wrong" };
                let mut verdict =
                    Verdict::new(task, state, (task.stage + 1 < STAGES).then_some(TASKS));
                verdict.clear.extend((task.stage == 0).then(|| ROWS.into()));
                verdict.keep = [DENSE, ROWS].map(Into::into).into();
                Some(Request::Review(verdict))
            }
            _ => {
                assert!(are_of(STAGES - 1), "the kept weights are wrong");
                None
            }
        }
    }
}

pub(crate) fn run(seed: u64) -> Tally {
    let (mut random, mut tally, mut now) =
        (Xoshiro256PlusPlus::seed_from_u64(seed), Tally::new(), Duration::ZERO);
    let fault_rate = [0.0, 0.005, 0.02][random.random_range(0..3)];
    let mut servers: Vec<_> = (0..random.random_range(2..=4))
        .map(|_| Server::start(Store::default(), random.random(), now))
        .collect();
    let mut workers: Vec<_> = (0..random.random_range(1..=3))
        .map(|name| Worker::start(name, random.random(), &mut servers, now))
        .collect();
    let mut strays: Vec<Call> = Vec::new();
    for turn in 0.. {
        assert!(turn < 20 * FAULTY_TURNS, "the job is not done although all faults have healed");
        now += Duration::from_millis(1);
        let [stalls, dies, crashes, saves, repeats, strays_arrive] = [1.0, 1.0, 1.0, 1.0, 5.0, 5.0]
            .map(|often| turn < FAULTY_TURNS && random.random_bool(often * fault_rate));
        let (number, place) =
            (random.random_range(0..workers.len()), random.random_range(0..servers.len()));
        // The first server's epoch names the group until it has a table.
        let has_group = servers[0].sequencer.tables().next().is_some();
        now += if stalls { LEASE } else { Duration::ZERO };
        if saves {
            let Server { sequencer, store, .. } = &mut servers[place];
            sequencer.handle_snapshot(store.cut(1));
            servers[place].act();
        }
        if crashes && has_group {
            *tally.entry("crash").or_default() += 1;
            servers[place] =
                Server::start(std::mem::take(&mut servers[place].store), random.random(), now);
        }
        if strays_arrive && !strays.is_empty() {
            let call = strays.swap_remove(random.random_range(0..strays.len()));
            let _ = deliver(&mut servers, call, now);
        }
        let worker = &mut workers[number];
        if dies && let Some((call, _)) = worker.round.first() {
            let when = match &call.request {
                Request::Push(_) if call.caller.place.index == 0 => {
                    "death between the rounds of a push"
                }
                Request::Follow(_) => "death before the others follow",
                _ => "death",
            };
            *tally.entry(when).or_default() += 1;
            strays.extend(worker.round.drain(..).map(|(call, _)| call).filter(may_stray));
            *worker = Worker::start(number, random.random(), &mut servers, now);
        }
        if !worker.round.is_empty() {
            let part = random.random_range(0..worker.round.len());
            if let (call, answer @ None) = &mut worker.round[part] {
                strays.extend(Some(call.clone()).filter(|call| repeats && may_stray(call)));
                *answer = Some(deliver(&mut servers, call.clone(), now));
                worker.advance(&mut tally);
            }
        }
        if workers.iter().all(|worker| worker.flight.is_none()) {
            break;
        }
    }
    tally
}

/// A dead worker's join would replace its successor, which the other simulation covers.
fn may_stray(call: &Call) -> bool {
    !matches!(call.request, Request::Join { .. })
}

fn deliver(servers: &mut [Server], call: Call, now: Duration) -> Result<Response> {
    let saw_wrong_weights =
        matches!(&call.request, Request::Review(verdict) if *verdict.state != *b"right");
    let answer = servers[call.caller.place.index].call(call, now);
    assert!(!(saw_wrong_weights && answer.is_ok()), "a review saw a task applied other than once");
    answer
}
