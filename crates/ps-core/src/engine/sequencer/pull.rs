//! When a pull is served.

use super::held::{Asker, HeldPull};
use super::{Action, Sequencer, Waiter};
use crate::engine::order::pulled;
use crate::engine::{Fetch, Order};
use crate::{Consistency, Response, Step};

impl<W: Waiter> Sequencer<W> {
    pub(super) fn pull(&mut self, mut asker: Asker<W>, fetches: Vec<Fetch>, step: Option<Step>) {
        if let Err(error) = self.tables.check_readable(&fetches) {
            return self.reply(asker, Err(error));
        }
        let step = step.unwrap_or_default().max(self.clock(&asker.caller.worker));
        if step <= self.horizon() {
            return self.read(asker, pulled(step), fetches);
        }
        if let Err(error) = self.held.check_room() {
            return self.reply(asker, Err(error));
        }
        self.held.begin(&mut asker);
        let place = self.held.pulls.partition_point(|pull| pull.step <= step);
        self.held.pulls.insert(place, HeldPull { asker, fetches, step });
    }

    pub(super) fn serve_pulls(&mut self) {
        if self.held.pulls.is_empty() {
            return;
        }
        let horizon = self.horizon();
        while let Some(pull) = self.held.pulls.pop_front_if(|pull| pull.step <= horizon) {
            self.read(pull.asker, pulled(pull.step), pull.fetches);
        }
    }

    /// The latest step whose weights can be read.
    fn horizon(&self) -> Step {
        match self.config.consistency {
            Consistency::Async => Step(u64::MAX),
            Consistency::Sync { .. } => self.step,
        }
    }

    /// Answers with `response` and the current weights of `fetches`.
    pub(super) fn read(&mut self, asker: Asker<W>, response: Response, fetches: Vec<Fetch>) {
        let mut order = Order::new(Vec::new());
        self.answer(&mut order, asker, response, fetches);
        self.actions.push_back(Action::Run(order));
    }

    /// Has `order` end by answering with `response` and the weights of `fetches`.
    pub(super) fn answer(
        &mut self,
        order: &mut Order<W>,
        mut asker: Asker<W>,
        response: Response,
        mut fetches: Vec<Fetch>,
    ) {
        self.totals.pulls += u64::from(!fetches.is_empty());
        self.tables.stamp(&mut fetches);
        asker.waiter.on_admit();
        order.answer(asker.waiter, response, fetches);
    }
}
