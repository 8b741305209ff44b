//! Federated rounds, plain and buffered: samples the nodes of each round, and decides when the round closes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Candidate, Decision, Invitation, Mode, ModeView, Rejection, Workers};
use crate::averaging::Merge;
use crate::base::{Error, Step, WorkerId, seed};
use crate::protocol::{Assignment, Caller, Refusal, Rounds};
use crate::validate::PushLabel;

#[derive(Debug)]
pub(super) struct FederatedRounds {
    rules: Rounds,
    open: Round,
}

#[derive(Debug, Default)]
struct Round {
    step: Step,
    /// The members that were sampled for the round, if the server samples.
    sample: BTreeSet<WorkerId>,
    /// The members whose updates were refused. The round does not wait for them, unless its quorum needs them.
    excused: BTreeSet<WorkerId>,
    /// When the round opened, which it does once the expected nodes have joined.
    opened: Option<Duration>,
    /// When the round closes without its missing nodes, once it has its quorum.
    deadline: Option<Duration>,
}

impl FederatedRounds {
    pub(super) fn new(rules: Rounds) -> Self {
        Self { rules, open: Round::default() }
    }

    fn are_over(&self, view: &ModeView<'_>) -> bool {
        self.rules.max_rounds.is_some_and(|most| view.step.0 >= most)
    }

    /// Whether the open round has a slot for this member, filled or not.
    fn is_drawn(&self, view: &ModeView<'_>, member: &WorkerId) -> bool {
        !self.are_over(view) && (self.rules.sample.is_none() || self.open.sample.contains(member))
    }

    /// Whether the open round expects an update from this member, or has one.
    fn expects(&self, view: &ModeView<'_>, member: &WorkerId) -> bool {
        self.is_drawn(view, member) && !self.open.excused.contains(member)
    }

    fn missing<'a>(&'a self, view: &'a ModeView<'a>) -> Workers<'a> {
        view.missing_workers(|member| self.expects(view, member))
    }

    /// Fills the sample with the members whose seeded hashes for this round are lowest. A member that sits out or
    /// is excused does not count, so that it cannot keep the round from its quorum.
    fn draw(&mut self, view: &ModeView<'_>) {
        let Round { sample, excused, .. } = &mut self.open;
        let counts =
            |member: &&WorkerId| view.held.has_update(member).unwrap_or(!excused.contains(*member));
        let wanted =
            self.rules.sample.unwrap_or(0).saturating_sub(sample.iter().filter(counts).count());
        let wanted = wanted.min(view.roster.members().len() - sample.len());
        if wanted > 0 {
            let seed = seed::derive(self.rules.seed, view.step.0);
            let mut others: Vec<_> =
                view.roster.members().filter(|member| !sample.contains(*member)).collect();
            others.sort_by_cached_key(|member| seed::derive_named(seed, member.as_str()));
            sample.extend(others.into_iter().take(wanted).cloned());
        }
    }
}

impl Mode for FederatedRounds {
    fn step_width(&self) -> Option<usize> {
        Some(self.rules.nodes)
    }

    fn merge(&self) -> Option<Merge> {
        Some(self.rules.merge)
    }

    fn check_push(&mut self, view: &ModeView<'_>, push: Candidate<'_>) -> Result<(), Rejection> {
        let (worker, open) = (|| push.caller.worker.clone(), view.step);
        let is_buffered = self.rules.buffer.is_some() && push.label.step <= open;
        if is_buffered && !self.are_over(view) {
            let filled = Error::SlotFilled { worker: worker(), step: open };
            if view.has_pushed(&push.caller.worker) { Err(filled.into()) } else { Ok(()) }
        } else if view.is_late(push) {
            Err(Error::LateUpdate { worker: worker(), open, weights: Vec::new() }.into())
        } else if push.label.step == open && !self.is_drawn(view, &push.caller.worker) {
            Err(Error::NotInRound { worker: worker(), round: open }.into())
        } else {
            Ok(view.check_slot(push)?)
        }
    }

    fn invite(&self, view: &ModeView<'_>, caller: &Caller) -> Invitation {
        Invitation::Answer(match view.roster.check_member(caller) {
            Err(error) => Err(error),
            Ok(()) if self.are_over(view) => Ok(Assignment::Finished { state: Arc::default() }),
            Ok(()) if self.expects(view, &caller.worker) && !view.has_pushed(&caller.worker) => {
                Ok(Assignment::Round(view.step))
            }
            Ok(()) => return Invitation::Wait,
        })
    }

    fn observe(&mut self, view: &ModeView<'_>) {
        if self.open.step != view.step {
            self.open = Round { step: view.step, ..Round::default() };
        }
        if view.roster.unjoined() == 0 {
            let opened = *self.open.opened.get_or_insert(view.now);
            let has_quorum = updates(view) >= self.rules.quorum;
            self.open.deadline =
                self.rules.deadline.filter(|_| has_quorum).map(|deadline| opened + deadline);
            self.draw(view);
            if !(has_quorum || self.open.excused.is_empty()) && self.missing(view).next().is_none()
            {
                self.open.excused.clear();
            }
        }
    }

    fn note_refusal(
        &mut self,
        view: &ModeView<'_>,
        node: &WorkerId,
        label: PushLabel,
        error: &Error,
    ) {
        // An update that has timed out was good, and only waited for others.
        let is_faulty = !matches!(Refusal::from(error), Refusal::TimedOut | Refusal::Membership);
        if is_faulty
            && (label.step >= view.step || self.rules.buffer.is_some())
            && !view.has_pushed(node)
        {
            self.open.excused.insert(node.clone());
        }
    }

    fn absentees(&self, view: &ModeView<'_>) -> Vec<WorkerId> {
        self.missing(view).filter(|_| self.rules.buffer.is_none()).cloned().collect()
    }

    fn forget(&mut self, worker: &WorkerId) {
        self.open.sample.remove(worker);
        self.open.excused.remove(worker);
    }

    fn deadline(&self) -> Option<Duration> {
        self.open.deadline
    }

    fn decide<'a>(&'a self, view: &'a ModeView<'a>) -> Decision<'a> {
        if self.are_over(view) && view.held.first_pull().is_none() {
            return Decision::Idle;
        }
        let (updates, quorum) = (updates(view), self.rules.quorum);
        let do_all_sit_out = updates == 0 && view.held.filled() > 0;
        let is_complete = self.open.opened.is_some()
            && (updates >= quorum || do_all_sit_out)
            && self.missing(view).next().is_none();
        let is_full = self.rules.buffer.is_some_and(|buffer| updates >= buffer);
        if is_complete || is_full || self.open.deadline.is_some_and(|deadline| deadline <= view.now)
        {
            return Decision::CloseStep;
        }
        let willing = view.roster.members().len().saturating_sub(view.held.sitting_out());
        view.wait_for_slots(
            self.missing(view),
            view.roster.unjoined().max(quorum.saturating_sub(willing)),
        )
    }
}

/// How many updates the open round has.
fn updates(view: &ModeView<'_>) -> usize {
    view.held.filled() - view.held.sitting_out()
}
