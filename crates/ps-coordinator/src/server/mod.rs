//! Configures and runs a server: the type that users hold.

mod builder;
mod settings;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::bounded;
use ps_core::advanced::Vitals;
use ps_core::limits::MAX_TIMEOUT;
use ps_core::{
    Call, Caller, Checkpointed, Connection, Error, ParameterServerStats, Reply, Request, Response,
    Result, TableSpec, WorkerId,
};
use sysinfo::System;

pub use self::builder::ServerBuilder;
use crate::pipeline::LogPositions;
use crate::replication::Node;
use crate::storage::Recovery;

/// A parameter server in this process: one sequencer thread, and one thread for each shard.
///
/// Share the server between threads in an [`Arc`]. Dropping the server finishes the work that was committed, fails the
/// requests that were held, writes a last checkpoint if there is storage, and joins the threads.
#[derive(Debug)]
pub struct ParameterServer {
    node: Arc<Node>,
    /// The threads of a replica.
    threads: Vec<JoinHandle<()>>,
    failure: OnceLock<Error>,
    recovery: Option<Recovery>,
    /// How many tables the simple API created, or `None` if the server was started without it.
    pub(crate) parameters: Option<usize>,
}

impl ParameterServer {
    /// A builder with the default settings. [`start`](ServerBuilder::start) turns it into a server with no tables.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// Creates a table, or attaches to an existing one, without a client.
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

    /// Fails every held request and every later one. Work that was committed is finished. A standby first tells its
    /// primary to go on without it.
    pub fn shutdown(&self) {
        self.node.close();
        self.node.engine().pipeline.stop();
    }

    /// The error that made the server fail, if any: a failed journal write, a GPU fault or a bug. A failed server
    /// refuses every request, so a process that only serves should exit and be restarted.
    pub fn failure(&self) -> Option<&Error> {
        self.node
            .engine()
            .pipeline
            .health
            .failed()
            .map(|error| self.failure.get_or_init(|| error.clone()))
    }

    /// Writes a checkpoint of all committed changes, unless the latest checkpoint already has them, and waits until it
    /// is on disk. Training goes on meanwhile. After a [shutdown](Self::shutdown), the checkpoint holds the final
    /// state.
    pub fn checkpoint(&self) -> Result<Checkpointed> {
        let call = Call::new(Caller::guest("server"), Request::Checkpoint, MAX_TIMEOUT);
        match self.wait(call)? {
            Response::Checkpointed(checkpoint) => Ok(checkpoint),
            other => unreachable!("asked for a checkpoint, got {other:?}"),
        }
    }

    /// What the server recovered when it started, or `None` if it has no storage.
    pub fn recovery(&self) -> Option<&Recovery> {
        self.recovery.as_ref()
    }

    /// The decided, durable and applied positions of the server's log. Part of the advanced layer.
    pub fn log_positions(&self) -> LogPositions {
        self.node.engine().pipeline.health.positions.get()
    }

    /// Makes this standby the primary, and fences the old one. Fails with [`Error::NotInStep`] if the server may lack changes
    /// that were acknowledged, unless `force` accepts their loss.
    ///
    /// On a primary, `force` has the server go on without its silent standbys. Make sure that none of them has been promoted.
    pub fn promote(&self, force: bool) -> Result<ParameterServerStats> {
        self.node.promote(force).and_then(|()| self.stats())
    }

    /// Announces the `HOST:PORT` at which other servers and clients reach this one. A server under an
    /// [arbiter](ServerBuilder::failover) takes no role before this. The host's name replaces `0.0.0.0` or `[::]`.
    pub fn advertise(&self, address: &str) {
        let wildcard =
            address.parse().ok().filter(|parsed: &SocketAddr| parsed.ip().is_unspecified());
        let named =
            wildcard.and_then(|parsed| Some(format!("{}:{}", System::host_name()?, parsed.port())));
        self.node.advertise(named.unwrap_or(address.into()));
    }

    /// Waits until the server is the primary, a standby in step, or a read replica that has caught up. Fails with
    /// [`Error::Behind`] after `timeout`, and earlier if the server has been refused, or must not follow its primary.
    pub fn wait_until_current(&self, timeout: Duration) -> Result<()> {
        self.node.wait_until_current(timeout)
    }

    /// Makes a guest's request, and waits for the answer.
    pub(crate) fn call(&self, worker: WorkerId, request: Request) -> Result<Response> {
        self.wait(Call::new(Caller::guest(worker), request, Duration::from_mins(1)))
    }

    /// Submits `call` and blocks for its answer. The wait ends after twice the call's timeout, even if the server
    /// hangs.
    fn wait(&self, call: Call) -> Result<Response> {
        let ((sender, answer), clock) =
            (bounded(1), self.node.engine().pipeline.sequencing.clock.clone());
        let deadline = clock.now() + 2 * call.timeout;
        self.submit(call, Box::new(move |result| drop(sender.send(result))));
        loop {
            match answer.recv_timeout(clock.nap(deadline)) {
                Ok(result) => return result,
                Err(error) if error.is_timeout() && clock.now() < deadline => {}
                Err(_) => return Err(Error::unknown("the server did not answer in time")),
            }
        }
    }
}

impl Connection for ParameterServer {
    fn submit(&self, call: Call, reply: Reply) {
        self.node.submit(call, reply);
    }

    fn lends_tables(&self) -> bool {
        true
    }

    fn release_memory(&self) {
        self.node.engine().pipeline.sequencing.release_memory();
    }

    fn vitals(&self) -> Option<Arc<dyn Vitals>> {
        Some(self.node.beacon.clone())
    }
}

impl Drop for ParameterServer {
    fn drop(&mut self) {
        self.node.close();
        // A reply callback may own the last reference to the server, and so drop it on one of these threads.
        let others =
            self.threads.drain(..).filter(|own| own.thread().id() != thread::current().id());
        others.for_each(|thread| drop(thread.join()));
    }
}
