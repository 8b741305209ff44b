//! One run of a server: its threads, and the validation and queueing of each request on the caller's thread.
//!
//! A primary has one engine for its whole life. A replica starts another for each copy that it loads.

mod device;
mod launcher;

use std::num::NonZero;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::bounded;
use ps_core::advanced::{
    Backend, Config, Feed, Footprint, Memory, Reservation, Sequencer, ValidatedCall, Validator,
};
use ps_core::limits::{MAX_TIMEOUT, at_most};
use ps_core::{Call, Error, Reply, Request, Result};
use ps_thread::ScopedThreads;

pub use self::device::Device;
pub(crate) use self::launcher::Launcher;
use crate::flow::{Credit, Permit, ReplyHandle};
use crate::pipeline::{CHECKPOINT_REQUESTS, CONTROL_REQUESTS, FOLLOWED_RECORDS, Pipeline};
use crate::storage::Opened;

/// How often a request that waits for memory retries its reservation.
const MEMORY_POLL: Duration = Duration::from_millis(2);
/// How long a replica's own disk and shards may hold up its primary's records.
const FOLLOW_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) config: Config,
    pub(crate) memory: Arc<Memory>,
    validator: Validator,
    /// The threads that validate a large tensor: as many as there are shards to apply it.
    checkers: ScopedThreads,
    data_credit: Arc<Credit>,
    control_credit: Arc<Credit>,
    checkpoint_credit: Arc<Credit>,
    /// A replica's readers cannot take the credit of its primary's records.
    follow_credit: Arc<Credit>,
    pub(crate) pipeline: Pipeline,
}

impl Engine {
    fn start(
        sequencer: Sequencer<ReplyHandle>,
        backends: Vec<Box<dyn Backend>>,
        storage: Option<Opened>,
        feed: Feed<ReplyHandle>,
        config: &Config,
    ) -> Result<Self> {
        let limits = &config.limits;
        Ok(Self {
            memory: sequencer.memory().clone(),
            validator: sequencer.validator(),
            checkers: ScopedThreads(NonZero::new(config.shards).unwrap_or(NonZero::<usize>::MIN)),
            data_credit: Credit::new(limits.queue_requests, limits.queue_bytes),
            control_credit: Credit::new(CONTROL_REQUESTS, 0),
            checkpoint_credit: Credit::new(CHECKPOINT_REQUESTS, 0),
            follow_credit: Credit::new(FOLLOWED_RECORDS, limits.queue_bytes),
            pipeline: Pipeline::start(sequencer, backends, storage, feed, config)?,
            config: *config,
        })
    }

    pub(crate) fn submit(&self, call: Call, reply: Reply) {
        let is_for_statistics = matches!(call.request, Request::Stats);
        match self.validate_and_reserve(call) {
            Ok((valid, permit, memory)) => {
                let mut reply = ReplyHandle::new(reply, Some(permit), memory, valid.deadline());
                reply.is_for_statistics = is_for_statistics;
                self.pipeline.send(valid, reply)
            }
            Err(error) => reply(Err(error)),
        }
    }

    /// Runs `work` on the sequencer, with the time. A reply callback must not call this.
    pub(crate) fn with_sequencer<T>(
        &self,
        work: impl FnOnce(&mut Sequencer<ReplyHandle>, Duration) -> T,
    ) -> Result<T> {
        self.pipeline.sequencing.with(&self.pipeline.health, work)
    }

    /// Runs `work` on the feed of the log, with the time.
    pub(crate) fn with_feed<T>(
        &self,
        work: impl FnOnce(&mut Feed<ReplyHandle>, Duration) -> T,
    ) -> T {
        self.pipeline.health.shipping.with_feed(work)
    }

    /// Waits for room for a primary's record of `bytes`, and returns the handle that gives that room back.
    pub(crate) fn room_to_follow(&self, bytes: u64, reply: Reply) -> Result<ReplyHandle> {
        let clock = &self.pipeline.sequencing.clock;
        let permit = self.follow_credit.take(bytes, clock, clock.now() + FOLLOW_TIMEOUT);
        Ok(ReplyHandle::own(reply, Some(permit.ok_or(Error::Busy { waited: FOLLOW_TIMEOUT })?)))
    }

    /// Waits until all that has been committed is durable. Requires that the server waits for no standby.
    pub(crate) fn flush(&self) -> Result<()> {
        let (sender, done) = bounded(1);
        let reply = self.room_to_follow(0, Box::new(move |_| _ = sender.send(())))?;
        self.with_sequencer(|sequencer, _| sequencer.flush(reply))?;
        done.recv_timeout(FOLLOW_TIMEOUT).map_err(|_| Error::Busy { waited: FOLLOW_TIMEOUT })?;
        self.pipeline.health.failed().cloned().map_or(Ok(()), Err)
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
        let credit = if valid.is_checkpoint() && self.config.has_checkpoints {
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
        Footprint { sent, work, shared }: Footprint,
        deadline: Duration,
    ) -> Result<Reservation> {
        let (clock, mut waiting) = (&self.pipeline.sequencing.clock, None);
        loop {
            match self.memory.reserve_sharing(work, shared) {
                Err(_) if clock.now() < deadline && self.pipeline.health.stopped().is_none() => {}
                outcome => return outcome,
            }
            self.memory.check_request(work.saturating_add(sent + shared))?;
            waiting.get_or_insert_with(|| self.memory.start_waiting());
            thread::sleep(MEMORY_POLL);
        }
    }
}
