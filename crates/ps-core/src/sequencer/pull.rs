//! When a pull is served.

use std::collections::BTreeSet;

use super::state::{Asker, PendingPull};
use super::{Sequencer, Waiter};
use crate::base::{Error, Result, Step, TableName, Version};
use crate::protocol::Response;
use crate::shard::{Order, pulled};
use crate::table::ShardSet;
use crate::validate::{Fetch, Listing};

impl<W: Waiter> Sequencer<W> {
    pub(super) fn pull(&mut self, asker: Asker<W>, fetches: Vec<Fetch>, step: Option<Step>) {
        let step = step.unwrap_or_default().max(self.step_of_pull(&asker.caller));
        self.serve_or_hold(PendingPull {
            asker,
            response: pulled(step),
            fetches,
            step,
            after: ShardSet::default(),
        });
    }

    pub(super) fn scan(&mut self, asker: Asker<W>, listing: Listing) {
        if listing.view.is_some_and(|view| !self.tables.views.renew(view, self.now)) {
            return self
                .reply(asker, Err(Error::ForeignCursor { table: listing.table.name.clone() }));
        }
        let version = match &listing.table.frozen {
            Some(frozen) => Version::in_epoch(self.tables.epoch, frozen.version),
            None => self.tables.version(&listing.table),
        };
        match listing.shard(self.tables.epoch) {
            Ok(shard) => self.run(Order::list(asker.waiter, shard, listing, version)),
            Err(error) => self.reply(asker, Err(error)),
        }
    }

    pub(super) fn open_view(
        &mut self,
        view: u64,
        names: Option<Vec<TableName>>,
    ) -> Result<(Order<W>, Response)> {
        let (catalog, mut stats) = (self.tables.catalog(), Box::new(self.stats()));
        if let Some(names) = names {
            names.iter().try_for_each(|name| catalog.get(name).map(drop))?;
            let names: BTreeSet<_> = names.into_iter().collect();
            stats.tables.retain(|table| names.contains(&table.name));
        }
        let tables: Vec<_> =
            stats.tables.iter().map(|table| catalog.get(&table.name)).collect::<Result<_>>()?;
        Ok((Order::freeze(self.tables.open_view(view, &tables, self.now)?), Response::Stats(stats)))
    }

    pub(super) fn serve_or_hold(&mut self, mut pull: PendingPull<W>) {
        if let Err(error) = self.tables.check_readable(&pull.fetches) {
            return self.refuse_pull(pull, error);
        }
        if pull.step <= self.horizon() {
            return self.serve(pull);
        }
        if let Err(error) = self.held.check_room() {
            return self.refuse_pull(pull, error);
        }
        self.held.begin(&mut pull.asker, self.now);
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
        let mut order = Order::after(pull.after);
        self.answer(&mut order, pull.asker, Ok(pull.response), pull.fetches);
        self.run(order);
    }

    pub(super) fn refuse_pull(&mut self, pull: PendingPull<W>, error: Error) {
        let Response::Pushed(pushed) = pull.response else {
            return self.reply(pull.asker, Err(error));
        };
        let error = Error::PullAfterPush { versions: pushed.versions, cause: Box::new(error) };
        let mut order = Order::after(pull.after);
        self.answer(&mut order, pull.asker, Err(error), Vec::new());
        self.run(order);
    }
}
