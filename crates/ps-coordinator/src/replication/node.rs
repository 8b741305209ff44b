//! Holds a server's role and its current engine, and passes each call to that engine or refuses it.

use std::fmt;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, RwLock};
use ps_core::advanced::{Arbiter, Backend, Follower, Replicate, ServerInfo};
use ps_core::{
    Call, Connection, Error, ReplicationStats, Reply, Request, Response, Result, ServerRole,
};

use super::beacon::Beacon;
use super::copies::Copies;
use super::link::Link;
use super::reads::WaitingReads;
use crate::engine::{Engine, Launcher};
use crate::flow::warn;
use crate::storage::{Identity, Recovery};

/// A replica reports its primary's silence once that has lasted this long.
const SILENCE: Duration = Duration::from_secs(2);
/// How often a thread that waits for something else checks whether the role has changed.
pub(super) const TICK: Duration = Duration::from_millis(20);

/// How a replica finds and reaches its primary.
#[derive(Clone)]
pub(crate) struct Peers {
    pub(crate) upstream: Upstream,
    pub(crate) connect: Arc<dyn Fn(String) -> Result<Arc<dyn Connection>> + Send + Sync>,
}

#[derive(Clone)]
pub(crate) enum Upstream {
    Address(String),
    Arbiter(Arc<dyn Arbiter>),
}

#[derive(Debug)]
pub(crate) struct Node {
    engine: RwLock<Arc<Engine>>,
    pub(crate) beacon: Arc<Beacon>,
    pub(super) peers: Option<Peers>,
    /// Held to apply a batch, to load a copy and to change the role. So no batch is applied after a promotion.
    pub(super) history: Mutex<()>,
    pub(super) state: Mutex<State>,
    pub(super) has_changed: Condvar,
    pub(super) reads: WaitingReads,
    pub(super) copies: Copies,
    /// The last field, so that the folder stays locked until the engine has written its last checkpoint.
    pub(super) launcher: Launcher,
    start: Instant,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) role: ServerRole,
    pub(super) identity: Identity,
    pub(super) follower: Follower,
    /// The server that this one follows, or that has taken over from it.
    pub(super) primary: Option<String>,
    /// Identifies the present attempt to follow `primary`, if there is one. Any other attempt must end.
    pub(super) attempt: Option<u64>,
    attempts: u64,
    pub(super) link: Option<Link>,
    /// The former primary, and the call that fences it, until that server has answered.
    pub(super) fence: Option<(String, Replicate)>,
    /// Whether the engine's state may be read. An empty state may not, nor may that of a former primary.
    pub(super) is_serving: bool,
    /// Whether an arbiter lists this server as a standby in step.
    pub(super) is_listed: bool,
    pub(super) activity: Activity,
    pub(super) is_closed: bool,
}

/// What keeps a replica from applying its primary's records.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Activity {
    Following,
    Copying,
    Failing(Error),
}

impl State {
    /// Ends any attempt to follow, and begins one at `primary` if that is given.
    pub(super) fn follow(&mut self, primary: Option<String>) {
        self.attempts += 1;
        (self.attempt, self.link) = (primary.is_some().then_some(self.attempts), None);
        (self.primary, self.activity) = (primary, Activity::Following);
    }

    /// Logs the first of a run of equal errors. A server that cannot be reached is the same error, whatever the cause.
    pub(super) fn fail(&mut self, what: impl fmt::Display, error: Error) {
        let is_repeated = match (&self.activity, &error) {
            (Activity::Failing(Error::Unreachable { .. }), Error::Unreachable { .. }) => true,
            (activity, _) => *activity == Activity::Failing(error.clone()),
        };
        if !is_repeated {
            warn(format_args!("{what}: {error}"));
        }
        self.activity = Activity::Failing(error);
    }
}

impl Node {
    /// Starts the first engine. A server with no `peers` leads.
    pub(crate) fn start(
        launcher: Launcher,
        backends: Vec<Box<dyn Backend>>,
        peers: Option<Peers>,
        is_standby: bool,
    ) -> Result<(Arc<Self>, Option<Recovery>)> {
        let stored = Identity::read_or_draw(launcher.folder())?;
        // A former replica keeps the rules of its primary, also once it leads, until the user chooses others.
        let rules = stored.rules.map(|rules| launcher.chosen_rules.unwrap_or(rules));
        let identity = Identity { rules, ..stored };
        let rules = rules.or(peers.as_ref().map(|_| launcher.given.rules()));
        let loaded = launcher.load(backends, rules)?;
        let (recovery, end) = (loaded.recovery(), loaded.sequencer.log_end());
        let was_replica = !(end.lineage.is_empty() || identity.has_led(&end.lineage));
        let me = ServerInfo { id: identity.id, address: None };
        let session = loaded.epoch();
        let follower = Follower::new(Duration::ZERO, me, session, is_standby, end.position.log_len);
        if peers.is_none() && was_replica {
            if loaded.sequencer.lacks_group_key() {
                return Err(lacks_key());
            }
            warn("this folder was a replica's, and now starts a term as the primary");
        }
        if let Some(folder) = launcher.folder().filter(|_| peers.is_some() || identity != stored) {
            identity.write(folder)?;
        }
        let engine = launcher.start(loaded, |sequencer| {
            if peers.is_none() && was_replica {
                sequencer.lead(
                    Duration::ZERO,
                    identity.id,
                    follower.next_term(end.lineage.term),
                    true,
                );
            } else if peers.is_none() && !end.leads {
                sequencer.resume(Duration::ZERO);
            }
        })?;
        let mut state = State {
            role: match (&peers, is_standby) {
                (None, _) => ServerRole::Primary,
                (Some(_), true) => ServerRole::Standby,
                (Some(_), false) => ServerRole::Reader,
            },
            identity,
            follower,
            primary: None,
            attempt: None,
            attempts: 0,
            link: None,
            fence: None,
            is_serving: peers.is_none() || was_replica,
            is_listed: false,
            activity: Activity::Following,
            is_closed: false,
        };
        if let Some(Peers { upstream: Upstream::Address(address), .. }) = &peers {
            state.follow(Some(address.clone()));
        }
        let this = Self {
            beacon: Beacon::new(&engine, peers.is_none())?.into(),
            engine: Arc::new(engine).into(),
            peers,
            history: Mutex::default(),
            state: state.into(),
            has_changed: Condvar::new(),
            reads: WaitingReads::default(),
            copies: Copies::default(),
            launcher,
            start: Instant::now(),
        };
        Ok((this.into(), recovery))
    }

    /// Starts the threads of a replica. They end once the node is [closed](Self::close).
    pub(crate) fn spawn_threads(self: &Arc<Self>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
        let jobs: [(_, fn(&Self), _); _] = [
            ("follower", Self::keep_following, self.peers.is_some()),
            ("reads", Self::keep_serving_reads, self.peers.is_some()),
            ("failover", Self::keep_polling, self.arbiter().is_some()),
        ];
        for (name, job, _) in jobs.into_iter().filter(|(.., is_needed)| *is_needed) {
            let node = self.clone();
            threads.push(ps_thread::spawn(name, move || {
                if let Err(panic) =
                    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| job(&node)))
                {
                    let cause = format!(
                        "ps-{name} panicked: {}",
                        ps_core::advanced::panic_message(&*panic)
                    );
                    node.engine().pipeline.health.fail(Error::Stopped { cause });
                }
            })?);
        }
        Ok(())
    }

    pub(crate) fn engine(&self) -> Arc<Engine> {
        self.engine.read().clone()
    }

    /// Makes `engine` the one that serves. The old one ends once its last call has.
    pub(super) fn replace_engine(&self, engine: Engine) -> Result<()> {
        self.beacon.show(&engine)?;
        let _old = std::mem::replace(&mut *self.engine.write(), engine.into());
        self.copies.clear();
        Ok(())
    }

    pub(super) fn arbiter(&self) -> Option<&dyn Arbiter> {
        match &self.peers.as_ref()?.upstream {
            Upstream::Arbiter(arbiter) => Some(&**arbiter),
            Upstream::Address(_) => None,
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub(crate) fn submit(&self, call: Call, reply: Reply) {
        match call.request {
            Request::Replicate(request) => self.serve_replica(*request, reply),
            Request::Promote { force } => match self.promote(force) {
                Ok(()) => self.submit(Call::new(call.caller, Request::Stats, call.timeout), reply),
                Err(error) => reply(Err(error)),
            },
            Request::Stats => {
                let replication = self.stats();
                let complete = |mut result: Result<Response>| {
                    if let Ok(Response::Stats(stats)) = &mut result {
                        stats.replication = replication;
                    }
                    reply(result)
                };
                self.engine().submit(call, Box::new(complete))
            }
            Request::Checkpoint => {
                let mut engine = self.engine();
                if self.launcher.folder().is_some() && !engine.config.has_checkpoints {
                    // An empty engine stands in while a copy loads.
                    drop(self.history.try_lock_for(call.timeout));
                    engine = self.engine();
                }
                engine.submit(call, reply)
            }
            _ if self.beacon.leads() => self.engine().submit(call, reply),
            Request::Pull(_)
            | Request::Scan(_)
            | Request::OpenView { .. }
            | Request::CloseView(_) => self.read_from_replica(call, reply),
            _ => {
                drop(call);
                reply(Err(self.not_primary()))
            }
        }
    }

    pub(super) fn not_primary(&self) -> Error {
        Error::NotPrimary { primary: self.state.lock().primary.clone() }
    }

    pub(crate) fn advertise(&self, address: String) {
        self.state.lock().follower.me.address = Some(address);
        self.has_changed.notify_all();
    }

    pub(crate) fn wait_until_current(&self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            self.engine().pipeline.health.stopped().cloned().map_or(Ok(()), Err)?;
            let Some(stats) = self.stats() else { return Ok(()) };
            let is_current = match stats.role {
                ServerRole::Primary => true,
                ServerRole::Standby => stats.is_in_step,
                _ => stats.is_serving && stats.problem.is_none() && stats.lag.is_zero(),
            };
            match &self.state.lock().activity {
                _ if is_current => return Ok(()),
                Activity::Failing(
                    refusal @ (Error::Invalid { .. } | Error::Denied { .. } | Error::ReadOnly),
                ) => {
                    return Err(refusal.clone());
                }
                _ if start.elapsed() >= timeout => {
                    let cause = stats.problem.unwrap_or("is catching up".into());
                    return Err(Error::Behind { waited: timeout, cause });
                }
                _ => {}
            }
            std::thread::sleep(TICK / 4);
        }
    }

    /// Sleeps for `time`, or until the role changes. Returns whether the node is still open.
    pub(super) fn pause(&self, time: Duration) -> bool {
        let mut state = self.state.lock();
        if !state.is_closed {
            self.has_changed.wait_for(&mut state, time);
        }
        !state.is_closed
    }

    /// Why a replica is not current, to follow the words "the replica".
    pub(super) fn problem(&self, state: &State) -> Option<String> {
        let silence = state.follower.silent_for(self.now());
        Some(match (&state.activity, &state.primary) {
            (Activity::Failing(error), Some(primary)) => {
                format!("cannot follow {primary}: {error}")
            }
            (Activity::Failing(error), None) => format!("cannot find out who leads: {error}"),
            _ if state.role == ServerRole::Primary => return None,
            (Activity::Copying, _) => "is loading a copy".into(),
            (Activity::Following, _) if state.role == ServerRole::Fenced => {
                "acknowledges nothing".into()
            }
            (Activity::Following, None) => "has no primary".into(),
            (Activity::Following, Some(primary)) if silence == Duration::MAX => {
                format!("has not heard from {primary} yet")
            }
            (Activity::Following, Some(primary)) if silence >= SILENCE => {
                format!("has not heard from {primary} for {} s", silence.as_secs())
            }
            (Activity::Following, Some(_)) => return None,
        })
    }

    fn stats(&self) -> Option<ReplicationStats> {
        let (engine, mut stats) = (self.engine(), ReplicationStats::default());
        let shipping = &engine.pipeline.health.shipping;
        if !shipping.is_idle() {
            stats.replicas = engine.with_feed(|feed, now| feed.replicas(now));
        }
        let state = self.state.lock();
        (stats.role, stats.term, stats.is_serving) =
            (state.role, shipping.term(), state.is_serving);
        (stats.primary, stats.problem) = (state.primary.clone(), self.problem(&state));
        if matches!(state.role, ServerRole::Standby | ServerRole::Reader) {
            let follower = &state.follower;
            stats.is_in_step = self.arbiter().map_or(follower.is_in_step(), |_| state.is_listed);
            (stats.lag_records, stats.lag) = (follower.lag_records(), follower.lag(self.now()));
        }
        (self.peers.is_some() || stats.term > 0 || !stats.replicas.is_empty() || !state.is_serving)
            .then_some(stats)
    }
}

pub(super) fn lacks_key() -> Error {
    Error::invalid(
        "a read replica lacks the key of its group, so it cannot lead; only a standby can",
    )
}

impl fmt::Debug for Peers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peers").finish_non_exhaustive()
    }
}
