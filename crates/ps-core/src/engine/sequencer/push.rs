//! How a push is recognised, judged, and then refused or applied.

use std::collections::BTreeMap;
use std::mem;

use super::held::{AcceptedPush, Asker};
use super::outcomes::Outcome;
use super::{Action, Sequencer, Waiter};
use crate::engine::order::Change;
use crate::engine::validate::{PushBody, PushLabel, Update};
use crate::engine::{Order, TableStep, Term};
use crate::{Caller, Error, Pushed, Response, Result};

impl<W: Waiter> Sequencer<W> {
    pub(super) fn push(&mut self, asker: Asker<W>, label: PushLabel, body: Result<PushBody>) {
        match self.outcomes.look_up(&asker.caller, label.id) {
            Ok(None) => {}
            Ok(Some(outcome)) => return self.repeat(asker, outcome, body),
            Err(error) => return self.reply(asker, Err(error)),
        }
        if asker.caller.client.is_none() {
            self.roster.note_guest(&asker.caller.worker, self.now);
        }
        match body.and_then(|body| Ok((self.judge(&asker.caller, label, &body)?, body))) {
            Ok((staleness, body)) => {
                let push = AcceptedPush { asker, label, body, staleness };
                if self.config.consistency.is_sync() {
                    self.fill_slot(push)
                } else {
                    self.apply(vec![push])
                }
            }
            Err(error) => self.refuse_push(asker, label, error),
        }
    }

    /// Answers a push that has been seen before, without applying it again.
    fn repeat(&mut self, mut asker: Asker<W>, outcome: Outcome, body: Result<PushBody>) {
        match outcome {
            Outcome::Refused(error) => self.reply(asker, Err(error)),
            Outcome::Applied(pushed) => {
                let fetches = body.map(|body| body.fetches).unwrap_or_default();
                let fetches =
                    if self.tables.check_readable(&fetches).is_ok() { fetches } else { Vec::new() };
                self.read(asker, Response::Pushed(pushed), fetches);
            }
            Outcome::Held(slot) => {
                self.held.begin(&mut asker);
                let push = self.held.pushes.get_mut(&slot).expect("a held outcome has its push");
                let earlier = mem::replace(&mut push.asker, asker);
                self.reply(
                    earlier,
                    Err(Error::unknown(
                        "the push was sent again, and the later copy gets the answer",
                    )),
                );
            }
        }
    }

    /// The push's staleness, if it may be applied.
    fn judge(&self, caller: &Caller, label: PushLabel, body: &PushBody) -> Result<u64> {
        let is_sync = self.config.consistency.is_sync();
        if is_sync || caller.client.is_some() || label.task.is_some() {
            self.roster.check_member(caller)?;
        }
        if let Some(task) = label.task {
            self.job.as_ref().ok_or(Error::NoJob)?.check_held(&caller.worker, task, false)?;
        }
        self.tables.check_readable(&body.fetches)?;
        let mut staleness = 0;
        for update in &body.updates {
            staleness = staleness.max(self.tables.staleness(
                &update.gradient.table,
                update.version,
                &caller.worker,
            )?);
        }
        if is_sync {
            self.check_slot(caller, label, staleness)?;
        }
        Ok(staleness)
    }

    pub(super) fn refuse_push(&mut self, asker: Asker<W>, label: PushLabel, error: Error) {
        let caller = &asker.caller;
        self.totals.refused += 1;
        self.outcomes.record(caller, label.id, || Outcome::Refused(error.clone()));
        if let Some(record) = self.roster.record_mut(caller) {
            record.clock = record.clock.next();
        }
        if let Some(task) = label.task
            && self.roster.check_member(caller).is_ok()
            && !self.is_filled(task)
            && let Some(job) = &mut self.job
        {
            job.release(&caller.worker, task);
        }
        self.reply(asker, Err(error));
    }

    /// Admits one step: the mean of `pushes`, summed in their order.
    pub(super) fn apply(&mut self, mut pushes: Vec<AcceptedPush<W>>) {
        self.step = self.step.next();
        let scale = 1.0 / pushes.len() as f64;
        let mut steps = BTreeMap::new();
        let mut versions = Vec::with_capacity(pushes.len());
        for push in &mut pushes {
            let add = |update: Update| {
                let table = update.gradient.table.clone();
                let step = steps.entry(table.id).or_insert_with(|| TableStep {
                    optimizer: table.optimizer,
                    number: self.tables.step(&table),
                    terms: Vec::new(),
                    table,
                });
                step.terms.push(Term { gradient: update.gradient, scale });
                self.tables.version(&step.table)
            };
            versions.push(push.body.updates.drain(..).map(add).collect());
        }

        let mut order = Order::new(steps.into_values().map(Change::Step).collect());
        let mut did_tasks = false;
        for (push, versions) in pushes.into_iter().zip(versions) {
            let caller = &push.asker.caller;
            self.count_applied(&push);
            if let (Some(task), Some(job)) = (push.label.task, &mut self.job) {
                job.complete(&caller.worker, task);
                did_tasks = true;
            }
            let pushed =
                Pushed { next_step: self.clock(&caller.worker), versions, weights: Vec::new() };
            self.outcomes.record(caller, push.label.id, || Outcome::Applied(pushed.clone()));
            self.answer(&mut order, push.asker, Response::Pushed(pushed), push.body.fetches);
        }
        if did_tasks && let Some(job) = &mut self.job {
            job.open_step();
        }
        self.actions.push_back(Action::Run(order));
    }

    fn count_applied(&mut self, push: &AcceptedPush<W>) {
        self.totals.staleness.record(push.staleness);
        if let Some(record) = self.roster.record_mut(&push.asker.caller) {
            record.clock = record.clock.next();
            record.pushes += 1;
            record.last_timestamp = push.body.timestamp.or(record.last_timestamp);
        }
    }
}
