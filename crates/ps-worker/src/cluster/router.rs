//! Splits each call among the servers that share a model, and merges their answers.
//!
//! `Routing` decides what to send, and this module sends it. A call may need several rounds of requests.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded, unbounded};
use parking_lot::Mutex;
use ps_core::advanced::{Flight, Next, Routing};
use ps_core::{Call, Caller, Connection, Error, Pull, Reply, Request, Response, Result};

use crate::client::{Client, DEFAULT_TIMEOUT, Ticket};

/// A [`Connection`] to several servers, each of which holds a part of every table.
///
/// Each server makes pushes atomic and pulls consistent for its own part only. A push with invalid values reaches no
/// server, but a push that only some servers apply fails with [`Error::Partial`], and a pull may see a push on only
/// some servers. A push that names a task goes to the first server last, so later calls can overtake it there.
///
/// ```
/// use ps_coordinator::ParameterServer;
/// use ps_worker::{Client, RowInit, Router, Sgd, TableSpec};
///
/// let servers = [ParameterServer::builder().start()?, ParameterServer::builder().start()?];
/// let client = Client::join(Router::new(servers)?, "a")?;
/// let version = client.create(TableSpec::rows("items", 1, RowInit::Zeros, Sgd::new(1.0)))?;
/// client.push_rows("items", [3, 4], vec![1.0_f32, 2.0], version)?;
/// assert_eq!(client.pull_rows("items", [4, 3])?.values.as_slice::<f32>()?, [-2.0, -1.0]);
/// # Ok::<(), ps_worker::Error>(())
/// ```
#[derive(Clone)]
pub struct Router {
    /// The only server, or a [`Group`] of several.
    target: Arc<dyn Connection>,
    servers: usize,
}

struct Group {
    servers: Vec<Arc<dyn Connection>>,
    routing: Arc<Routing>,
    /// The queue of the thread that sends a call's later rounds, since submitting may block and a reply must not. The
    /// queue has at most one entry for each unanswered call, and the servers' own queues bound those.
    relay_queue: Sender<(Vec<Call>, RoutedCall)>,
    /// The rounds in progress, so that their memory can be recalled. Finished rounds are pruned lazily.
    rounds: Mutex<Vec<Weak<Round>>>,
}

/// One round of requests: the answers so far with the index of each request, and the call that waits for them.
type Round = Mutex<(Vec<(usize, Result<Response>)>, Option<RoutedCall>)>;

/// A client's call, while it waits for the answers to a round.
struct RoutedCall {
    flight: Flight,
    deadline: Instant,
    reply: Reply,
}

impl Router {
    /// Connects to a group of servers. Every client must list the same servers in the same order. Two or more servers
    /// must all be async, with no `max_staleness`. A single server may be in any consistency mode.
    pub fn new(servers: impl IntoIterator<Item = impl Connection + 'static>) -> Result<Self> {
        let servers: Vec<Arc<dyn Connection>> =
            servers.into_iter().map(|server| Arc::new(server) as _).collect();
        if let [server] = &servers[..] {
            return Ok(Self { target: server.clone(), servers: 1 });
        }
        let stats = servers.iter().map(|server| Client::reader(server.clone())?.stats());
        let routing = Arc::new(Routing::new(&stats.collect::<Result<Vec<_>>>()?)?);
        let (relay_queue, rounds) = unbounded();
        let group = Arc::new(Group { servers, routing, relay_queue, rounds: Mutex::default() });
        let weak = Arc::downgrade(&group);
        let relay =
            move || rounds.into_iter().for_each(|(calls, routed)| relay(&weak, calls, routed));
        ps_thread::spawn("router", relay)?;
        // An empty pull makes each server check its position in the list now, rather than at the first real call.
        group.ask(Request::Pull(Pull::default()), DEFAULT_TIMEOUT)?;
        Ok(Self { servers: group.servers.len(), target: group })
    }
}

impl Connection for Router {
    fn submit(&self, call: Call, reply: Reply) {
        self.target.submit(call, reply);
    }

    fn release_memory(&self) {
        self.target.release_memory();
    }
}

impl Connection for Group {
    fn submit(&self, call: Call, reply: Reply) {
        let deadline = Instant::now() + call.timeout.min(ps_core::limits::MAX_TIMEOUT);
        if !self.routing.knows_tables_of(&call.request)
            && let Err(error) = self.ask(Request::Stats, call.timeout)
        {
            drop(call);
            return reply(Err(error));
        }
        match self.routing.begin(call) {
            Next::Send(calls, flight) => self.send(calls, RoutedCall { flight, deadline, reply }),
            Next::Answer(result) => reply(result),
        }
    }

    fn release_memory(&self) {
        self.servers.iter().for_each(Connection::release_memory);
        let rounds: Vec<_> = self.rounds.lock().iter().filter_map(Weak::upgrade).collect();
        for round in rounds {
            round.lock().1.iter_mut().for_each(|routed| routed.flight.release_memory());
        }
    }
}

impl Group {
    /// Makes a call on the router's own behalf, and waits for its answer.
    fn ask(&self, request: Request, timeout: Duration) -> Result<()> {
        let (sender, answer) = bounded(1);
        let call = Call::new(Caller::guest("router"), request, timeout);
        self.submit(call, Box::new(move |result| drop(sender.send(result))));
        Ticket::new(answer, timeout, |_| Some(()), None).wait()
    }

    /// Sends one round of requests. The reply that arrives last starts the next round, or answers the client.
    fn send(&self, calls: Vec<Call>, routed: RoutedCall) {
        let (deadline, count) = (routed.deadline, calls.len());
        let round = Arc::new(Mutex::new((Vec::new(), Some(routed))));
        let mut rounds = self.rounds.lock();
        if rounds.len() == rounds.capacity() {
            rounds.retain(|round| round.strong_count() > 0);
        }
        rounds.push(Arc::downgrade(&round));
        drop(rounds);
        for (number, mut call) in calls.into_iter().enumerate() {
            let (round, routing, relay_queue) =
                (round.clone(), self.routing.clone(), self.relay_queue.clone());
            let reply = move |answer: Result<Response>| {
                let (mut answers, RoutedCall { flight, deadline, reply }) = {
                    let (answers, routed) = &mut *round.lock();
                    answers.push((number, answer));
                    let Some(routed) = routed.take_if(|_| answers.len() == count) else { return };
                    (std::mem::take(answers), routed)
                };
                answers.sort_by_key(|(number, _)| *number);
                match routing
                    .advance(flight, answers.into_iter().map(|(_, answer)| answer).collect())
                {
                    Next::Send(calls, flight) => {
                        drop(relay_queue.send((calls, RoutedCall { flight, deadline, reply })))
                    }
                    Next::Answer(result) => reply(result),
                }
            };
            call.timeout = deadline.saturating_duration_since(Instant::now());
            self.servers[call.caller.place.index].submit(call, Box::new(reply));
        }
    }
}

/// Sends a later round from the relay thread, or fails the call if the router has been dropped.
fn relay(group: &Weak<Group>, calls: Vec<Call>, routed: RoutedCall) {
    if let Some(group) = group.upgrade() {
        return group.send(calls, routed);
    }
    drop((calls, routed.flight));
    (routed.reply)(Err(Error::unknown(
        "the router was dropped before all servers had their parts",
    )));
}

#[expect(clippy::missing_fields_in_debug, reason = "a connection need not implement `Debug`")]
impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router").field("servers", &self.servers).finish()
    }
}
