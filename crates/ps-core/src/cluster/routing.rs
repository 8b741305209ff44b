//! A client's routing for a group of servers, as a state machine: calls, answers and the time go in, and calls come out.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::courier::{Courier, Errand};
use super::flight::{Flight, Kept};
use super::links::{AnswerSlot, Lane, release_memory};
use super::split::Schemas;
use super::turns::Turns;
use crate::base::{Error, MAX_TIMEOUT, MAX_UNANSWERED_PUSHES, Place, Result, at_most, seed};
use crate::protocol::{Call, ParameterServerStats, Reply, Response, ServerRole};

const MAX_CALLS: usize = 4 * MAX_UNANSWERED_PUSHES;

/// Turns calls on a whole model into calls on the servers that share it. It can be shared between threads.
///
/// After each [`submit`](Self::submit) and [`receive`](Self::receive), the driver sends what
/// [`poll_call`](Self::poll_call) returns. Times are durations since any fixed moment.
#[derive(Debug)]
pub struct Routing {
    courier: Arc<Courier>,
    schemas: Arc<Schemas>,
    turns: Arc<Turns>,
    /// The first server that does not lead, if any. The group can then only be read.
    replica: Option<usize>,
    seed: u64,
    submitted: AtomicU64,
    /// The requests of the calls in progress. Finished calls are pruned lazily.
    kept: Mutex<Vec<Weak<Mutex<Kept>>>>,
}

impl Routing {
    /// Builds the routing from each server's statistics. `seed` must be random, since it makes the ids of the calls.
    pub fn new(servers: &[ParameterServerStats], seed: u64) -> Result<Self> {
        let place = place_of(servers)?;
        let is_replica = |server: &ParameterServerStats| {
            server.replication.as_ref().is_some_and(|own| own.role != ServerRole::Primary)
        };
        Ok(Self {
            replica: servers.iter().position(is_replica),
            courier: Courier::new(place).into(),
            schemas: Schemas::new(place, &servers[0]).into(),
            turns: Arc::default(),
            seed,
            submitted: 0.into(),
            kept: Mutex::default(),
        })
    }

    /// Starts a call. `reply` is called once, within this or a later method.
    pub fn submit(&self, now: Duration, call: Call, reply: Reply) {
        let Call { caller, request, timeout, since, .. } = call;
        let (kept, mut all) =
            (Arc::new(Mutex::new(Kept { whole: request, first_part: None })), self.kept.lock());
        if all.len() == all.capacity() || all.len() >= MAX_CALLS {
            all.retain(|kept| kept.strong_count() > 0);
        }
        let checked = at_most("unanswered calls", all.len() + 1, MAX_CALLS);
        if let Err(error) =
            checked.and(at_most("seconds in a timeout", timeout.as_secs(), MAX_TIMEOUT.as_secs()))
        {
            drop((all, kept));
            return reply(Err(error));
        }
        all.push(Arc::downgrade(&kept));
        let number = self.submitted.fetch_add(1, Relaxed);
        let flight = Flight {
            turn: self.turns.take(caller.worker.clone(), number),
            errand: Errand {
                courier: self.courier.clone(),
                caller,
                since,
                deadline: now + timeout,
            },
            schemas: self.schemas.clone(),
            kept,
            seed: seed::derive(self.seed, number),
            attempts: 0,
        };
        drop(all);
        let replica = self.replica;
        self.courier.links.spawn(async move {
            // The flight ends first, and with it every hold on the caller's memory.
            let result = match replica {
                Some(replica) => flight.run_on_replicas(replica).await,
                None => flight.run().await,
            };
            reply(result)
        });
        self.courier.links.run(now);
    }

    /// The next call of `lane`, which is for the server at its caller's place.
    pub fn poll_call(&self, now: Duration, lane: Lane) -> Option<(Call, AnswerSlot)> {
        self.courier.links.next_call(lane, now)
    }

    /// How many calls `lane` has.
    pub fn queued(&self, lane: Lane) -> usize {
        self.courier.links.queued(lane)
    }

    /// Takes the answer to a call. Every call must get one.
    pub fn receive(&self, now: Duration, AnswerSlot(slot): AnswerSlot, answer: Result<Response>) {
        drop(slot.send(answer));
        self.courier.links.run(now);
    }

    /// Whether some call has yet to be sent to the first server, or to any other.
    pub fn has_unsent_calls(&self) -> bool {
        self.turns.is_preparing() || Lane::ALL.into_iter().any(|lane| self.queued(lane) > 0)
    }

    /// Stops using memory that a caller has recalled, like [`Connection::release_memory`](crate::Connection::release_memory).
    pub fn release_memory(&self) {
        let kept: Vec<_> = self.kept.lock().iter().filter_map(Weak::upgrade).collect();
        for kept in kept {
            let Kept { whole, first_part } = &mut *kept.lock();
            first_part.iter_mut().chain([whole]).for_each(release_memory);
        }
        self.courier.links.release_memory();
    }

    /// Sends nothing more. Each call ends as soon as it has the answers that it is waiting for.
    pub fn close(&self, now: Duration) {
        self.courier.links.close();
        self.courier.links.run(now);
    }
}

/// The place of the first of `servers`, if they are one group or can become one.
fn place_of(servers: &[ParameterServerStats]) -> Result<Place> {
    let first = servers.first().ok_or_else(|| Error::invalid("the list of servers is empty"))?;
    // Clients that start at the same time must derive the same group id.
    let group =
        first.place.filter(|place| !place.is_alone()).map_or(first.epoch.0, |place| place.group);
    let place = Place { index: 0, count: servers.len(), group };
    place.check()?;
    let is_loading = |server: &ParameterServerStats| {
        server.replication.as_ref().is_some_and(|own| !own.is_serving)
    };
    for (assumed, server) in place.all().zip(servers) {
        let (index, number) = (assumed.index, assumed.index + 1);
        let out_of_step = |cause: &str| Error::OutOfStep { server: index, cause: cause.into() };
        return Err(match server.place {
            _ if servers.iter().any(is_loading) => {
                let cause = "has not loaded its first copy".into();
                Error::Behind { waited: Duration::ZERO, cause }
            }
            Some(actual)
                if first.place.is_none()
                    && (actual.index, actual.count) == (index, place.count) =>
            {
                out_of_step("the first server is empty")
            }
            Some(actual) if actual != assumed => Error::WrongPlace { assumed, actual },
            _ if servers[..index].iter().any(|other| other.epoch == server.epoch) => {
                Error::invalid(format!("server {number} is in the list twice"))
            }
            None if first.tables.iter().any(|table| table.version.count() > 0) => {
                out_of_step("it is empty")
            }
            _ if server.consistency != first.consistency => Error::invalid(format!(
                "server {number} of the list is {}, and the first is {}; start all with the same mode and the same options for it",
                server.consistency, first.consistency
            )),
            _ => continue,
        });
    }
    Ok(place)
}
