//! Deduplicates each push, checks it against the consistency mode, and then refuses or accepts it.
//!
//! Every check comes before any table changes, and a resend gets the original outcome. This keeps the promise that a
//! push applies whole and once, or not at all.

use std::mem;

use super::mode::{Candidate, Rejection};
use super::state::{AcceptedPush, Outcome, PendingCall, PendingPull, Room, Slot};
use super::{Sequencer, Waiter};
use crate::base::{Error, Result, Step};
use crate::format::Effect;
use crate::protocol::{Caller, Pushed, Response};
use crate::shard::ShardWork;
use crate::table::ShardSet;
use crate::validate::{PushBody, PushLabel, Update, ValidatedRead};

impl<W: Waiter> Sequencer<W> {
    pub(super) fn push(&mut self, call: PendingCall<W>, label: PushLabel, body: Result<PushBody>) {
        match self.dedup.look_up(&call.caller, label.id) {
            Ok(None) => {}
            Ok(Some(outcome)) => {
                return self.repeat(call, outcome, body.map(|body| body.reads).unwrap_or_default());
            }
            Err(error) => return self.reply(call, Err(error)),
        }
        if call.caller.client.is_none() {
            self.roster.note_guest(&call.caller.worker, self.now);
        }
        let body = match body {
            Ok(body) => body,
            Err(error) => return self.refuse_push(call, label, error),
        };
        match self.judge(&call.caller, label, &body) {
            Ok(mut room) => {
                for (name, through) in
                    call.receipts().iter().flat_map(|receipt| &receipt.early_expiries)
                {
                    room.early_expiries
                        .extend(self.tables.named(name).map(|table| (table, *through)));
                }
                let push = AcceptedPush { call, label, body, room };
                if self.mode.step_width().is_some() {
                    self.fill_slot(push)
                } else {
                    self.commit_step(vec![push], None)
                }
            }
            Err(error @ Error::LateUpdate { .. }) => {
                self.record_refusal(&call.caller, label, &error);
                self.reply_late(call, body.reads);
            }
            Err(error) => self.refuse_push(call, label, error),
        }
    }

    /// Answers a push or an edit that has been seen before, without applying it again.
    pub(super) fn repeat(
        &mut self,
        mut call: PendingCall<W>,
        outcome: Outcome,
        reads: Vec<ValidatedRead>,
    ) {
        match outcome {
            Outcome::Refused(Error::LateUpdate { .. }) => self.reply_late(call, reads),
            Outcome::Refused(error) => self.reply(call, Err(error)),
            Outcome::Done(Effect::Edited(version)) => {
                self.reply(call, Ok(Response::Version(version)))
            }
            Outcome::Done(Effect::Applied { versions, round }) => {
                // The clock may have moved since the original push, and must match the weights that are read now.
                let next_step = self.step_of_pull(&call.caller);
                let step = if reads.is_empty() { Step::default() } else { next_step };
                let pushed = Pushed { next_step, versions, round, weights: Vec::new() };
                let (response, after) = (Response::Pushed(pushed), ShardSet::default());
                self.serve_or_hold(PendingPull { call, response, reads, step, after });
            }
            Outcome::Held(slot) => {
                self.held.begin(&mut call, self.now);
                let push = self.held.pushes.get_mut(&slot).expect("a held outcome has its push");
                let mut earlier = mem::replace(&mut push.call, call);
                // The parts that have been judged stay, and those of the resend are dropped.
                if let Some((held, resent)) = earlier.parts.as_mut().zip(push.call.parts.as_mut()) {
                    mem::swap(&mut held.receipts, &mut resent.receipts);
                }
                let reason = "the push was sent again, and the later copy gets the answer";
                self.reply(earlier, Err(Error::unknown(reason)));
            }
        }
    }

    /// Fails unless the push may be applied, and reserves the memory that it may need.
    fn judge(&mut self, caller: &Caller, label: PushLabel, body: &PushBody) -> Result<Room> {
        let worker = &caller.worker;
        // A guest has no slot and no clock, so only an async server can take its pushes.
        if !self.mode.is_stateless() || caller.client.is_some() {
            self.roster.check_member(caller)?;
        }
        self.tables.check_readable(&body.reads, worker)?;
        let max_staleness = self.config.settings.max_staleness;
        for Update { gradient, version, .. } in &body.updates {
            self.tables.check_version(&gradient.table, version, worker, max_staleness)?;
        }
        let task_is_held =
            label.task.map_or(Ok(()), |task| self.job_of(caller)?.check_held(worker, task, false));
        if !matches!(task_is_held, Err(Error::JobStopped { .. })) {
            let (mode, view) = self.mode_and_view();
            match mode.check_push(&view, Candidate { caller, label, body }) {
                Ok(()) => {}
                Err(Rejection::Push(error)) => return Err(error),
                Err(Rejection::Step(error)) => {
                    self.withdraw_pushes(|_, _| Some(error.clone()));
                    return Err(error);
                }
            }
        }
        task_is_held?;
        self.make_room(body)
    }

    pub(super) fn make_room(&mut self, body: &PushBody) -> Result<Room> {
        let room = self
            .tables
            .make_room(body.updates.iter().map(|update| update.gradient.most_new_bytes()).sum());
        if room.is_err() && self.tables.memory.is_stuck() {
            // Have the shards try the disk again, so that the server recovers once there is room.
            self.commit(ShardWork::after((0..self.config.shards).collect()));
        }
        room
    }

    /// Holds a push until its step closes.
    fn fill_slot(&mut self, mut push: AcceptedPush<W>) {
        let slot = Slot::of(&push.call.caller, push.label);
        self.dedup.record(&push.call.caller, push.label.id, || Outcome::Held(slot.clone()));
        self.held.begin(&mut push.call, self.now);
        if push.label.task.is_some() {
            // A worker that fills one slot after another is not waiting for anyone.
            for earlier in self.held.pushes.values_mut().map(|earlier| &mut earlier.call) {
                if earlier.caller == push.call.caller {
                    earlier.deadline = earlier.deadline.max(push.call.deadline);
                }
            }
        }
        self.held.pushes.insert(slot, push);
    }

    /// Tells a node that its update was late, and gives it the weights that it asked for. They cannot share the round's
    /// copy, so a lone server leaves them out if it has no memory for them.
    fn reply_late(&mut self, call: PendingCall<W>, mut reads: Vec<ValidatedRead>) {
        if call.parts.is_none() && !reads.iter_mut().all(|read| read.reserve(&self.tables.memory)) {
            reads.clear();
        }
        let worker = call.caller.worker.clone();
        let error = Error::LateUpdate { worker, open: self.step, weights: Vec::new() };
        self.commit_answer(ShardWork::empty(), call, Err(error), reads);
    }

    /// Refuses each held push for which `verdict` gives an error.
    pub(super) fn withdraw_pushes(
        &mut self,
        verdict: impl Fn(&Self, &AcceptedPush<W>) -> Option<Error>,
    ) {
        for (slot, push) in mem::take(&mut self.held.pushes) {
            match verdict(self, &push) {
                Some(error) => self.refuse_push(push.call, push.label, error),
                None => drop(self.held.pushes.insert(slot, push)),
            }
        }
    }

    fn refuse_push(&mut self, call: PendingCall<W>, label: PushLabel, error: Error) {
        self.record_refusal(&call.caller, label, &error);
        self.reply(call, Err(error));
    }

    /// Remembers a refusal for resends and statistics, advances the worker's clock, and releases the push's task.
    fn record_refusal(&mut self, caller: &Caller, label: PushLabel, error: &Error) {
        self.totals.refused += 1;
        self.dedup.record(caller, label.id, || Outcome::Refused(error.clone()));
        if self.mode.merge().is_some() && self.roster.is_member(caller) {
            self.rounds.note_refusal(&caller.worker, error);
            let (mode, view) = self.mode_and_view();
            mode.note_refusal(&view, &caller.worker, label, error);
        }
        if let Some(record) = self.roster.record_mut(caller) {
            record.clock = record.clock.next();
            *record.refusals.entry(error.into()).or_default() += 1;
        }
        if let Some(task) =
            label.task.filter(|task| !self.held.pushes.contains_key(&Slot::Task(*task)))
            && let Ok(job) = self.job_of(caller)
        {
            job.release(&caller.worker, task);
        }
    }
}
