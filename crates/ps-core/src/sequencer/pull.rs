//! Serves pulls, scans and views, and holds a pull until the consistency mode allows its step.

use std::collections::BTreeSet;
use std::mem;

use super::state::{PendingCall, PendingPull};
use super::{Sequencer, Waiter};
use crate::base::{Error, Result, Step, TableName, Version};
use crate::protocol::{Caller, Pulled, Response};
use crate::shard::ShardWork;
use crate::table::ShardSet;
use crate::validate::{ValidatedRead, ValidatedScan};

impl<W: Waiter> Sequencer<W> {
    pub(super) fn pull(
        &mut self,
        call: PendingCall<W>,
        reads: Vec<ValidatedRead>,
        step: Option<Step>,
    ) {
        let step = step.unwrap_or_default().max(self.step_of_pull(&call.caller));
        let response = Response::Pulled(Pulled { step, weights: Vec::new() });
        self.serve_or_hold(PendingPull { call, response, reads, step, after: ShardSet::default() });
    }

    /// The earliest step that a caller's pull can be for. A member may have to wait for its clock's step; other callers
    /// never do.
    pub(super) fn step_of_pull(&self, caller: &Caller) -> Step {
        let clock = self.clock(&caller.worker);
        if self.roster.is_member(caller) { clock } else { clock.min(self.horizon()) }
    }

    pub(super) fn horizon(&self) -> Step {
        self.mode.horizon(&self.view())
    }

    pub(super) fn scan(&mut self, call: PendingCall<W>, mut scan: ValidatedScan) {
        if scan.view.is_some_and(|view| !self.tables.views.renew(view, self.now)) {
            return self.reply(call, Err(Error::ForeignCursor { table: scan.table.name.clone() }));
        }
        let version = match &scan.table.frozen {
            Some(frozen) => Version::in_epoch(self.tables.epoch, frozen.version),
            None => self.tables.version(&scan.table),
        };
        match scan.admit(self.config.epoch) {
            Ok(shard) => self.commit(ShardWork::scan(call.waiter, shard, scan, version)),
            Err(error) => self.reply(call, Err(error)),
        }
    }

    pub(super) fn open_view(
        &mut self,
        view: u64,
        names: Option<Vec<TableName>>,
    ) -> Result<(ShardWork<W>, Response)> {
        let (catalog, mut stats) = (self.tables.catalog(), Box::new(self.stats()));
        if let Some(names) = names {
            names.iter().try_for_each(|name| catalog.get(name).map(drop))?;
            let names: BTreeSet<_> = names.into_iter().collect();
            stats.tables.retain(|table| names.contains(&table.name));
        }
        let tables: Vec<_> =
            stats.tables.iter().map(|table| catalog.get(&table.name)).collect::<Result<_>>()?;
        let freezes = self.tables.open_view(view, &tables, self.now)?;
        Ok((ShardWork::freeze(freezes), Response::Stats(stats)))
    }

    pub(super) fn serve_or_hold(&mut self, mut pull: PendingPull<W>) {
        if let Err(error) = self.tables.check_readable(&pull.reads, &pull.call.caller.worker) {
            return self.refuse_pull(pull, error);
        }
        if pull.step <= self.horizon() {
            return self.serve(pull);
        }
        if let Err(error) = self.held.check_room() {
            return self.refuse_pull(pull, error);
        }
        self.held.begin(&mut pull.call, self.now);
        let place = self.held.pulls.partition_point(|other| other.step <= pull.step);
        self.held.pulls.insert(place, pull);
    }

    pub(super) fn serve_pulls(&mut self) {
        if self.held.pulls.is_empty() {
            return;
        }
        let horizon = self.horizon();
        while let Some(pull) = self.held.pulls.pop_front_if(|pull| pull.step <= horizon) {
            self.serve(pull);
        }
    }

    fn serve(&mut self, pull: PendingPull<W>) {
        self.commit_answer(ShardWork::after(pull.after), pull.call, Ok(pull.response), pull.reads);
    }

    /// Refuses each held pull for which `verdict` gives an error.
    pub(super) fn withdraw_pulls(
        &mut self,
        verdict: impl Fn(&Self, &PendingPull<W>) -> Option<Error>,
    ) {
        for pull in mem::take(&mut self.held.pulls) {
            match verdict(self, &pull) {
                Some(error) => self.refuse_pull(pull, error),
                None => self.held.pulls.push_back(pull),
            }
        }
    }

    fn refuse_pull(&mut self, pull: PendingPull<W>, error: Error) {
        let Response::Pushed(pushed) = pull.response else {
            return self.reply(pull.call, Err(error));
        };
        let error = Error::PullAfterPush { versions: pushed.versions, cause: Box::new(error) };
        self.commit_answer(ShardWork::after(pull.after), pull.call, Err(error), Vec::new());
    }
}
