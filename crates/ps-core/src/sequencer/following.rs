//! Has a server of a group hold the parts of calls, and has a follower run them in the order of the first server's log.
//!
//! Everything that can refuse a part comes before its receipt, and nothing but an entry of the log applies or drops it.

use std::mem;
use std::sync::Arc;

use super::group::StagedPart;
use super::state::{AwaitedRead, Delivery, PendingCall, Room};
use super::{Sequencer, Waiter};
use crate::base::{Error, Position, Result};
use crate::format::{ControlEvent, GroupChange, GroupEntry, LeftOut, StateSnapshot, ensure};
use crate::hardware::{Threads, for_each};
use crate::memory::Reservation;
use crate::optimizer::Rates;
use crate::protocol::{
    Batch, CallId, CheckpointMark, GroupOutcome, Pulled, Receipt, Report, Response, Sealed,
    TableAction,
};
use crate::shard::{Measurement, RobustMerge, ShardWork, StagedWrite, TableMutation, Term};
use crate::table::{KeysByShard, TableSchema};
use crate::validate::{EditOp, Gradient, Keys, PushBody, ValidatedRequest};

impl<W: Waiter> Sequencer<W> {
    /// Holds a part of `bytes`, and answers with its receipt once it is durable.
    pub(super) fn stage(
        &mut self,
        call: PendingCall<W>,
        id: CallId,
        request: ValidatedRequest,
        bytes: u64,
    ) {
        let (server, key) = (call.caller.place.index, self.group.key);
        let checked = match (&self.group.progress.fault, key) {
            (Some(fault), _) => Err(fault.clone()),
            (None, None) => Err(Error::try_again([server])),
            (None, Some(_)) => self.check_part(&request),
        };
        let (mutations, Room { reservation, early_expiries }) = match checked {
            Ok(checked) => checked,
            Err(error) => return self.reply(call, Err(error)),
        };
        let write = StagedWrite::new(id, mutations);
        let early_expiries =
            early_expiries.iter().map(|(table, through)| (table.name.clone(), *through)).collect();
        let (run, applied) = (self.tables.epoch, self.group.progress.position.log_len);
        let receipt = Receipt { id, server, run, applied, early_expiries, products: Vec::new() };
        let answer = move |receipt: &Receipt| {
            Response::Done.with(GroupOutcome::Receipt(Sealed::new(receipt, key)))
        };
        let (response, traffic) = (answer(&receipt), request.push_body().map(PushBody::traffic));
        // The first server's own part is in its record of the step, and a commit that finds the part gone is tried again.
        let follows = call.caller.place.follows();
        if follows {
            self.group.staging.take(id);
            self.log_event(|_| ControlEvent::Staged(write.to_stored()));
        }
        if self.group.staging.get(id).is_none() {
            self.group.staging.0.push(StagedPart {
                write: write.clone(),
                request: (!follows).then_some(request),
                member: call.caller.client.map(|client| (call.caller.worker.clone(), client)),
                since: self.now,
                deadline: call.deadline,
                traffic: traffic.unwrap_or_default(),
                memory: [self.memory().count_request(bytes), reservation],
            });
        }
        let merge = self.mode.merge().filter(|merge| merge.needs_whole_sums() && traffic.is_some());
        let measurement = merge.map(|merge| {
            let staged = self.group.staging.0.iter().map(|part| &part.write);
            let others = staged.filter(|other| other.id == id || merge.strategy.faulty().is_some());
            let (write, others): (_, Vec<_>) = (write.clone(), others.cloned().collect());
            Measurement(Box::new(move |threads| {
                answer(&Receipt { products: products(&write, &others, threads), ..receipt })
            }))
        });
        let journaled = if follows { write } else { StagedWrite::new(id, Vec::new()) };
        self.commit_answer(
            ShardWork::stage(journaled, measurement),
            call,
            Ok(response),
            Vec::new(),
        );
    }

    /// The values of a part, and the memory for applying it. Fails if this server could not apply it.
    fn check_part(&mut self, request: &ValidatedRequest) -> Result<(Vec<TableMutation>, Room)> {
        let (mutations, reservation) = match request {
            ValidatedRequest::Push { body, .. } => {
                let body = body.as_ref().map_err(Error::clone)?;
                let step = |gradient: &Gradient| {
                    let terms = vec![Term { gradient: gradient.clone(), scale: 1.0, slot: 0 }];
                    TableMutation::proposed_step(gradient.table.clone(), Rates::default(), terms, 0)
                };
                let room =
                    if self.group.follows() { self.make_room(body)? } else { Room::default() };
                return Ok((
                    body.updates.iter().map(|update| step(&update.gradient)).collect(),
                    room,
                ));
            }
            ValidatedRequest::Edit { body, .. } => {
                let body = body.as_ref().map_err(Error::clone)?;
                let edit = TableMutation::proposed_edit(body.table.clone(), body.operation.clone());
                (vec![edit], self.tables.room_for_edit(&body.table, &body.operation)?)
            }
            ValidatedRequest::CreateTable(spec) => {
                let spec = self.with_outer_optimizer(spec.clone())?;
                let table = self.tables.propose(spec.schema)?;
                let is_new = self.tables.named(&table.name).is_err();
                let room = if is_new {
                    self.tables.room_for_table(&table, 0)?
                } else {
                    Reservation::default()
                };
                (vec![TableMutation::Create { table, initial: spec.initial }], room)
            }
            ValidatedRequest::Manage { action, .. } => {
                (Vec::new(), self.tables.room_for_action(action)?)
            }
            ValidatedRequest::Review(review) => {
                (Vec::new(), self.tables.room_to_keep(&review.effects.keep)?)
            }
            _ => Default::default(),
        };
        Ok((mutations, Room { reservation, early_expiries: Vec::new() }))
    }

    /// Holds a read until the log reaches its place.
    pub(super) fn await_read(
        &mut self,
        mut call: PendingCall<W>,
        id: CallId,
        request: ValidatedRequest,
    ) {
        match (self.group.progress.is_at_place_of(id), self.held.check_room()) {
            (Some(true), _) => self.serve_read(AwaitedRead { call, request }),
            (Some(false), _) => self.reply(call, Err(Error::try_again([]))),
            (None, Err(error)) => self.reply(call, Err(error)),
            (None, Ok(())) => {
                self.held.begin(&mut call, self.now);
                if let Some(earlier) = self.held.reads.insert(id, AwaitedRead { call, request }) {
                    self.reply(earlier.call, Err(Error::try_again([])));
                }
            }
        }
    }

    /// Serves the read `id` if its `place` is the follower's position, and otherwise has it tried again.
    pub(super) fn release_read(&mut self, id: CallId, place: Option<Position>) {
        match self.held.reads.remove(&id) {
            Some(read) if place == Some(self.group.progress.position) => self.serve_read(read),
            Some(read) => self.reply(read.call, Err(Error::try_again([]))),
            None => self.group.progress.note_place(id, place),
        }
    }

    fn serve_read(&mut self, AwaitedRead { call, request }: AwaitedRead<W>) {
        let place = GroupOutcome::ReadAt(self.group.progress.position);
        match (self.check_tables(&request), request) {
            (Err(error), _) => self.reply(call, Err(error)),
            (Ok(()), ValidatedRequest::Pull { reads, .. }) => match self
                .tables
                .check_readable(&reads, &call.caller.worker)
            {
                Ok(()) => {
                    let response = Response::Pulled(Pulled::new(self.step, Vec::new()));
                    self.commit_answer(ShardWork::empty(), call, Ok(response.with(place)), reads)
                }
                Err(error) => self.reply(call, Err(error)),
            },
            (Ok(()), ValidatedRequest::OpenView { view, tables }) => {
                let opened = self.open_view(view, tables);
                self.commit_for(call, opened.map(|(work, response)| (work, response.with(place))))
            }
            (Ok(()), other) => unreachable!("only a read is awaited, not {other:?}"),
        }
    }

    /// Applies a batch, and reports once the shards have run it. The first server limits the unreported entries, and so the
    /// shards' queues.
    pub(super) fn deliver(&mut self, mut delivery: Delivery<W>) {
        match self.follow_batch(
            &delivery.batch,
            &mut delivery.read,
            delivery.call.caller.place.index,
        ) {
            Ok(true) => {
                let Delivery { call, batch, .. } = delivery;
                let (progress, waiting) =
                    (&self.group.progress, self.group.staging.waiting(self.now));
                let has_overdue = waiting.iter().any(|part| part.is_overdue);
                let report = Report {
                    server: call.caller.place.index,
                    run: self.tables.epoch,
                    answers: batch.run,
                    position: progress.position,
                    checkpoint: if self.config.has_checkpoints {
                        progress.checkpoints.last().copied()
                    } else {
                        Some(progress.position.log_len)
                    },
                    waiting,
                };
                let response = Response::Done
                    .with(GroupOutcome::Report(Sealed::new(&report, self.group.key), has_overdue));
                self.commit_answer(
                    ShardWork::after((0..self.config.shards).collect()),
                    call,
                    Ok(response),
                    Vec::new(),
                );
            }
            Ok(false) => self.held.hold_delivery(delivery),
            Err(error) => {
                delivery.read.inspect(|&id| self.release_read(id, None));
                self.reply(delivery.call, Err(error));
            }
        }
    }

    /// Returns whether the batch is done with, which it is not while the follower pauses for a checkpoint.
    fn follow_batch(
        &mut self,
        batch: &Batch,
        read: &mut Option<CallId>,
        server: usize,
    ) -> Result<bool> {
        let out_of_step = |cause: &str| Error::OutOfStep { server, cause: cause.into() };
        self.group.progress.fault.clone().map_or(Ok(()), Err)?;
        let known = self.group.progress.position.log_len.checked_sub(batch.start);
        let known = known.ok_or_else(|| out_of_step("it has lost changes that it had applied"))?;
        for sealed in batch.entries.iter().skip(known as usize) {
            let entry = sealed.open::<GroupEntry>(self.group.key);
            let entry = entry.filter(|entry| {
                (entry.server, entry.after) == (server, self.group.progress.position)
            });
            let mut entry = entry
                .ok_or_else(|| out_of_step("the first server's log does not continue its own"))?;
            for id in mem::take(&mut entry.reads) {
                self.release_read(id, Some(entry.after));
            }
            if self.pauses(entry.checkpoint.as_deref()) {
                return Ok(false);
            }
            let mut work = self.follow(&entry).map_err(|error| {
                self.group
                    .progress
                    .fault
                    .insert(out_of_step(&format!("it cannot apply a change: {error}")))
                    .clone()
            })?;
            work.is_followed = true;
            self.log_event(|_| ControlEvent::Followed(entry));
            self.commit(work);
        }
        read.take().inspect(|&id| self.release_read(id, Some(batch.end)));
        let mark =
            batch.checkpoint.as_ref().and_then(|mark| mark.open::<CheckpointMark>(self.group.key));
        let mark = mark
            .filter(|mark| (mark.server, mark.position) == (server, self.group.progress.position));
        Ok(mark.is_none_or(|mark| !self.pauses(Some(&mark.common))))
    }

    /// Whether the follower must stay at its position. `checkpoint` asks for a checkpoint here, and names those to keep.
    fn pauses(&mut self, checkpoint: Option<&[u64]>) -> bool {
        if let Some(common) = checkpoint.filter(|_| self.config.has_checkpoints) {
            self.group.progress.pause_for_checkpoint(common);
        }
        self.group.progress.pause.is_some()
    }

    /// Returns a position, once, when this follower has paused there for a checkpoint of its group. The driver must then
    /// [take a snapshot](Self::handle_snapshot) if it can, and in any case [end the pause](Self::end_pause).
    pub fn poll_pause(&mut self) -> Option<u64> {
        let progress = &mut self.group.progress;
        (!mem::replace(progress.pause.as_mut()?, true)).then_some(progress.position.log_len)
    }

    /// Goes on applying the group's log, if the follower still pauses at `position`.
    pub fn end_pause(&mut self, position: u64) {
        if self.group.progress.position.log_len == position {
            self.group.progress.pause = None;
            for delivery in mem::take(&mut self.held.deliveries) {
                self.deliver(delivery);
            }
        }
    }

    /// Applies the entries that the `first` server of its group has stored for this follower. This is for a stopped group,
    /// which has no client to deliver them.
    pub fn catch_up_with(&mut self, first: &StateSnapshot) -> Result<()> {
        let server = self.group.place.map_or(0, |place| place.index);
        let Some(log) = first.log_of(server) else { return Ok(()) };
        let entries = log.entries.iter().map(|(_, entry)| entry.clone()).collect();
        let batch = Batch {
            run: first.epoch,
            start: log.applied.log_len,
            entries,
            end: log.end(),
            checkpoint: None,
        };
        self.follow_batch(&batch, &mut None, server).map(drop)
    }

    /// Admits the next entry of the follower's log, whether it is delivered or replayed.
    pub(super) fn follow(&mut self, entry: &GroupEntry) -> Result<ShardWork<W>> {
        let mut find = |id| self.group.staging.get(id).map(|part| part.write.clone());
        let parts: Vec<_> = entry.parts.iter().map(|id| id.map(&mut find)).collect();
        let proposals =
            entry.changes.iter().filter_map(|change| self.propose(change, &parts).transpose());
        let mut proposals: Vec<_> = proposals.collect::<Result<_>>()?;
        // Format version 1 may have a table that only some servers have dropped.
        if let [
            GroupChange::Create(TableSchema { name, .. })
            | GroupChange::Manage(TableAction::Rename(_, name)),
        ] = &entry.changes[..]
            && self.tables.named(name).is_ok()
        {
            proposals.insert(0, TableMutation::Manage(TableAction::Drop(name.clone()), Vec::new()));
        }

        let mut memory = Vec::<Reservation>::new();
        for part in entry.parts.iter().filter_map(|&id| self.group.staging.take(id?)) {
            let [pushed, saved] = if proposals.is_empty() { [0; 2] } else { part.traffic };
            self.totals.bytes_pushed += pushed;
            self.totals.bytes_saved += saved;
            memory.extend(part.memory);
        }
        self.step = entry.step;
        let mutations =
            proposals.into_iter().map(|proposal| self.tables.admit(proposal, None, self.step));
        let mutations = mutations.collect::<Result<_>>()?;
        self.group.progress.position =
            Position { epoch: entry.run, log_len: entry.after.log_len + 1 };
        let merge = entry.merge.clone().map(|(strategy, weights, clips)| RobustMerge {
            strategy,
            weights,
            clips,
            is_chosen: entry.is_chosen,
            left_out: LeftOut::default(),
        });
        Ok(ShardWork::mutate(mutations, memory).merged_by(merge))
    }

    /// Joins a change with its values. A slot of `parts` has `None` if its call staged nothing here, and `Some(None)` if
    /// the part is lost.
    #[expect(clippy::option_option, reason = "a part may be absent or lost")]
    fn propose(
        &self,
        change: &GroupChange,
        parts: &[Option<Option<StagedWrite>>],
    ) -> Result<Option<TableMutation>> {
        let part = |slot: usize| match parts.get(slot) {
            Some(Some(None)) => Err(Error::invalid("it has lost the values")),
            part => Ok(part.and_then(|part| part.as_ref()?.as_ref())),
        };
        let staged = || Ok::<_, Error>(part(0)?.and_then(|part| part.mutations.first()));
        let edit = |name, operation| {
            Ok::<_, Error>(TableMutation::proposed_edit(self.tables.named(name)?, operation))
        };
        Ok(Some(match change {
            GroupChange::Create(schema) => {
                let (table, mut initial) = (self.tables.propose(schema.clone())?, None);
                if let Some(TableMutation::Create { table: staged, initial: values }) = staged()? {
                    initial = values.clone().filter(|_| staged.layout == table.layout);
                }
                ensure(
                    initial.is_some() || table.tile_count() == 0,
                    "a tensor without its values",
                )?;
                TableMutation::Create { table, initial }
            }
            GroupChange::Step { table, rates, terms, expire_through } => {
                let table = self.tables.named(table)?;
                let term = |&(slot, scale): &(usize, f64)| {
                    let staged = part(slot)?
                        .and_then(|part| part.gradient(table.id))
                        .filter(|staged| Arc::ptr_eq(&staged.table, &table));
                    // An empty term keeps the sum's arithmetic the same as on one server.
                    Ok(Term {
                        gradient: staged.cloned().unwrap_or_else(|| Gradient::zero(table.clone())),
                        scale,
                        slot,
                    })
                };
                let terms = terms.iter().map(term).collect::<Result<_>>()?;
                TableMutation::proposed_step(table, *rates, terms, *expire_through)
            }
            GroupChange::Edit(name) => match (self.tables.named(name)?, staged()?) {
                (table, Some(TableMutation::Edit(staged)))
                    if Arc::ptr_eq(&staged.table, &table) =>
                {
                    edit(name, staged.operation.clone())?
                }
                (table, _) => {
                    ensure(table.is_rows(), "an edit without its values")?;
                    edit(name, EditOp::Delete(Keys(KeysByShard::new(&[], table.placement))))?
                }
            },
            &GroupChange::Expire(ref name, through) => edit(name, EditOp::Expire { through })?,
            GroupChange::Clear(name) => edit(name, EditOp::Clear)?,
            GroupChange::Keep(name) => TableMutation::Keep(self.tables.named(name)?),
            // Format version 1 may have a table that only some servers have created.
            GroupChange::Manage(TableAction::Drop(name) | TableAction::Rename(name, _))
                if self.tables.named(name).is_err() =>
            {
                return Ok(None);
            }
            GroupChange::Manage(action) => TableMutation::Manage(action.clone(), Vec::new()),
        }))
    }
}

/// The dot product of `write` with each of `others`.
fn products(
    write: &StagedWrite,
    others: &[StagedWrite],
    threads: &dyn Threads,
) -> Vec<(CallId, [f64; 2])> {
    let mut products: Vec<_> = others.iter().map(|other| (other.id, [0.0; 2])).collect();
    let values = if others.len() > 1 { usize::MAX } else { 0 };
    for_each(
        threads,
        values,
        products.iter_mut().zip(others),
        |(): &mut (), ((_, sums), other)| *sums = write.dot(other),
    );
    products
}
