//! The checkpointer's thread, which writes one checkpoint at a time: on request, on a timer, when the journal has grown
//! by its limit, when a chain of incremental checkpoints has grown long, and when the server is dropped. A follower in a
//! group also writes one wherever the first server has, so that the group has checkpoints of one moment.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, after, bounded, never, select};
use parking_lot::Mutex;
use ps_core::{Checkpointed, Error, Response, Result};

use super::health::Health;
use super::sequencing::Message;
use crate::flow::{ReplyHandle, warn};
use crate::storage::{Chain, CheckpointPlan, Folder};

#[derive(Debug)]
pub(crate) struct CheckpointRequest {
    pub(crate) reply: ReplyHandle,
    /// Whether it asks a follower for the checkpoint that matches the first server's latest.
    pub(crate) is_of_group: bool,
}

pub(crate) struct Checkpointing {
    pub(crate) folder: Arc<Folder>,
    /// Locked while the folder is written to. It is cleared when a replica's new copy takes the folder over.
    pub(crate) owns_folder: Arc<Mutex<bool>>,
    pub(crate) inbox: Sender<Message>,
    pub(crate) requests: Receiver<CheckpointRequest>,
    pub(crate) journal_has_grown: Receiver<()>,
    /// The positions at which a follower pauses until the snapshot for a checkpoint has been requested.
    pub(crate) pauses: Receiver<u64>,
    /// The outcome of the latest checkpoint for such a pause.
    pub(crate) common: Option<Result<Checkpointed>>,
    /// Whether a follower has skipped the last checkpoint that came due.
    pub(crate) has_deferred: bool,
    /// While the log has only this many records, this run writes its first checkpoint only on request.
    pub(crate) saved_records: u64,
    /// This run's latest checkpoint, and how many log records it covers.
    pub(crate) latest: Option<(Checkpointed, u64)>,
    /// The checkpoints that the next may build on.
    pub(crate) chain: Chain,
}

impl Checkpointing {
    /// Runs until the server is dropped, then writes the last checkpoint and tells the sequencer's thread to exit.
    pub(crate) fn run(mut self, health: &Health) {
        let mut goes_on = true;
        while goes_on {
            let (mut waiting, mut pause, mut is_due) = (Vec::new(), None, false);
            select! {
                recv(self.requests) -> request => {
                    goes_on = request.is_ok();
                    waiting.extend(request);
                }
                recv(self.pauses) -> position => {
                    pause = position.inspect_err(|_| self.pauses = never()).ok();
                }
                recv(self.journal_has_grown) -> news => {
                    is_due = news.inspect_err(|_| self.journal_has_grown = never()).is_ok();
                }
                recv(self.folder.storage.settings.interval.map_or_else(never, after)) -> _ => is_due = true,
            }
            waiting.extend(self.requests.try_iter());
            let owns_folder = self.owns_folder.clone();
            let owns_folder = owns_folder.lock();
            if !*owns_folder {
                let cause = "is loading a new copy".into();
                answer(waiting, &Err(Error::Behind { waited: Duration::ZERO, cause }));
                continue;
            }
            if let Some(position) = pause.or_else(|| self.pauses.try_recv().ok()) {
                self.common = self.attempt(health, true, |this| this.take(true, Some(position)));
                send(&self.inbox, Message::EndPause(position));
                is_due = false;
            }
            if let Some(common) =
                self.common.take_if(|_| waiting.iter().any(|request| request.is_of_group))
            {
                answer(waiting.extract_if(.., |request| request.is_of_group), &common);
                // After a failure, the next request tries again.
                self.common = common.is_ok().then_some(common);
            }
            if !waiting.is_empty() || !goes_on || (is_due && !self.defers()) {
                let outcome = self.attempt(health, waiting.is_empty(), |this| {
                    this.take(!waiting.is_empty(), None)
                });
                outcome.inspect(|outcome| answer(waiting, outcome));
            }
            if goes_on && health.stopped().is_none() && self.chain.needs_compaction() {
                health.guard("the checkpointer", || {
                    self.compact();
                    Ok(())
                });
            }
        }
        let _ = self.inbox.try_send(Message::Exit);
    }

    /// The outcome of `take`, or the server's failure. A failure is logged if nobody may be told of it.
    fn attempt(
        &mut self,
        health: &Health,
        warns: bool,
        take: impl FnOnce(&mut Self) -> Result<Option<Checkpointed>>,
    ) -> Option<Result<Checkpointed>> {
        let mut outcome = None;
        health.guard("the checkpointer", || {
            outcome = take(self).transpose();
            Ok(())
        });
        if let (Some(Err(error)), true) = (&outcome, warns && health.failed().is_none()) {
            warn(format_args!("a checkpoint failed: {error}"));
        }
        health.failed().cloned().map(Err).or(outcome)
    }

    /// Whether to let a checkpoint that has come due pass. A follower does so every other time: the first server's is due at
    /// about the same time, and training would pause until this one had been written.
    fn defers(&mut self) -> bool {
        self.has_deferred = !self.has_deferred && self.plan().is_ok_and(|plan| plan.follows);
        self.has_deferred
    }

    /// Writes a checkpoint, or returns the latest one if nothing has changed since. Returns `None` if none is needed.
    fn take(&mut self, is_requested: bool, pause: Option<u64>) -> Result<Option<Checkpointed>> {
        self.has_deferred = false;
        let plan = self.plan()?;
        match self.latest {
            Some((latest, log_len))
                if log_len == plan.log_len && self.folder.has(latest.number)? =>
            {
                return Ok(Some(latest));
            }
            None if plan.log_len == self.saved_records && !is_requested => return Ok(None),
            _ => {}
        }
        self.write(plan, pause).map(Some)
    }

    /// Writes a full checkpoint, for which nobody waits, so that the chain before it can be removed.
    fn compact(&mut self) {
        self.chain = Chain::default();
        if let Err(error) = self.plan().and_then(|plan| self.write(plan, None)) {
            warn(format_args!("a checkpoint failed: {error}"));
        }
    }

    fn plan(&self) -> Result<CheckpointPlan> {
        let (sender, plan) = bounded(1);
        send(&self.inbox, Message::CheckpointPlan(sender));
        plan.recv().map_err(|_| Error::unknown("the sequencer has failed"))
    }

    fn write(&mut self, plan: CheckpointPlan, pause: Option<u64>) -> Result<Checkpointed> {
        let take = |request| {
            send(&self.inbox, Message::SnapshotRequest(request));
            pause.inspect(|&position| send(&self.inbox, Message::EndPause(position)));
        };
        let written = plan.write(&self.folder, &mut self.chain, take)?;
        if let Err(error) = self.folder.prune() {
            warn(format_args!("older checkpoints could not be removed: {error}"));
        }
        Ok(self.latest.insert(written).0)
    }
}

fn answer(requests: impl IntoIterator<Item = CheckpointRequest>, outcome: &Result<Checkpointed>) {
    for request in requests {
        request.reply.answer(outcome.clone().map(Response::Checkpointed));
    }
}

fn send(inbox: &Sender<Message>, message: Message) {
    inbox.try_send(message).expect("the inbox keeps a place for the checkpointer");
}
