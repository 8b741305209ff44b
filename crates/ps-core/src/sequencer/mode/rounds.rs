//! The open round: whom it has drawn, and when it closes.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use crate::base::{Error, Result, WorkerId, seed};
use crate::protocol::{Assignment, Caller, Response, Rounds};
use crate::sequencer::state::{PendingCall, Slot};
use crate::sequencer::{Sequencer, Waiter};
use crate::shard::ShardWork;
use crate::table::TableSpec;
use crate::validate::ValidatedRead;

#[derive(Debug, Default)]
pub(crate) struct Round {
    /// The members who have been drawn, if the server draws samples.
    pub(crate) sample: BTreeSet<WorkerId>,
    /// Set once the expected nodes have joined.
    opened: Option<Duration>,
}

impl<W: Waiter> Sequencer<W> {
    /// Whether the open round has a slot for this member, filled or not.
    pub(super) fn is_drawn(&self, member: &WorkerId) -> bool {
        self.config.consistency.rounds().is_none_or(|rounds| {
            !self.is_over(rounds) && (rounds.sample.is_none() || self.round.sample.contains(member))
        })
    }

    /// How many more members a round would need to reach its quorum.
    pub(crate) fn short_of_quorum(&self) -> usize {
        self.config
            .consistency
            .rounds()
            .map_or(0, |rounds| rounds.quorum.saturating_sub(self.roster.members().len()))
    }

    /// Closes the round if it is due, and tells the nodes who wait for a place.
    pub(crate) fn advance_round(&mut self, rounds: &Rounds) {
        self.draw(rounds);
        let filled = self.held.pushes.len();
        let opened = self.round.opened.filter(|_| filled >= rounds.quorum);
        self.grace_end = opened.zip(rounds.deadline).map(|(opened, deadline)| opened + deadline);
        let slots = rounds.sample.map_or(self.roster.members().len(), |_| self.round.sample.len());
        let is_complete = opened.is_some() && filled >= slots && self.owing().next().is_none();

        let closes = is_complete || self.grace_end.is_some_and(|end| end <= self.now);
        if closes {
            (self.round, self.grace_end) = (Round::default(), None);
            let pushes = mem::take(&mut self.held.pushes).into_values().collect();
            self.apply(pushes);
            self.draw(rounds);
        }
        for call in mem::take(&mut self.held.leases) {
            // Those who are not drawn hear of each round, so that a timeout bounds one round.
            match self.invite(&call.caller, rounds).or(closes.then_some(Ok(Assignment::Idle))) {
                Some(assignment) => self.reply(call, assignment.map(Response::Assigned)),
                None => self.held.leases.push_back(call),
            }
        }
    }

    /// The answer to a node that asks for a place, unless it must wait.
    pub(crate) fn invite(&self, caller: &Caller, rounds: &Rounds) -> Option<Result<Assignment>> {
        if let Err(error) = self.roster.check_member(caller) {
            return Some(Err(error));
        }
        if self.is_over(rounds) {
            return Some(Ok(Assignment::Finished { state: Arc::default() }));
        }
        let has_pushed = self.held.pushes.contains_key(&Slot::Worker(caller.worker.clone()));
        (self.is_drawn(&caller.worker) && !has_pushed).then_some(Ok(Assignment::Round(self.step)))
    }

    /// Tells a node that its update was late, and gives it the weights that it asked for.
    pub(crate) fn reply_late(&mut self, call: PendingCall<W>, reads: Vec<ValidatedRead>) {
        let error = self.late(&call.caller);
        let mut work = ShardWork::new(Vec::new());
        self.answer(&mut work, call, Err(error), reads);
        self.run(work);
    }

    pub(super) fn late(&self, caller: &Caller) -> Error {
        Error::LateUpdate { worker: caller.worker.clone(), open: self.step, weights: Vec::new() }
    }

    /// Gives a table the server's outer optimizer, if the server has one.
    pub(crate) fn with_outer_optimizer(&self, spec: TableSpec) -> Result<TableSpec> {
        let outer = self.config.consistency.rounds().and_then(|rounds| rounds.merge.optimizer());
        match outer.zip(spec.form.optimizer) {
            Some((outer, own)) if own == outer || own == Rounds::plain_optimizer() => Ok(spec.with_optimizer(outer)),
            Some((outer, _)) => Err(Error::invalid(format!(
                "this server's rounds have their own outer {}; create the table with plain SGD at a rate of 1",
                outer.name()
            ))
            .in_table(spec.name())),
            None => Ok(spec),
        }
    }

    fn is_over(&self, rounds: &Rounds) -> bool {
        rounds.max_rounds.is_some_and(|most| self.step.0 >= most)
    }

    /// Fills the sample with the members whose lots for this round are lowest.
    fn draw(&mut self, rounds: &Rounds) {
        if self.roster.unjoined() > 0 {
            return;
        }
        self.round.opened.get_or_insert(self.now);
        let wanted =
            rounds.sample.unwrap_or(0).min(self.roster.members().len()) - self.round.sample.len();
        if wanted > 0 {
            let seed = seed::derive(rounds.seed, self.step.0);
            let mut others: Vec<_> = self
                .roster
                .members()
                .filter(|member| !self.round.sample.contains(*member))
                .cloned()
                .collect();
            others.sort_by_cached_key(|member| seed::derive_named(seed, member.as_str()));
            self.round.sample.extend(others.into_iter().take(wanted));
        }
    }
}
