//! How the sequencer's state is saved, and rebuilt from an image and the decisions after it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::state::Ledger;
use super::{Config, Sequencer, Waiter};
use crate::base::{Error, MAX_RECOVERED_RUNS, PushId, Result};
use crate::format::{
    Contribution, ControlEvent, Effect, Entry, LogRecord, Position, SnapshotRequest, StateSnapshot,
    StoredClient, TermEntry, Values, are_plausible, ensure,
};
use crate::memory::Memory;
use crate::optimizer::Rates;
use crate::protocol::{Presence, RoundReport, TableStats, Task};
use crate::shard::{EditOp, Keys, ShardWork, TableMutation, Term};
use crate::table::{KeysByShard, Layout, Table, TableId};
use crate::validate::States;

impl<W: Waiter> Sequencer<W> {
    /// Takes a cut after all that has been admitted, even if the server has stopped.
    pub fn handle_snapshot(&mut self, cut: SnapshotRequest) {
        assert_eq!(cut.sinks.len(), self.config.shards, "a sink for each shard");
        let (workers, arrivals) = self.roster.image();
        let image = StateSnapshot {
            decisions: self.decisions,
            step: self.step,
            workers,
            arrivals,
            clients: self.dedup.image(),
            job: self.job.as_ref().map(Ledger::image),
            previous_job: self.previous_job.as_ref().map(Ledger::image),
            changes: self.changes.clone(),
            ..self.tables.image()
        };
        self.run(ShardWork::cut(cut, image, self.tables.with_snapshots().cloned().collect()));
    }

    /// The state that `image` shows. Load the [tables](Self::tables) into the backends,
    /// [replay](Self::replay) what came after, and then [resume](Self::resume).
    pub fn restore(config: Config, mut image: StateSnapshot) -> Result<Self> {
        let mut this = Self::new(config)?;
        ensure(are_plausible(&[image.decisions, image.step.0]), "so many steps")?;
        this.tables.recover(&mut image)?;
        (this.decisions, this.step, this.changes) = (image.decisions, image.step, image.changes);
        this.roster.restore(image.workers, image.arrivals)?;

        let mut members: BTreeSet<_> =
            this.roster.members().map(|member| this.roster.client(member)).collect();
        for StoredClient { client, floor, answers } in image.clients {
            ensure(!this.dedup.knows(client), "one client twice")?;
            this.dedup.open(client, floor);
            for (sequence, effect) in answers {
                this.dedup.restore(client, PushId { sequence, answered_below: floor }, effect);
            }
            if !members.remove(&Some(client)) {
                this.dedup.retire(client);
            }
        }
        ensure(members.is_empty(), "a member without its answers")?;

        let ledger = |job| Ledger::restore(job, config.consistency.sync_workers());
        this.job = image.job.map(ledger).transpose()?;
        this.previous_job = image.previous_job.map(ledger).transpose()?;
        ensure(this.previous_job.as_ref().is_none_or(|job| !job.is_running()), "two running jobs")?;
        Ok(this)
    }

    /// Makes the next decision again. The result has nobody to answer; run it and finish it.
    pub fn replay(&mut self, decision: LogRecord, values: &[u8]) -> Result<ShardWork<W>> {
        if decision.epoch != self.tables.epoch {
            return Err(Error::invalid(
                "it belongs to another history than the checkpoint or the records before it",
            ));
        }
        let (mut values, mut changes) = (Values(values), Vec::new());
        for entry in decision.changes {
            changes.push(self.replay_change(entry, &mut values)?);
        }
        ensure(values.0.is_empty(), "values without their decision")?;
        decision.notes.into_iter().try_for_each(|note| self.replay_note(note))?;
        self.decisions += 1;
        if !changes.is_empty() {
            self.note_change();
        }
        Ok(ShardWork::new(changes))
    }

    /// Starts the epoch of its config. Members get fresh leases, and all tasks that are not done are
    /// handed out again.
    pub fn resume(&mut self, now: Duration) {
        let epoch = self.config.epoch;
        self.note(|_| ControlEvent::Started { epoch });
        self.settle_notes();
        self.tables.begin_epoch(epoch);
        self.now = now;
        self.roster.renew_all(now);
        self.job.iter_mut().for_each(Ledger::open_step);
        self.advance();
    }

    /// How many decisions have been made over all runs of the server. It rises with every change.
    pub fn decisions(&self) -> u64 {
        self.decisions
    }

    /// The live tables in the order of their creation, then those of each [snapshot](Table::snapshot), and
    /// whether each has a kept copy.
    pub fn tables(&self) -> impl Iterator<Item = (&Arc<Table>, bool)> {
        self.tables.with_snapshots().map(|table| (table, self.tables.has_kept(table)))
    }

    /// What its statistics say of the tables.
    pub fn table_stats(&self) -> Vec<TableStats> {
        self.tables.stats()
    }

    /// The bytes that the tables take.
    pub fn memory_bytes(&self) -> u64 {
        self.tables.memory.table_bytes()
    }

    /// Its memory limit, against which the driver counts requests.
    pub fn memory(&self) -> &Arc<Memory> {
        &self.tables.memory
    }

    /// For each run that has changed a table, the last such change, oldest first.
    pub fn changes(&self) -> &[Position] {
        &self.changes
    }

    /// Records that the latest decision changes a table.
    pub(super) fn note_change(&mut self) {
        let epoch = self.tables.epoch;
        self.changes.pop_if(|last| last.epoch == epoch);
        self.changes.drain(..self.changes.len().saturating_sub(MAX_RECOVERED_RUNS - 1));
        self.changes.push(Position { epoch, decisions: self.decisions });
    }

    fn table(&self, id: TableId, must_be_rows: bool) -> Result<Arc<Table>> {
        let table = self.tables.get(id).filter(|table| table.is_rows() || !must_be_rows);
        ensure(table.is_some(), "a change of a table that it did not have")?;
        Ok(table.expect("just checked").clone())
    }

    fn replay_change(&mut self, entry: Entry, values: &mut Values<'_>) -> Result<TableMutation> {
        let hasher = self.validator().hasher;
        let (table, operation) = match entry {
            Entry::Create(form) => {
                form.check()?;
                let initial = match &form.own_layout() {
                    Layout::Dense { dtype, shape } | Layout::Buffer { dtype, shape } => {
                        Some(values.tensor(*dtype, shape)?)
                    }
                    Layout::Rows { .. } => None,
                };
                return Ok(TableMutation::Create { table: self.tables.add(form)?, initial });
            }
            Entry::Step { table, rates, terms } => {
                let table = self.table(table, false)?;
                table
                    .optimizer()
                    .map_or(ensure(rates == Rates::default(), "a buffer's rates"), |optimizer| {
                        rates.check(optimizer)
                    })?;
                let mut step = self.tables.step(table, rates);
                for (slot, TermEntry { scale, rows }) in terms.into_iter().enumerate() {
                    step.terms.push(Term {
                        gradient: values.gradient(&step.table, rows, &hasher)?,
                        scale,
                        slot,
                    });
                }
                return Ok(TableMutation::Step(step));
            }
            Entry::Keep { table } => {
                return Ok(self.tables.keep(vec![self.table(table, false)?])?.remove(0));
            }
            Entry::Assign { table, rows } => {
                let table = self.table(table, false)?;
                (table.clone(), EditOp::Assign(values.gradient(&table, rows, &hasher)?))
            }
            Entry::Manage(action) => {
                action.check()?;
                // It was admitted by counts of rows that may have lagged, and must not be refused by exact ones.
                let limit = self.memory().set_limit(u64::MAX);
                let managed = self.tables.manage(action, self.step);
                self.memory().set_limit(limit);
                return Ok(managed?.0);
            }
            Entry::Overwrite { table, rows } => {
                let table = self.table(table, false)?;
                (table.clone(), EditOp::Overwrite(values.gradient(&table, rows, &hasher)?))
            }
            Entry::SetState { table, rows, steps } => {
                ensure(are_plausible(&[steps]), "so many steps")?;
                let (table, keys) = (self.table(table, false)?, values.keys(rows)?.into());
                let states = States::new(
                    &table,
                    keys,
                    values.tensor(table.dtype(), &[rows, table.state_len()])?,
                )?;
                (table, EditOp::SetState { states, steps })
            }
            Entry::Trained { table, rows, steps } => {
                ensure(steps > 0 && are_plausible(&[steps]), "such a run")?;
                let table = self.table(table, true)?;
                let records = values.records(&table, rows, &hasher)?;
                (table, EditOp::Trained { records, steps })
            }
            Entry::Delete { table, rows } => {
                let keys = Keys(KeysByShard::new(&values.keys(rows)?, self.config.shards));
                (self.table(table, true)?, EditOp::Delete(keys))
            }
            Entry::Clear { table } => (self.table(table, true)?, EditOp::Clear),
        };
        Ok(self.tables.edit(table, operation).0)
    }

    fn replay_note(&mut self, note: ControlEvent) -> Result<()> {
        match note {
            ControlEvent::Started { epoch } => self.tables.begin_epoch(epoch),
            ControlEvent::Joined { worker, client, next_sequence, clock } => {
                ensure(self.roster.client(&worker).is_none(), "one member twice")?;
                self.roster.add(&worker, client, clock, self.now)?;
                self.dedup.open(client, next_sequence);
            }
            ControlEvent::Removed { worker, presence } => {
                let client = self.roster.client(&worker).filter(|_| presence != Presence::Member);
                ensure(client.is_some(), "the removal of a stranger")?;
                self.roster.remove(&worker, presence);
                self.dedup.retire(client.expect("just checked"));
            }
            ControlEvent::Stepped { pushes, is_round } => self.replay_step(pushes, is_round)?,
            ControlEvent::Edited { client, id, version } => {
                self.dedup.restore(client, id, Effect::Edited(version))
            }
            ControlEvent::Returned { worker, first, tasks } => {
                let mut indices = first.index..first.index.saturating_add(tasks);
                indices.try_for_each(|index| self.replay_task(Task { index, ..first }))?;
                self.count_run(&worker, tasks);
            }
            ControlEvent::Job(image) => {
                let job = Ledger::restore(image, self.config.consistency.sync_workers())?;
                let number = job.number;
                if let Some(earlier) =
                    self.job.replace(job).filter(|earlier| earlier.number != number)
                {
                    ensure(!earlier.is_running(), "two running jobs")?;
                    self.previous_job = Some(earlier);
                }
            }
            ControlEvent::Attached { worker, job } => self
                .roster
                .member_mut(&worker)
                .into_iter()
                .for_each(|member| member.job = Some(job)),
        }
        Ok(())
    }

    fn replay_step(&mut self, pushes: Vec<Contribution>, is_round: bool) -> Result<()> {
        let participants = || pushes.iter().map(|push| push.worker.clone()).collect();
        let round =
            is_round.then(|| RoundReport { round: self.step, participants: participants() });
        self.step = self.step.next();
        for Contribution { worker, id, task, clock, versions } in pushes {
            if let Some((client, id)) = id {
                self.dedup.restore(client, id, Effect::Applied { versions, round: round.clone() });
                self.roster.member_mut(&worker).into_iter().for_each(|member| member.clock = clock);
            }
            task.map_or(Ok(()), |task| self.replay_task(task))?;
        }
        Ok(())
    }

    fn replay_task(&mut self, task: Task) -> Result<()> {
        ensure(self.running_job().is_some(), "a task without its job")?;
        self.job.as_mut().expect("just checked").replay(task)
    }
}
