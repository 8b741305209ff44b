//! Holds what all connections of a service share, and submits their calls to the server.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use ps_core::advanced::{Memory, Standing, Vitals};
use ps_core::{
    Call, Caller, Connection, Epoch, Error, ParameterServerStats, Reply, Request, Response, Result,
};
use tokio::sync::{Mutex, Semaphore, oneshot, watch};
use tokio::task::block_in_place;
use tokio::time::timeout;

use super::downloads::Downloads;
use super::pool::TensorPool;
use super::rings::{RingPolicy, Rings};
use super::sites::RevokedSites;
use super::uploads::Uploads;
use super::watchdog::{TICK, Watchdog};
use super::{AuthPolicy, ServiceLimits};
use crate::codec::proto::{Hello, Position};

/// How many data calls, and how many control requests, may each block a thread while waiting for room in the server.
/// The limits are separate so that blocked pushes cannot starve heartbeats.
pub(crate) const SUBMITTING_THREADS: [usize; 2] = [48, 8];

/// Shorter than a client waits for a `Hello`.
const LEADER_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct ServiceState {
    /// Weak, because calls held by the server refer to this state, and must not keep the server alive after the service
    /// is dropped.
    connection: Weak<dyn Connection>,
    /// Present if the server runs in this process.
    vitals: Option<Arc<dyn Vitals>>,
    pub(crate) policy: AuthPolicy,
    pub(crate) revoked: RevokedSites,
    pub(crate) limits: ServiceLimits,
    /// How the server stood at the watchdog's last tick.
    standing: watch::Sender<Standing>,
    pub(crate) uploads: Uploads,
    pub(crate) pool: TensorPool,
    /// Only the task that holds this lock packs weights, and so blocks a thread.
    pub(crate) downloads: Mutex<Downloads>,
    pub(crate) rings: Rings,
    pub(crate) watchdog: Watchdog,
    /// The number of answers, over all streams, that are ready and not yet sent.
    pub(crate) unsent: AtomicUsize,
    submitting: [Semaphore; 2],
}

impl ServiceState {
    pub(crate) fn new(
        connection: &Arc<dyn Connection>,
        policy: AuthPolicy,
        revoked: RevokedSites,
        mut limits: ServiceLimits,
        rings: RingPolicy,
    ) -> Self {
        let vitals = connection.vitals();
        let (server, unlimited) = (vitals.clone(), Memory::new(u64::MAX));
        let source = move || server.as_deref().map_or_else(|| unlimited.clone(), Vitals::memory);
        let memory = source();
        limits.request_bytes = limits.request_bytes.min(memory.total());
        let nodes = vitals.as_deref().and_then(Vitals::nodes_in_rounds);
        Self {
            uploads: Uploads::new(Box::new(source), limits.upload_bytes, nodes),
            pool: TensorPool::new(memory.headroom() / 4),
            downloads: Downloads::new(memory.headroom() / 4).into(),
            rings: Rings::new(rings, memory.headroom() / 4),
            watchdog: Watchdog::default(),
            unsent: 0.into(),
            submitting: SUBMITTING_THREADS.map(Semaphore::new),
            connection: Arc::downgrade(connection),
            vitals,
            policy,
            revoked,
            limits,
            standing: watch::Sender::default(),
        }
    }

    /// The server's memory accounting if the server runs in this process, and otherwise an unlimited one.
    pub(crate) fn memory(&self) -> Arc<Memory> {
        (self.uploads.memory)()
    }

    /// The present run of a server in this process.
    pub(crate) fn run(&self) -> Option<Epoch> {
        self.vitals.as_deref().map(Vitals::epoch)
    }

    pub(crate) fn standing(&self) -> Standing {
        self.vitals.as_deref().map(Vitals::standing).unwrap_or_default()
    }

    /// Wakes the streams that wait for the server to lead, if its standing has changed.
    pub(super) fn announce_standing(&self) {
        let now = self.standing();
        self.standing.send_if_modified(|known| std::mem::replace(known, now) != now);
    }

    /// Waits until the server leads in at least `term`, or for [`LEADER_WAIT`].
    pub(crate) async fn wait_to_lead(&self, term: u64) {
        let mut changes = self.standing.subscribe();
        let leads = |_: &Standing| {
            Some(self.standing()).is_some_and(|now| !now.follows && now.term >= term)
        };
        drop(timeout(LEADER_WAIT, changes.wait_for(leads)).await);
    }

    /// Submits a call to the server. Waiting for a thread counts against the call's timeout, so the wait always ends.
    pub(crate) async fn submit(&self, mut call: Call, reply: Reply) {
        let (threads, start) =
            (&self.submitting[usize::from(call.request.is_control())], Instant::now());
        let Ok(_thread) = timeout(call.timeout, threads.acquire()).await else {
            return reply(Err(Error::Busy { waited: call.timeout }));
        };
        if start.elapsed() > TICK {
            call.timeout = call.timeout.saturating_sub(start.elapsed());
        }
        let Some(connection) = self.connection.upgrade() else {
            return reply(Err(Error::Stopped { cause: "its service was closed".into() }));
        };
        block_in_place(move || connection.submit(call, reply));
    }

    pub(crate) async fn stats(&self) -> Result<Box<ParameterServerStats>> {
        let (sender, answer) = oneshot::channel();
        let call = Call::new(Caller::guest("service"), Request::Stats, self.limits.patience);
        self.submit(call, Box::new(|result| drop(sender.send(result)))).await;
        match answer.await {
            Ok(Ok(Response::Stats(stats))) => Ok(stats),
            Ok(Err(error)) => Err(error),
            _ => Err(Error::unknown("the server gave no statistics")),
        }
    }

    /// The first frame of a stream, from which a client can tell whether the server has restarted or lost state. Fails
    /// if the server has stopped.
    pub(crate) async fn hello(&self) -> Result<Hello> {
        let max_request_bytes = self.limits.request_bytes;
        let Some(vitals) = &self.vitals else {
            return Ok(Hello {
                epoch: self.stats().await?.epoch.0,
                max_request_bytes,
                ..Hello::default()
            });
        };
        vitals.stopped().map_or(Ok(()), Err)?;
        // A promotion changes what the server has recovered before its standing, so the standing is read first.
        let Standing { follows, term, is_unconfirmed } = vitals.standing();
        let recovered = vitals
            .recovered()
            .into_iter()
            .map(|end| Position { epoch: end.epoch.0, change: end.log_len });
        Ok(Hello {
            epoch: vitals.epoch().0,
            max_request_bytes,
            recovered: recovered.collect(),
            follows,
            term,
            is_unconfirmed,
            ..Hello::default()
        })
    }

    /// The latest change that an answer may have revealed. See [`Vitals::revealed`].
    pub(crate) fn revealed(&self) -> u64 {
        self.vitals.as_deref().map_or(0, Vitals::revealed)
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.vitals.as_ref().is_some_and(|vitals| vitals.stopped().is_some())
    }

    /// Waits until every ready answer has been sent, but no longer than `limit`.
    pub(crate) fn drain_answers(&self, limit: Duration) {
        let start = Instant::now();
        // Sleep at least once, because an answer stops counting as unsent before it reaches the socket.
        while {
            thread::sleep(Duration::from_millis(5));
            self.unsent.load(Relaxed) > 0 && start.elapsed() < limit
        } {}
    }
}
