//! The checkpointer's thread, which writes one checkpoint at a time: on request, on a timer, when the journal has grown
//! by its limit, and when the server is dropped.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, after, bounded, never, select};
use ps_core::{Checkpointed, Error, Response, Result};

use super::health::Health;
use super::sequencing::Message;
use crate::flow::{ReplyHandle, warn};
use crate::storage::Folder;

pub(crate) struct Checkpointing {
    pub(crate) folder: Arc<Folder>,
    pub(crate) inbox: Sender<Message>,
    pub(crate) requests: Receiver<ReplyHandle>,
    pub(crate) journal_has_grown: Receiver<()>,
    /// While the log has only this many records, this run writes its first checkpoint only on request.
    pub(crate) saved_records: u64,
    /// This run's latest checkpoint, and how many log records it covers.
    pub(crate) latest: Option<(Checkpointed, u64)>,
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
        }
        let _ = self.inbox.try_send(Message::Exit);
    }

    /// Writes a checkpoint, or returns the latest one if nothing has changed since. Returns `None` if none is needed.
    fn take(&mut self, is_requested: bool) -> Result<Option<Checkpointed>> {
        let (sender, plan) = bounded(1);
        self.send(Message::CheckpointPlan(sender));
        let plan = plan.recv().map_err(|_| Error::unknown("the sequencer has failed"))?;
        match self.latest {
            Some((latest, log_len))
                if log_len == plan.log_len && self.folder.has(latest.number)? =>
            {
                return Ok(Some(latest));
            }
            None if plan.log_len == self.saved_records && !is_requested => return Ok(None),
            _ => {}
        }
        let written =
            plan.write(&self.folder, |request| self.send(Message::SnapshotRequest(request)))?;
        if let Err(error) = self.folder.prune() {
            warn(format_args!("older checkpoints could not be removed: {error}"));
        }
        Ok(Some(self.latest.insert(written).0))
    }

    fn send(&self, message: Message) {
        self.inbox.try_send(message).expect("the inbox keeps a place for the checkpointer");
    }
}
