//! Connects the routing of a group of servers, which is a state machine, to their connections and to a clock.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};
use parking_lot::ReentrantMutex;
use ps_core::advanced::{Lane, Routing};
use ps_core::{Call, Connection, Error, Reply, Result};

use crate::client::Client;

/// How long a dropped router still carries the calls that it has begun.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// Another client may form the group while this one asks its servers, one after another, where they stand.
const SURVEYS: usize = 3;

/// A [`Connection`] to a group of servers, which acts as one larger server in any consistency mode.
///
/// A push applies on all servers or on none, and a pull is one version of all parts. Values go straight to the server that
/// holds them, and the first server orders the calls.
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
    sender: Arc<CallSender>,
    /// For each lane, the thread that sends the calls that follow from an answer. Sending may block, and a reply must not.
    relays: Vec<JoinHandle<()>>,
}

struct CallSender {
    servers: Vec<Arc<dyn Connection>>,
    /// Held while a lane's next call is taken and submitted, which keeps the lane in order.
    lanes: [ReentrantMutex<()>; 3],
    inbox: Arc<Inbox>,
}

/// What a reply needs. It does not hold the servers, which must not be dropped on their own threads.
struct Inbox {
    routing: Routing,
    start: Instant,
    /// Wakes the relay of each lane.
    relays: [Sender<()>; 3],
    is_closed: AtomicBool,
}

impl Router {
    /// Connects to a group of servers. Every client must list the same servers in the same order, and all servers must have
    /// the same consistency mode. Fails if one has lost changes that the others have.
    pub fn new(servers: impl IntoIterator<Item = impl Connection + 'static>) -> Result<Self> {
        let servers: Vec<Arc<dyn Connection>> =
            servers.into_iter().map(|server| Arc::new(server) as _).collect();
        if let [server] = &servers[..] {
            return Ok(Self { target: server.clone(), servers: 1 });
        }
        let seed = getrandom::u64().map_err(Error::system("draw the ids of a router's calls"))?;
        let mut surveys = 1..SURVEYS;
        let routing = loop {
            let stats = servers.iter().map(|server| Client::reader(server.clone())?.stats());
            match Routing::new(&stats.collect::<Result<Vec<_>>>()?, seed) {
                Err(Error::OutOfStep { .. }) if surveys.next().is_some() => {}
                routing => break routing?,
            }
        };
        let this =
            Self { servers: servers.len(), target: Arc::new(Group::start(servers, routing)?) };
        // Statistics have every server catch up with the first, which shows whether they are in step.
        Client::reader(this.clone())?.stats()?;
        Ok(this)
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

impl Group {
    fn start(servers: Vec<Arc<dyn Connection>>, routing: Routing) -> Result<Self> {
        let channels = Lane::ALL.map(|_| bounded(1));
        let inbox = Inbox {
            routing,
            start: Instant::now(),
            relays: channels.clone().map(|(relay, _)| relay),
            is_closed: false.into(),
        };
        let sender =
            Arc::new(CallSender { servers, lanes: Default::default(), inbox: inbox.into() });
        let mut this = Self { sender, relays: Vec::new() };
        for (lane, (_, wakings)) in Lane::ALL.into_iter().zip(channels) {
            let sender = this.sender.clone();
            let relay = move || {
                while wakings.recv().is_ok() && !sender.inbox.is_closed.load(SeqCst) {
                    sender.send(lane, ps_core::limits::MAX_TIMEOUT);
                }
            };
            this.relays.push(ps_thread::spawn("router", relay)?);
        }
        Ok(this)
    }
}

impl Connection for Group {
    /// Sends a call's first parts on the caller's own thread, which thus waits while the servers' queues are full.
    fn submit(&self, call: Call, reply: Reply) {
        let (inbox, timeout) = (&self.sender.inbox, call.timeout.min(ps_core::limits::MAX_TIMEOUT));
        let lanes =
            if call.request.is_control() { &[][..] } else { &[Lane::Followers, Lane::First] };
        inbox.routing.submit(inbox.start.elapsed(), call, reply);
        for &lane in lanes {
            self.sender.send(lane, timeout);
        }
        inbox.wake_relays();
    }

    fn release_memory(&self) {
        self.sender.servers.iter().for_each(Connection::release_memory);
        self.sender.inbox.routing.release_memory();
    }
}

impl CallSender {
    /// Submits the calls that `lane` has now, unless another thread holds the lane for longer than `patience`.
    fn send(&self, lane: Lane, patience: Duration) {
        let Inbox { routing, start, .. } = &*self.inbox;
        let is_needed = routing.queued(lane) > 0;
        let Some(_order) =
            is_needed.then(|| self.lanes[lane as usize].try_lock_for(patience)).flatten()
        else {
            return;
        };
        for _ in 0..routing.queued(lane) {
            let Some((call, slot)) = routing.poll_call(start.elapsed(), lane) else { break };
            let inbox = self.inbox.clone();
            let reply = move |answer| {
                inbox.routing.receive(inbox.start.elapsed(), slot, answer);
                inbox.wake_relays();
            };
            self.servers[call.caller.place.index].submit(call, Box::new(reply));
        }
    }
}

impl Inbox {
    fn wake_relays(&self) {
        for lane in Lane::ALL.into_iter().filter(|&lane| self.routing.queued(lane) > 0) {
            // If the channel is full, the relay wakes anyway.
            let _ = self.relays[lane as usize].try_send(());
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let (inbox, start) = (&self.sender.inbox, Instant::now());
        while inbox.routing.has_unsent_calls() && start.elapsed() < CLOSE_TIMEOUT {
            thread::sleep(Duration::from_millis(1));
        }
        inbox.routing.close(inbox.start.elapsed());
        inbox.is_closed.store(true, SeqCst);
        // A relay that is blocked by a full server ends by itself, when its call's timeout has passed.
        for (relay, waker) in self.relays.drain(..).zip(&inbox.relays) {
            let _ = waker.try_send(());
            while !relay.is_finished() && start.elapsed() < 2 * CLOSE_TIMEOUT {
                thread::sleep(Duration::from_micros(50));
            }
        }
    }
}

#[expect(clippy::missing_fields_in_debug, reason = "a connection need not implement `Debug`")]
impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router").field("servers", &self.servers).finish()
    }
}
