//! Commits what the sequencer has decided: gives it a place in the log, and sends it to the shards.
//!
//! Deciding changes only the sequencer's own state. Everything that a restart must reproduce then passes through
//! [`Sequencer::commit`] as one log record, and `replay` is the reverse. With a journal or replicas, answers pass through here too,
//! so that no caller learns of a record before it is durable. This keeps the promise that what was acknowledged
//! survives a crash.

use super::state::PendingCall;
use super::{Action, Sequencer, Waiter};
use crate::base::{Epoch, MAX_RECOVERED_RUNS, Position, Result};
use crate::format::ControlEvent;
use crate::protocol::Response;
use crate::replication::Exposure;
use crate::shard::{LogMeta, ShardWork};
use crate::validate::ValidatedRead;

/// The end of the server's log.
#[derive(Debug, Default)]
pub(super) struct Log {
    /// How many records have been decided, over all runs of the server. It is the number of the next record.
    pub(super) decided: u64,
    /// For each run of the server that has changed a table, the position of its last change. A client compares these
    /// with what was acknowledged to it, to find out whether a restart has lost anything.
    pub(super) changes: Vec<Position>,
    /// The control events for the next log record. It is `Some` once the sequencer's own state has changed since the
    /// last record. Without a journal the list stays empty.
    events: Option<Vec<ControlEvent>>,
    /// While the record that starts a run is committed, the run that it ends.
    pub(super) ending_run: Option<Epoch>,
}

impl Log {
    /// Counts one more record.
    pub(super) fn append(&mut self, epoch: Epoch, changes_a_table: bool) {
        self.decided += 1;
        if changes_a_table {
            self.changes.pop_if(|last| last.epoch == epoch);
            self.changes.drain(..self.changes.len().saturating_sub(MAX_RECOVERED_RUNS - 1));
            self.changes.push(Position { epoch, log_len: self.decided });
        }
    }
}

impl<W: Waiter> Sequencer<W> {
    /// Appends `work` to the server's history. Nothing can refuse it after this, so a push applies whole.
    pub(super) fn commit(&mut self, mut work: ShardWork<W>) {
        let (epoch, changes_a_table) = (self.tables.epoch, work.changes_a_table());
        if let Some(events) = self.log.events.take().or(changes_a_table.then(Vec::new)) {
            let meta = LogMeta { epoch: self.log.ending_run.unwrap_or(epoch), events };
            work.log = self.config.is_logged.then_some(meta);
            self.log.append(epoch, changes_a_table);
        }
        self.emit(work);
    }

    /// Sends `work` to the shards, at the present end of the log.
    pub(super) fn emit(&mut self, mut work: ShardWork<W>) {
        if work.changes_a_table() {
            self.tables.views.close_those_without_room(&self.tables.memory);
        }
        let own_change = self.log.changes.last().filter(|last| last.epoch == self.config.epoch);
        work.exposure = Exposure {
            log_len: self.log.decided,
            has_own_record: work.log.is_some(),
            last_change: own_change.map_or(0, |change| change.log_len),
        };
        work.log_end = self.config.is_logged.then(|| self.log_end());
        self.actions.push_back(Action::Run(Box::new(work)));
    }

    /// Commits work that answers one call and reads nothing, or refuses the call.
    pub(super) fn commit_for(
        &mut self,
        call: PendingCall<W>,
        decision: Result<(ShardWork<W>, Response)>,
    ) {
        match decision {
            Ok((work, response)) => self.commit_answer(work, call, Ok(response), Vec::new()),
            Err(error) => self.reply(call, Err(error)),
        }
    }

    /// Commits `work`, which ends by answering `call` with `result` and the weights of `reads`.
    pub(super) fn commit_answer(
        &mut self,
        mut work: ShardWork<W>,
        mut call: PendingCall<W>,
        result: Result<Response>,
        reads: Vec<ValidatedRead>,
    ) {
        self.order(&mut work, [&mut call].into_iter());
        self.answer(&mut work, call, result, reads);
        self.commit(work);
    }

    /// Arranges for `work` to answer `call` with `result` and the weights of `reads`.
    pub(super) fn answer(
        &mut self,
        work: &mut ShardWork<W>,
        mut call: PendingCall<W>,
        result: Result<Response>,
        mut reads: Vec<ValidatedRead>,
    ) {
        self.count_wait(&call);
        self.totals.pulls += u64::from(!reads.is_empty());
        self.tables.stamp(&mut reads);
        let result = self.conclude(&mut call, result, !reads.is_empty());
        call.waiter.on_admit();
        work.answer(call.waiter, result, reads);
    }

    /// Answers without the shards. With a journal, the answer still waits for the records before it.
    pub(super) fn reply(&mut self, mut call: PendingCall<W>, result: Result<Response>) {
        if self.config.is_logged {
            return self.commit_answer(ShardWork::empty(), call, result, Vec::new());
        }
        self.count_wait(&call);
        let result = self.conclude(&mut call, result, false);
        self.actions.push_back(Action::Reply(call.waiter, result));
    }

    /// Adds a control event to the next log record. Without a journal, `event` is not called.
    pub(super) fn log_event(&mut self, event: impl FnOnce(&Self) -> ControlEvent) {
        let event = self.config.is_logged.then(|| event(self));
        self.log.events.get_or_insert_default().extend(event);
    }

    /// Commits any pending control events as a log record of their own.
    pub(super) fn commit_events(&mut self) {
        if self.log.events.is_some() && self.config.is_logged {
            self.commit(ShardWork::empty());
        }
        self.log.decided += u64::from(self.log.events.take().is_some());
    }
}
