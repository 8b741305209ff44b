//! The running server: its threads, and the way in for callers.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};
use ps_core::engine::{Backend, Config, Sequencer, Valid, Validator};
use ps_core::{
    Call, Caller, Connection, Consistency, Error, ParameterServerStats, Reply, Request, Response,
    Result, TableSpec, WorkerId,
};

use crate::credit::{Credit, Permit};
use crate::health::Health;
use crate::outlet::Outlet;
use crate::pending::Pending;
use crate::sequencing::{Message, Sequencing};
use crate::{ServerBuilder, merging, shard};

/// Requests such as heartbeats and `Stats` have this much credit of their own, so that they get
/// through when tensors have taken all the rest.
const CONTROL_REQUESTS: usize = 256;

/// A parameter server in this process: one sequencer thread, and one thread for each shard.
///
/// Share it between threads in an [`Arc`]. Dropping it finishes the work that was admitted, fails
/// the requests that were held, and joins the threads.
#[derive(Debug)]
pub struct ParameterServer {
    validator: Validator,
    data_credit: Arc<Credit>,
    control_credit: Arc<Credit>,
    inbox: Sender<Message>,
    health: Arc<Health>,
    start: Instant,
    threads: Vec<JoinHandle<()>>,
    /// How many tables the short way in has.
    pub(crate) parameters: Option<usize>,
}

impl ParameterServer {
    /// The settings of a server with no tables, to change and then [`start`](ServerBuilder::start).
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// Creates a table, or attaches to it, without a client.
    pub fn create(&self, table: TableSpec) -> Result<()> {
        self.call("server".into(), Request::CreateTable(table)).map(drop)
    }

    /// The server's statistics.
    pub fn stats(&self) -> Result<ParameterServerStats> {
        match self.call("server".into(), Request::Stats)? {
            Response::Stats(stats) => Ok(*stats),
            other => unreachable!("asked for statistics, got {other:?}"),
        }
    }

    /// Fails every held request and every later one. Work that was admitted is finished.
    pub fn shutdown(&self) {
        self.health.stop(Error::Stopped { cause: "it was shut down".into() });
    }

    pub(crate) fn spawn(
        sequencer: Sequencer<Pending>,
        backends: Vec<Box<dyn Backend>>,
        config: &Config,
    ) -> io::Result<Self> {
        let limits = &config.limits;
        // The two further places are for `Stop` and `Exit`.
        let (inbox, messages) = bounded(limits.queue_requests + CONTROL_REQUESTS + 2);
        let mut server = Self {
            validator: sequencer.validator(),
            data_credit: Credit::new(limits.queue_requests, limits.queue_bytes),
            control_credit: Credit::new(CONTROL_REQUESTS, 0),
            health: Arc::new(Health::new(inbox.clone())),
            inbox,
            start: Instant::now(),
            threads: Vec::new(),
            parameters: None,
        };

        // Every held request may be admitted at once, on top of those that have credit, and a push
        // whose pull was held makes two orders.
        let most_orders =
            CONTROL_REQUESTS + 2 * (limits.queue_requests + limits.held_pulls + limits.workers);
        let mut shards = Vec::new();
        for (number, backend) in backends.into_iter().enumerate() {
            let (sender, orders) = bounded(most_orders);
            server.start_thread(&format!("shard-{number}"), move |health| {
                shard::run(number, backend, &orders, health)
            })?;
            shards.push(sender);
        }
        let mut outlet = Outlet::Shards(shards);
        if matches!(config.consistency, Consistency::Rounds(_)) {
            let (sender, orders) = bounded(most_orders);
            server.start_thread("merger", move |health| merging::run(&orders, &outlet, health))?;
            outlet = Outlet::Stage(sender);
        }
        let (health, start) = (server.health.clone(), server.start);
        let sequencing = Sequencing { sequencer, inbox: messages, outlet, health, start };
        server.start_thread("sequencer", |_| sequencing.run())?;
        Ok(server)
    }

    fn start_thread(
        &mut self,
        name: &str,
        run: impl FnOnce(&Health) + Send + 'static,
    ) -> io::Result<()> {
        let health = self.health.clone();
        self.threads
            .push(thread::Builder::new().name(format!("ps-{name}")).spawn(move || run(&health))?);
        Ok(())
    }

    /// Makes a guest's request, and waits for the answer.
    pub(crate) fn call(&self, worker: WorkerId, request: Request) -> Result<Response> {
        const TIMEOUT: Duration = Duration::from_mins(1);
        let (sender, answer) = bounded(1);
        let call = Call { caller: Caller::guest(worker), request, timeout: TIMEOUT };
        self.submit(call, Box::new(move |result| drop(sender.send(result))));
        answer
            .recv_timeout(2 * TIMEOUT)
            .unwrap_or_else(|_| Err(Error::unknown("the server did not answer in time")))
    }

    fn admit(&self, call: Call) -> Result<(Valid, Permit)> {
        if let Some(error) = self.health.stopped() {
            return Err(error.clone());
        }
        let (now, timeout) = (Instant::now(), call.timeout);
        let valid = self.validator.validate(call, now - self.start)?;
        let credit = if valid.is_control() { &self.control_credit } else { &self.data_credit };
        let permit =
            credit.take(valid.bytes(), now + timeout).ok_or(Error::Busy { waited: timeout })?;
        Ok((valid, permit))
    }
}

impl Connection for ParameterServer {
    fn submit(&self, call: Call, reply: Reply) {
        match self.admit(call) {
            Ok((valid, permit)) => {
                let message = Message::Request(Box::new(valid), Pending::new(reply, permit));
                self.inbox.try_send(message).expect("credit bounds the messages in the inbox");
            }
            Err(error) => reply(Err(error)),
        }
    }
}

impl Drop for ParameterServer {
    fn drop(&mut self) {
        self.shutdown();
        let _ = self.inbox.try_send(Message::Exit);
        // A reply may own the last reference, and so drop the server on one of its own threads.
        if self.threads.iter().all(|thread| thread.thread().id() != thread::current().id()) {
            self.threads.drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}
