//! Applies a log record: the one way in which a server follows a history that was decided earlier.

use std::sync::Arc;

use super::group::StagedPart;
use super::state::Ledger;
use super::{Sequencer, Waiter};
use crate::base::{Error, Layout, Result, Task};
use crate::format::{
    Contribution, ControlEvent, Effect, Entry, LogRecord, StoredPart, StoredRound, TermEntry,
    are_plausible, ensure,
};
use crate::hardware::OneThread;
use crate::optimizer::Rates;
use crate::protocol::{Metrics, Presence, RoundReport};
use crate::shard::{ShardWork, StagedWrite, TableMutation, Term, Values};
use crate::table::{KeysByShard, Table, TableId};
use crate::validate::{EditOp, GradientCheck, Keys, States};

impl<W: Waiter> Sequencer<W> {
    /// Applies the next record of a log, with the `values` that follow it. Run the returned work on the shards and
    /// finish it; it has no calls to answer.
    pub fn apply_record(&mut self, record: LogRecord, values: &[u8]) -> Result<ShardWork<W>> {
        if record.epoch != self.tables.epoch {
            return Err(Error::invalid(
                "it belongs to another history than the checkpoint or the records before it",
            ));
        }
        let mut work = self.read_values(values, |this, values| {
            let mut admit = |entry: Entry| {
                let clock = if let Entry::Step { clock, .. } = entry { Some(clock) } else { None };
                let proposal = this.read_mutation(entry, values)?;
                this.tables.admit(proposal, clock, this.step)
            };
            let mutations = record.changes.into_iter().map(&mut admit).collect::<Result<_>>()?;
            let mut work = ShardWork::mutate(mutations, Vec::new());
            record
                .events
                .into_iter()
                .try_for_each(|event| this.replay_event(event, values, &mut work))?;
            Ok(work)
        })?;
        work.merge(&OneThread);
        self.log.append(self.tables.epoch, work.changes_a_table());
        Ok(work)
    }

    /// Takes in the parts that a checkpoint has [stored](crate::advanced::StagedParts::write).
    pub fn load_staged(&mut self, bytes: &[u8]) -> Result<()> {
        let mut halves = bytes.splitn(2, |&byte| byte == b'\n');
        let parts =
            halves.next().and_then(|line| serde_json::from_slice::<Vec<StoredPart>>(line).ok());
        ensure(parts.is_some(), "such staged parts")?;
        self.read_values(halves.next().unwrap_or_default(), |this, values| {
            parts.into_iter().flatten().try_for_each(|part| this.replay_part(part, values))
        })
    }

    /// Has `read` read all of `bytes`.
    fn read_values<T>(
        &mut self,
        bytes: &[u8],
        read: impl FnOnce(&mut Self, &mut Values<'_>) -> Result<T>,
    ) -> Result<T> {
        let (worker, hasher) = (&"journal".into(), &self.validator().hasher);
        let mut values =
            Values { unread: bytes, check: GradientCheck { worker, hasher, threads: &OneThread } };
        let result = read(self, &mut values)?;
        ensure(values.unread.is_empty(), "values without their record").map(|()| result)
    }

    fn replay_part(
        &mut self,
        StoredPart { id, changes }: StoredPart,
        values: &mut Values<'_>,
    ) -> Result<()> {
        let before = values.unread.len();
        let mutations = changes.into_iter().map(|entry| self.read_mutation(entry, values));
        let write = StagedWrite::new(id, mutations.collect::<Result<_>>()?);
        let memory = self.memory().count_request((before - values.unread.len()) as u64);
        self.group.staging.take(id);
        self.group.staging.0.push(StagedPart::recovered(write, memory));
        Ok(())
    }

    fn table(&self, id: TableId, must_be_rows: bool) -> Result<Arc<Table>> {
        let table = self.tables.get(id).filter(|table| table.is_rows() || !must_be_rows);
        ensure(table.is_some(), "a change of a table that it did not have")?;
        Ok(table.expect("just checked").clone())
    }

    /// The mutation that `entry` proposes.
    fn read_mutation(&self, entry: Entry, values: &mut Values<'_>) -> Result<TableMutation> {
        let (table, operation) = match entry {
            Entry::Create(schema) => {
                schema.check()?;
                let initial = match &schema.own_layout() {
                    Layout::Dense { dtype, shape } | Layout::Buffer { dtype, shape } => {
                        Some(values.tensor(*dtype, shape)?)
                    }
                    Layout::Rows { .. } => None,
                };
                return Ok(TableMutation::Create { table: self.tables.propose(schema)?, initial });
            }
            Entry::Step { table, rates, terms, expire_through, .. } => {
                let table = self.table(table, false)?;
                match table.optimizer() {
                    Some(optimizer) => rates.check(optimizer)?,
                    None => ensure(rates == Rates::default(), "a buffer's rates")?,
                }
                let term = |(slot, TermEntry { scale, rows })| {
                    Ok(Term { gradient: values.gradient(&table, rows)?, scale, slot })
                };
                let terms = terms.into_iter().enumerate().map(term).collect::<Result<_>>()?;
                return Ok(TableMutation::proposed_step(table, rates, terms, expire_through));
            }
            Entry::Keep { table } => return Ok(TableMutation::Keep(self.table(table, false)?)),
            Entry::Assign { table, rows } => {
                let table = self.table(table, false)?;
                (table.clone(), EditOp::Assign(values.gradient(&table, rows)?))
            }
            Entry::Manage(action) => {
                action.check()?;
                return Ok(TableMutation::Manage(action, Vec::new()));
            }
            Entry::Overwrite { table, rows } => {
                let table = self.table(table, false)?;
                (table.clone(), EditOp::Overwrite(values.gradient(&table, rows)?))
            }
            Entry::SetState { table, rows, steps } => {
                ensure(are_plausible(&[steps]), "so many steps")?;
                let (table, keys) = (self.table(table, false)?, values.keys(rows)?.into());
                let states = values.tensor(table.dtype(), &[rows, table.state_len()])?;
                let states = States::new(&table, keys, states)?;
                (table, EditOp::SetState { states, steps })
            }
            Entry::Trained { table, rows, steps } => {
                ensure(steps > 0 && are_plausible(&[steps]), "such a run")?;
                let table = self.table(table, true)?;
                let records = values.records(&table, rows)?;
                (table, EditOp::Trained { records, steps })
            }
            Entry::Delete { table, rows } => {
                let table = self.table(table, true)?;
                let keys = Keys(KeysByShard::new(&values.keys(rows)?, table.placement));
                (table, EditOp::Delete(keys))
            }
            Entry::Expire { table, through } => {
                (self.table(table, true)?, EditOp::Expire { through })
            }
            Entry::Clear { table } => (self.table(table, true)?, EditOp::Clear),
        };
        Ok(TableMutation::proposed_edit(table, operation))
    }

    /// An entry that a follower has applied becomes the record's `work`.
    fn replay_event(
        &mut self,
        event: ControlEvent,
        values: &mut Values<'_>,
        work: &mut ShardWork<W>,
    ) -> Result<()> {
        match event {
            ControlEvent::Enlisted { place, key } => {
                place.check()?;
                self.group.enlist(place, key)
            }
            ControlEvent::Ordered { server, entry, applied } => {
                let log = self.group.log(server);
                ensure(log.is_some(), "an entry for a server that it did not lead")?;
                let log = log.expect("just checked");
                log.trim(applied);
                log.push(self.tables.epoch, entry)
            }
            ControlEvent::Staged(part) => self.replay_part(part, values)?,
            ControlEvent::Followed(entry) => {
                ensure(
                    !work.changes_a_table() && entry.after == self.group.progress.position,
                    "such an entry",
                )?;
                *work = self.follow(&entry)?
            }
            ControlEvent::Started { epoch } => self.begin_epoch(epoch),
            ControlEvent::Led(lineage) => {
                ensure(are_plausible(&[lineage.term]), "such a term")?;
                self.lineage = lineage.into()
            }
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
            ControlEvent::Stepped { pushes, is_round, round } => {
                self.replay_step(pushes, is_round, round)?
            }
            ControlEvent::Evaluated { worker, step, weight, metrics } => {
                self.rounds.evaluate(worker, step, (weight, metrics))?
            }
            ControlEvent::Edited { client, id, version } => {
                self.dedup.restore(client, id, Effect::Edited(version))
            }
            ControlEvent::Returned { worker, first, tasks } => {
                let mut indices = first.index..first.index.saturating_add(tasks);
                indices.try_for_each(|index| self.replay_task(Task { index, ..first }))?;
                self.count_run(&worker, tasks);
            }
            ControlEvent::Job(stored) => {
                let job = Ledger::restore(stored, self.mode.step_width())?;
                let number = job.stored.number;
                if let Some(earlier) =
                    self.job.replace(job).filter(|earlier| earlier.stored.number != number)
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

    fn replay_step(
        &mut self,
        pushes: Vec<Contribution>,
        is_round: bool,
        stored: Option<Box<StoredRound>>,
    ) -> Result<()> {
        let participants = || pushes.iter().map(|push| push.worker.clone()).collect();
        let of_format_1 =
            || is_round.then(|| RoundReport::new(self.step, participants(), Metrics::new()));
        let round = stored.as_ref().map(|stored| stored.report.clone()).or_else(of_format_1);
        if let Some(stored) = stored {
            self.rounds.push(*stored)
        }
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
