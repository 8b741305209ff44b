//! Configures and runs a server, which validates and queues each request on the caller's thread.

mod builder;
mod device;
mod settings;

use std::num::NonZero;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::bounded;
use ps_core::advanced::{
    Backend, Config, Footprint, Reservation, Sequencer, ValidatedCall, Validator, Vitals,
};
use ps_core::limits::{MAX_TIMEOUT, at_most};
use ps_core::{
    Call, Caller, Checkpointed, Connection, Error, ParameterServerStats, Reply, Request, Response,
    Result, TableSpec, WorkerId,
};
use ps_thread::ScopedThreads;

pub use self::builder::ServerBuilder;
pub use self::device::Device;
use crate::flow::{Credit, Permit, ReplyHandle};
use crate::pipeline::{CHECKPOINT_REQUESTS, CONTROL_REQUESTS, LogPositions, Pipeline, Run};
use crate::storage::{Opened, Recovery};

/// How often a request that waits for memory retries its reservation.
const MEMORY_POLL: Duration = Duration::from_millis(2);

/// A parameter server in this process: one sequencer thread, and one thread for each shard.
///
/// Share the server between threads in an [`Arc`]. Dropping the server finishes the work that was committed, fails the
/// requests that were held, writes a last checkpoint if there is storage, and joins the threads.
#[derive(Debug)]
pub struct ParameterServer {
    validator: Validator,
    /// The threads that validate a large tensor: as many as there are shards to apply it.
    checkers: ScopedThreads,
    data_credit: Arc<Credit>,
    control_credit: Arc<Credit>,
    checkpoint_credit: Arc<Credit>,
    pipeline: Pipeline,
    run: Arc<Run>,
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

    /// Fails every held request and every later one. Work that was committed is finished.
    pub fn shutdown(&self) {
        self.pipeline.stop();
    }

    /// The error that made the server fail, if any: a failed journal write, a GPU fault or a bug. A failed server
    /// refuses every request, so a process that only serves should exit and be restarted.
    pub fn failure(&self) -> Option<&Error> {
        self.pipeline.health.failed()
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
        self.pipeline.health.positions.get()
    }

    fn spawn(
        sequencer: Sequencer<ReplyHandle>,
        backends: Vec<Box<dyn Backend>>,
        storage: Option<Opened>,
        config: &Config,
    ) -> Result<Self> {
        let (limits, validator) = (&config.limits, sequencer.validator());
        let (memory, recovered) = (sequencer.memory().clone(), sequencer.changes().into());
        let recovery = storage.as_ref().map(|storage| storage.recovery.clone());
        let pipeline = Pipeline::start(sequencer, backends, storage, config)?;
        let health = pipeline.health.clone();
        Ok(Self {
            validator,
            checkers: ScopedThreads(NonZero::new(config.shards).unwrap_or(NonZero::<usize>::MIN)),
            data_credit: Credit::new(limits.queue_requests, limits.queue_bytes),
            control_credit: Credit::new(CONTROL_REQUESTS, 0),
            checkpoint_credit: Credit::new(CHECKPOINT_REQUESTS, 0),
            pipeline,
            run: Arc::new(Run { epoch: config.epoch, recovered, memory, health }),
            recovery,
            parameters: None,
        })
    }

    /// Makes a guest's request, and waits for the answer.
    pub(crate) fn call(&self, worker: WorkerId, request: Request) -> Result<Response> {
        self.wait(Call::new(Caller::guest(worker), request, Duration::from_mins(1)))
    }

    /// Submits `call` and blocks for its answer. The wait ends after twice the call's timeout, even if the server
    /// hangs.
    fn wait(&self, call: Call) -> Result<Response> {
        let ((sender, answer), clock) = (bounded(1), &self.pipeline.sequencing.clock);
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

    /// Reserves memory, validates and takes credit, all on the caller's thread, so that a refused call changes nothing.
    fn validate_and_reserve(&self, call: Call) -> Result<(ValidatedCall, Permit, Reservation)> {
        if let Some(error) =
            self.pipeline.health.stopped().filter(|_| !matches!(call.request, Request::Checkpoint))
        {
            return Err(error.clone());
        }
        let (clock, timeout, is_control) =
            (&self.pipeline.sequencing.clock, call.timeout, call.request.is_control());
        at_most("seconds in a timeout", timeout.as_secs(), MAX_TIMEOUT.as_secs())?;
        let now = clock.now();
        let memory = self.reserve(self.validator.footprint(&call.request), now + timeout)?;
        let valid = self.validator.validate_on(&self.checkers, call, now)?;
        let credit = if valid.is_checkpoint() && self.recovery.is_some() {
            &self.checkpoint_credit
        } else if is_control {
            &self.control_credit
        } else {
            &self.data_credit
        };
        let permit = credit.take(valid.bytes(), clock, now + timeout);
        Ok((valid, permit.ok_or(Error::Busy { waited: timeout })?, memory))
    }

    /// Reserves a request's memory, waiting for other requests to release theirs. Fails at once if the request could
    /// never fit.
    fn reserve(
        &self,
        Footprint { sent, work }: Footprint,
        deadline: Duration,
    ) -> Result<Reservation> {
        let (clock, mut waiting) = (&self.pipeline.sequencing.clock, None);
        loop {
            match self.run.memory.reserve_request(work) {
                Err(_) if clock.now() < deadline && self.pipeline.health.stopped().is_none() => {}
                outcome => return outcome,
            }
            self.run.memory.check_request(work.saturating_add(sent))?;
            waiting.get_or_insert_with(|| self.run.memory.start_waiting());
            thread::sleep(MEMORY_POLL);
        }
    }
}

impl Connection for ParameterServer {
    fn submit(&self, call: Call, reply: Reply) {
        match self.validate_and_reserve(call) {
            Ok((valid, permit, memory)) => {
                self.pipeline.send(valid, ReplyHandle::new(reply, permit, memory))
            }
            Err(error) => reply(Err(error)),
        }
    }

    fn lends_tables(&self) -> bool {
        true
    }

    fn release_memory(&self) {
        self.pipeline.sequencing.release_memory();
    }

    fn vitals(&self) -> Option<Arc<dyn Vitals>> {
        Some(self.run.clone())
    }
}
