//! The checkpointer's thread, which writes one checkpoint at a time: on request, on a timer, when the journal has grown
//! by its limit, when a chain of incremental checkpoints has grown long, and when the server is dropped.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, after, bounded, never, select};
use ps_core::{Checkpointed, Error, Response, Result};

use super::health::Health;
use super::sequencing::Message;
use crate::flow::{ReplyHandle, warn};
use crate::storage::{Chain, CheckpointPlan, Folder};

pub(crate) struct Checkpointing {
    pub(crate) folder: Arc<Folder>,
    pub(crate) inbox: Sender<Message>,
    pub(crate) requests: Receiver<ReplyHandle>,
    pub(crate) journal_has_grown: Receiver<()>,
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
            let mut waiting = Vec::new();
            select! {
                recv(self.requests) -> request => {
                    goes_on = request.is_ok();
                    waiting.extend(request);
                }
                recv(self.journal_has_grown) -> news => if news.is_err() {
                    self.journal_has_grown = never();
                    continue;
                },
                recv(self.folder.storage.settings.interval.map_or_else(never, after)) -> _ => {}
            }
            waiting.extend(self.requests.try_iter());
            let mut outcome = None;
            health.guard("the checkpointer", || {
                outcome = self.take(!waiting.is_empty()).transpose();
                Ok(())
            });
            let Some(outcome) = health.failed().cloned().map(Err).or(outcome) else { continue };
            if let (Err(error), true) = (&outcome, waiting.is_empty() && health.failed().is_none())
            {
                warn(format_args!("a checkpoint failed: {error}"));
            }
            for reply in waiting {
                reply.answer(outcome.clone().map(Response::Checkpointed));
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

    /// Writes a checkpoint, or returns the latest one if nothing has changed since. Returns `None` if none is needed.
    fn take(&mut self, is_requested: bool) -> Result<Option<Checkpointed>> {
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
        self.write(plan).map(Some)
    }

    /// Writes a full checkpoint, for which nobody waits, so that the chain before it can be removed.
    fn compact(&mut self) {
        self.chain = Chain::default();
        if let Err(error) = self.plan().and_then(|plan| self.write(plan)) {
            warn(format_args!("a checkpoint failed: {error}"));
        }
    }

    fn plan(&self) -> Result<CheckpointPlan> {
        let (sender, plan) = bounded(1);
        send(&self.inbox, Message::CheckpointPlan(sender));
        plan.recv().map_err(|_| Error::unknown("the sequencer has failed"))
    }

    fn write(&mut self, plan: CheckpointPlan) -> Result<Checkpointed> {
        let take = |request| send(&self.inbox, Message::SnapshotRequest(request));
        let written = plan.write(&self.folder, &mut self.chain, take)?;
        if let Err(error) = self.folder.prune() {
            warn(format_args!("older checkpoints could not be removed: {error}"));
        }
        Ok(self.latest.insert(written).0)
    }
}

fn send(inbox: &Sender<Message>, message: Message) {
    inbox.try_send(message).expect("the inbox keeps a place for the checkpointer");
}
