//! Combines accepted pushes into one optimizer step, and commits it.

use std::collections::BTreeMap;
use std::mem;

use super::leading::distances;
use super::mode::Decision;
use super::state::{AcceptedPush, Outcome, PendingPull};
use super::{Sequencer, Waiter};
use crate::base::Version;
use crate::format::{Contribution, ControlEvent, Effect};
use crate::protocol::{Caller, Pushed, Response, RoundReport};
use crate::shard::{RobustMerge, ShardWork, TableMutation, TableStep, Term};
use crate::table::TableId;
use crate::validate::Update;

impl<W: Waiter> Sequencer<W> {
    /// Applies the held pushes if the mode decides so. Returns whether it did.
    pub(super) fn close_step_if_due(&mut self) -> bool {
        let (mode, view) = self.mode_and_view();
        mode.observe(&view);
        let is_due = matches!(mode.decide(&view), Decision::CloseStep);
        if is_due {
            let pushes = mem::take(&mut self.held.pushes).into_values().collect();
            self.commit_step(pushes);
            let (mode, view) = self.mode_and_view();
            mode.observe(&view);
        }
        is_due
    }

    /// Commits one step: the weighted mean of `pushes`, summed in their order.
    pub(super) fn commit_step(&mut self, mut pushes: Vec<AcceptedPush<W>>) {
        for push in &pushes {
            self.record_applied(push);
        }
        let strategy = self.mode.merge().map(|merge| merge.strategy);
        let participants = pushes.iter().map(|push| push.call.caller.worker.clone());
        let round = strategy
            .map(|_| RoundReport { round: self.step, participants: participants.collect() });
        self.step = self.step.next();
        self.complete_tasks(&pushes);

        let total_weight: f64 = pushes.iter().map(|push| push.body.weight).sum();
        let mut steps = BTreeMap::new();
        let mut add = |(slot, push): (usize, &mut AcceptedPush<W>)| -> Vec<Version> {
            let (share, clip) = (push.body.weight / total_weight, push.body.clip);
            let updates = push.body.updates.drain(..);
            updates.map(|update| self.add_term(&mut steps, update, slot, share, clip)).collect()
        };
        let versions: Vec<_> = pushes.iter_mut().enumerate().map(&mut add).collect();

        self.log_event(|this| {
            let contribution = |(push, versions): (&AcceptedPush<W>, &Vec<Version>)| {
                let Caller { worker, client, .. } = push.call.caller.clone();
                let (id, task, clock) =
                    (client.zip(push.label.id), push.label.task, this.clock(&worker));
                Contribution { worker, id, task, clock, versions: versions.clone() }
            };
            ControlEvent::Stepped {
                pushes: pushes.iter().zip(&versions).map(contribution).collect(),
                is_round: round.is_some(),
            }
        });

        steps.values_mut().for_each(TableStep::normalise_buffer);
        let mut robust_merge = strategy.filter(|strategy| strategy.is_robust()).map(|strategy| {
            let (weights, clips) =
                pushes.iter().map(|push| (push.body.weight, push.body.clip)).unzip();
            RobustMerge { strategy, weights, clips }
        });
        for step in steps.values_mut() {
            self.tables.time(step, None);
        }
        let is_krum = |merge: &mut RobustMerge| merge.strategy.faulty().is_some();
        if let Some(krum) =
            robust_merge.take_if(|merge| self.group.place.is_some() && is_krum(merge))
        {
            krum.choose(steps.values_mut(), distances(&pushes));
        }
        let mut mutations =
            self.tables.expire_early(pushes.iter().map(|push| &push.room), &mut steps);
        mutations.extend(steps.into_values().map(TableMutation::Step));
        let memory = pushes.iter_mut().map(|push| mem::take(&mut push.room.reservation)).collect();
        let mut work = ShardWork::mutate(mutations, memory).merged_by(robust_merge);
        self.order(&mut work, pushes.iter_mut().map(|push| &mut push.call));
        let mut beyond_the_bound = Vec::new();
        for (AcceptedPush { call, label, body, .. }, versions) in pushes.into_iter().zip(versions) {
            let step = self.clock(&call.caller.worker);
            let pushed =
                Pushed { next_step: step, versions, round: round.clone(), weights: Vec::new() };
            self.dedup.record(&call.caller, label.id, || {
                Outcome::Done(Effect::Applied {
                    versions: pushed.versions.clone(),
                    round: round.clone(),
                })
            });
            let (response, reads) = (Response::Pushed(pushed), body.reads);
            if reads.is_empty() || step <= self.horizon() {
                self.answer(&mut work, call, Ok(response), reads);
            } else {
                let after = work.shards();
                beyond_the_bound.push(PendingPull { call, response, reads, step, after });
            }
        }
        self.commit(work);
        for pull in beyond_the_bound {
            self.serve_or_hold(pull);
        }
    }

    /// Adds an update to its table's step, and returns the version that the step makes.
    fn add_term(
        &mut self,
        steps: &mut BTreeMap<TableId, TableStep>,
        update: Update,
        slot: usize,
        share: f64,
        clip: f64,
    ) -> Version {
        let Update { gradient, version, mut rates, .. } = update;
        let table = &gradient.table;
        let step = steps.entry(table.id).or_insert_with(|| {
            if let Some(optimizer) = table.optimizer() {
                let staleness = self.tables.staleness(table, &version);
                let damping = self.config.settings.delay_compensation.factor(staleness);
                rates.learning_rate =
                    rates.or(optimizer.rates()).learning_rate.map(|rate| rate * damping);
            }
            self.tables.step(table.clone(), rates)
        });
        let scale = if table.optimizer().is_some() { share * clip } else { share };
        step.terms.push(Term { gradient, scale, slot });
        self.tables.version(&step.table)
    }

    /// Adds a push to the statistics, and advances its worker's clock.
    fn record_applied(&mut self, push: &AcceptedPush<W>) {
        let staleness =
            |update: &Update| self.tables.staleness(&update.gradient.table, &update.version);
        let staleness = push.body.updates.iter().map(staleness).max().unwrap_or(0);
        self.totals.staleness.record(staleness);
        let [sent, saved] = push.body.traffic();
        self.totals.bytes_pushed += sent;
        self.totals.bytes_saved += saved;
        if let Some(record) = self.roster.record_mut(&push.call.caller) {
            record.clock = record.clock.next();
            record.staleness.record(staleness);
            record.last_timestamp = push.body.timestamp.or(record.last_timestamp);
        }
    }

    fn complete_tasks(&mut self, pushes: &[AcceptedPush<W>]) {
        let mut tasks =
            pushes.iter().filter_map(|push| Some((&push.call.caller, push.label.task?))).peekable();
        if let (Some(job), Some(_)) = (&mut self.job, tasks.peek()) {
            tasks.for_each(|(caller, task)| job.complete(&caller.worker, task));
            job.open_step();
        }
    }
}
