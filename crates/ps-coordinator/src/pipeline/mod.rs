//! Starts a server's threads, connects them with bounded queues, and joins them at the end.
//!
//! ```text
//! callers ──> sequencer ──> merger, in rounds ──┬──> shards
//!    └──> checkpointer ──┘                      └──> log, with a journal or replicas
//! ```

mod checkpointing;
mod health;
mod logging;
mod merging;
mod outlet;
mod positions;
mod sequencing;
mod shard;
mod shipping;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use parking_lot::Mutex;
use ps_core::advanced::{Backend, Config, Feed, Sequencer, ValidatedCall};
use ps_core::limits::MAX_BACKLOG;
use ps_core::{Consistency, Error, Result};

use self::checkpointing::{CheckpointRequest, Checkpointing};
pub(crate) use self::health::Health;
use self::outlet::Outlet;
pub use self::positions::LogPositions;
use self::positions::Positions;
pub(crate) use self::sequencing::Sequencing;
use self::sequencing::{Machine, Message};
use self::shipping::Shipping;
use crate::flow::{Clock, ReplyHandle};
use crate::storage::{Journal, Opened};

/// Control requests, such as heartbeats and `Stats`, have credit of their own, so that they get through when tensors
/// have taken all other credit. So do checkpoint requests.
pub(crate) const CONTROL_REQUESTS: usize = 256;
pub(crate) const CHECKPOINT_REQUESTS: usize = 64;
/// The most records of a primary that a replica has in its queues.
pub(crate) const FOLLOWED_RECORDS: usize = 256;
/// The inbox slots reserved for `Wake`, `Stop`, `Exit` and the checkpointer's messages.
const OWN_MESSAGES: usize = 8;

#[derive(Debug)]
pub(crate) struct Pipeline {
    pub(crate) health: Arc<Health>,
    pub(crate) sequencing: Arc<Sequencing>,
    checkpointer: Option<Sender<CheckpointRequest>>,
    owns_folder: Arc<Mutex<bool>>,
    threads: Vec<JoinHandle<()>>,
}

impl Pipeline {
    pub(crate) fn start(
        sequencer: Sequencer<ReplyHandle>,
        backends: Vec<Box<dyn Backend>>,
        storage: Option<Opened>,
        feed: Feed<ReplyHandle>,
        config: &Config,
    ) -> Result<Self> {
        let limits = &config.limits;
        let most_messages = limits.queue_requests + CONTROL_REQUESTS + OWN_MESSAGES;
        // The queues are sized so that no send blocks. Every held request may be committed at once, on top of the
        // requests that have credit. A push whose pull was held yields two `ShardWork`s, and so may a request that
        // changes the membership. A follower in a group also has the entries that it has not reported yet.
        let most_queued = 2 * (most_messages + limits.held_pulls + 2 * limits.workers)
            + 3 * MAX_BACKLOG
            + FOLLOWED_RECORDS;
        let (inbox, messages) = bounded(most_messages);
        let journal = storage.as_ref().and_then(|storage| storage.journal.as_ref());
        let recovered = journal.map_or(sequencer.log_len(), Journal::synced);
        let clock = Arc::new(Clock::new(config.settings.lease));
        let shipping = Shipping::new(feed, clock.clone(), sequencer.log_end().lineage.term);
        let health = Arc::new(Health::new(inbox.clone(), Positions::at(recovered), shipping));
        let mut this = Self {
            health,
            sequencing: Arc::new(Sequencing::new(inbox, clock)),
            checkpointer: None,
            owns_folder: Arc::new(true.into()),
            threads: Vec::new(),
        };

        let mut shards = Vec::new();
        for (number, backend) in backends.into_iter().enumerate() {
            let (sender, queue) = bounded(most_queued);
            this.spawn(&format!("shard-{number}"), move |health| {
                shard::run(number, backend, &queue, health)
            })?;
            shards.push(sender);
        }
        let (folder, journal) = storage
            .map(|storage| {
                ((storage.folder, storage.saved_records, storage.chain), storage.journal)
            })
            .unzip();
        let (has_grown, journal_has_grown) = bounded(1);
        let (log, queue) = bounded(most_queued);
        this.spawn("log", move |health| {
            logging::run(journal.flatten(), &queue, &has_grown, health)
        })?;
        let mut outlet = Outlet::Shards { shards, log };
        if matches!(config.consistency, Consistency::Rounds(_)) {
            let (sender, queue) = bounded(most_queued);
            this.spawn("merger", move |health| merging::run(&queue, &outlet, health))?;
            outlet = Outlet::Stage(sender);
        }
        let sequencing = this.sequencing.clone();
        let (pause, pauses) = bounded(1);
        sequencing.install(Machine { sequencer, outlet, pause, alarm: Duration::ZERO });
        let started = this.spawn("sequencer", move |health| sequencing.run(&messages, health));
        started.inspect_err(|_| this.sequencing.discard())?;
        if let Some((folder, saved_records, chain)) = folder {
            let (sender, requests) = bounded(CHECKPOINT_REQUESTS);
            let checkpointing = Checkpointing {
                folder,
                owns_folder: this.owns_folder.clone(),
                inbox: this.sequencing.inbox.clone(),
                requests,
                journal_has_grown,
                pauses,
                common: None,
                has_deferred: false,
                saved_records,
                latest: None,
                chain,
            };
            this.spawn("checkpointer", |health| checkpointing.run(health))?;
            this.checkpointer = Some(sender);
        }
        Ok(this)
    }

    pub(crate) fn send(&self, request: ValidatedCall, reply: ReplyHandle) {
        match self.checkpointer.as_ref().filter(|_| request.is_checkpoint()) {
            Some(checkpointer) => checkpointer
                .try_send(CheckpointRequest { reply, is_of_group: request.is_for_follower() })
                .expect("credit bounds the requests in a queue"),
            None => self.sequencing.send(request, reply, &self.health),
        }
    }

    pub(crate) fn stop(&self) {
        let error = Error::Stopped { cause: "it was shut down".into() };
        self.health.stop(error.clone());
        self.health.shipping.with_feed(|feed, _| feed.stop(error));
    }

    /// Writes no further checkpoint, and waits for one that is being written.
    pub(crate) fn give_up_folder(&self) {
        *self.owns_folder.lock() = false;
    }

    fn spawn(&mut self, name: &str, run: impl FnOnce(&Health) + Send + 'static) -> Result<()> {
        let (health, thread) = (self.health.clone(), format!("ps-{name}"));
        // A panic anywhere in a thread must stop the server, or callers would wait on a dead thread.
        let watched = move || {
            health.watch(thread, || {
                run(&health);
                Ok(())
            });
        };
        self.threads.push(ps_thread::spawn(name, watched)?);
        Ok(())
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.stop();
        // If there is a checkpointer, it sends `Exit` after its last checkpoint.
        if self.checkpointer.take().is_none() {
            let _ = self.sequencing.inbox.try_send(Message::Exit);
        }
        // A reply callback may own the last reference to the server, and so drop it on one of these threads, which
        // cannot join itself.
        if self.threads.iter().all(|thread| thread.thread().id() != thread::current().id()) {
            self.threads.drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}
