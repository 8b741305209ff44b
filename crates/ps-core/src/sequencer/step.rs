//! Combines accepted pushes into one optimizer step, and commits it.

use std::collections::BTreeMap;
use std::mem;

use super::leading::distances;
use super::mode::Decision;
use super::state::{AcceptedPush, Outcome, PendingPull};
use super::{Sequencer, Waiter};
use crate::averaging::Merge;
use crate::base::{Version, WorkerId};
use crate::format::{Contribution, ControlEvent, Effect, LeftOut, StoredRound};
use crate::protocol::{Caller, Metrics, Pushed, Response, RoundReport, weighted_means};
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
            let missing = mode.absentees(&view);
            let mut pushes: Vec<_> = mem::take(&mut self.held.pushes).into_values().collect();
            let round =
                self.mode.merge().map(|merge| self.close_round(merge, &mut pushes, missing));
            self.commit_step(pushes, round);
            let (mode, view) = self.mode_and_view();
            mode.observe(&view);
        }
        is_due
    }

    /// Puts the updates among `pushes` first, gives each its final weight, and returns the round's record.
    fn close_round(
        &mut self,
        merge: Merge,
        pushes: &mut [AcceptedPush<W>],
        missing: Vec<WorkerId>,
    ) -> Box<StoredRound> {
        pushes.sort_by_key(|push| push.body.weight == 0.0);
        let (updates, sitting_out) =
            pushes.split_at_mut(pushes.partition_point(|push| push.body.weight > 0.0));
        let claims = updates.iter().map(|push| push.body.weight);
        let most = merge.strategy.trusted_weight(claims);
        for AcceptedPush { body, label, .. } in &mut *updates {
            body.weight = body.weight.min(most);
            // Only a buffered round has late updates.
            body.clip /= (1.0 + (self.step.0 - label.step.0) as f64).sqrt();
        }
        let metrics =
            weighted_means(updates.iter().map(|push| (push.body.weight, &push.body.metrics)));
        let name = |push: &AcceptedPush<W>| push.call.caller.worker.clone();
        Box::new(StoredRound {
            report: RoundReport::new(self.step, updates.iter().map(name).collect(), metrics),
            updates: updates.len(),
            left_out: LeftOut::default(),
            sat_out: sitting_out.iter().map(name).collect(),
            missing,
            refused: mem::take(&mut self.rounds.refused),
            evaluations: [].into(),
            evaluation: Metrics::new(),
        })
    }

    /// Commits one step: the weighted mean of `pushes`, summed in their order. A round comes with its `record`.
    pub(super) fn commit_step(
        &mut self,
        mut pushes: Vec<AcceptedPush<W>>,
        record: Option<Box<StoredRound>>,
    ) {
        for push in &pushes {
            self.record_applied(push);
        }
        let strategy = self.mode.merge().map(|merge| merge.strategy);
        let round = record.as_ref().map(|record| record.report.clone());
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
                round: record.clone(),
            }
        });

        steps.values_mut().for_each(TableStep::normalise_buffer);
        let updates = &pushes[..record.as_ref().map_or(0, |record| record.updates)];
        let robust = strategy.filter(|strategy| strategy.is_robust() && !updates.is_empty());
        let mut robust_merge = robust.zip(record.as_ref()).map(|(strategy, record)| {
            let (weights, clips) =
                updates.iter().map(|push| (push.body.weight, push.body.clip)).unzip();
            RobustMerge {
                strategy,
                weights,
                clips,
                is_chosen: false,
                left_out: record.left_out.clone(),
            }
        });
        if let Some(record) = record {
            self.rounds.push(*record)
        }
        for step in steps.values_mut() {
            self.tables.time(step, None);
        }
        if let Some(krum) = &mut robust_merge
            && krum.strategy.faulty().is_some()
            && self.group.place.is_some()
        {
            krum.choose(steps.values_mut(), distances(updates));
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
