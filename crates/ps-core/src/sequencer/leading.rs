//! Has the first server of a group judge each call as a lone server would, and order it for the followers.
//!
//! A commit brings a receipt for each part that the call has staged. The call then takes the path of any other, and
//! whatever it changes becomes an entry in the log of each follower that holds a part of those tables. Every part that a
//! commit names is either applied or dropped by an entry. This keeps the promise that a push applies whole across servers.

use std::mem;

use super::group::FollowerLog;
use super::state::{AcceptedPush, GroupParts, PendingCall};
use super::{Sequencer, Waiter};
use crate::averaging::Merge;
use crate::base::{Error, Place, Result};
use crate::format::{ControlEvent, GroupChange, GroupEntry};
use crate::protocol::{
    CallId, Commit, GroupKey, GroupOutcome, News, Receipt, Report, Response, Sealed, WaitingPart,
};
use crate::shard::{RobustMerge, ShardWork, TableMutation};
use crate::table::TableSchema;
use crate::validate::{EditOp, ValidatedRequest, clip};

impl<W: Waiter> Sequencer<W> {
    /// Makes the server one of a group, with the `given` key or else its own.
    pub(super) fn enlist(&mut self, place: Place, given: Option<GroupKey>) -> Response {
        if !self.group.is_new() || self.group.progress.position.log_len > 0 {
            return Response::Done.with(GroupOutcome::Key(None));
        }
        let key = given.or(self.group.key).unwrap_or(self.config.group_key);
        if self.group.key != Some(key) {
            self.group.enlist(place, key);
            self.log_event(|_| ControlEvent::Enlisted { place, key });
        }
        Response::Done.with(GroupOutcome::Key(Some(key)))
    }

    /// Judges a call of a group. `tables` says whether the request's tables are the server's current ones.
    pub(super) fn commit_call(
        &mut self,
        mut call: PendingCall<W>,
        request: ValidatedRequest,
        commit: Commit,
        tables: Result<()>,
    ) {
        let Commit { id, after, receipts, readers, reports, refusal } = commit;
        let receipts =
            receipts.iter().filter_map(|receipt| receipt.open::<Receipt>(self.group.key));
        let receipts: Vec<_> = receipts.filter(|receipt| receipt.id == id).collect();
        let is_staged = receipts.iter().any(|receipt| receipt.server == 0);
        let staged =
            self.group.staging.get(id).filter(|_| is_staged).and_then(|part| part.request.take());
        let is_lost = is_staged && staged.is_none();
        let mut request = staged.unwrap_or(request);
        let tables = tables.and_then(|()| self.check_tables(&request));

        let place = call.caller.place;
        let ready = self.hear(&reports, &mut Vec::new()).and_then(|()| {
            let is_held = |id| {
                self.held
                    .calls()
                    .any(|call| call.parts.as_ref().is_some_and(|parts| parts.id == id))
            };
            let is_overtaking = after
                .is_some_and(|after| self.group.was_judged(after) != Some(true) && !is_held(after));
            if is_lost || is_overtaking || self.group.was_judged(id) == Some(false) {
                return Err(Error::try_again([]));
            }
            tables.clone()?;
            refusal
                .as_ref()
                .map_or_else(|| self.check_group(place, &request, &receipts), |_| Ok(()))
        });
        // A resend gets its first answer, whatever has happened to the group since.
        let is_resend = !matches!(self.dedup.look_up(&call.caller, request.push_id()), Ok(None));
        self.group.note_commit(id, ready.is_ok() || is_resend);

        let refusal =
            refusal.or(tables.err()).or_else(|| self.clip_whole(&mut request, &receipts).err());
        let created = if let ValidatedRequest::CreateTable(spec) = &request {
            Some(spec.name().clone())
        } else {
            None
        };
        let known = receipts.iter().map(|receipt| (receipt.server, receipt.applied)).collect();
        let readers = ready.is_ok().then_some(readers);
        call.parts = Some(GroupParts { id, receipts, known, readers, created }.into());
        match (ready, refusal) {
            (Err(error), _) if !is_resend => self.reply(call, Err(error)),
            (_, Some(error))
                if matches!(
                    request,
                    ValidatedRequest::Push { .. } | ValidatedRequest::Edit { .. }
                ) =>
            {
                self.dispatch(
                    call,
                    request.refuse(error).expect("a push or an edit carries its error"),
                )
            }
            _ => self.dispatch(call, request),
        }
    }

    /// Fails unless the followers can take `request` now, with the parts that `receipts` name.
    fn check_group(
        &self,
        place: Place,
        request: &ValidatedRequest,
        receipts: &[Receipt],
    ) -> Result<()> {
        let unverified = self.group.unverified(place.count);
        let is_read =
            matches!(request, ValidatedRequest::Pull { .. } | ValidatedRequest::OpenView { .. });
        if !(unverified.is_empty() || (is_read && self.group.is_new())) {
            return Err(Error::try_again(unverified));
        }
        let written = self.written_schemas(request);
        let mut behind = Vec::new();
        for (log, place) in self.group.logs.iter().zip(place.all().skip(1)) {
            let receipt = receipts.iter().find(|receipt| receipt.server == place.index);
            let held = written.iter().flatten().filter(|schema| schema.is_held_at(place));
            if receipt.is_none() && held.clone().any(|schema| schema.layout.dense_len() > 0) {
                return Err(Error::outdated_on(place.index));
            }
            let is_involved = written.is_none()
                || held.count() > 0
                || matches!(request, ValidatedRequest::CreateTable(_));
            if (is_involved && log.is_full())
                || receipt.is_some_and(|receipt| !log.honours(receipt))
            {
                behind.push(place.index);
            }
        }
        if behind.is_empty() { Ok(()) } else { Err(Error::try_again(behind)) }
    }

    /// The tables to which `request` writes values, or `None` if it may change any table without values.
    fn written_schemas<'a>(&self, request: &'a ValidatedRequest) -> Option<Vec<&'a TableSchema>> {
        Some(match request {
            ValidatedRequest::CreateTable(spec) if self.tables.named(spec.name()).is_err() => {
                vec![&spec.schema]
            }
            ValidatedRequest::Push { body: Ok(body), .. } => {
                body.updates.iter().map(|update| &update.gradient.table.schema).collect()
            }
            ValidatedRequest::Edit { body: Ok(body), .. } => vec![&body.table.schema],
            ValidatedRequest::Manage { .. } | ValidatedRequest::Review(_) => return None,
            _ => Vec::new(),
        })
    }

    /// Clips a push to the rounds' `max_change`, by the norm of all its parts.
    fn clip_whole(&self, request: &mut ValidatedRequest, receipts: &[Receipt]) -> Result<()> {
        let merge = self.mode.merge().filter(Merge::needs_whole_sums);
        let (Some(merge), ValidatedRequest::Push { body: Ok(body), .. }) = (merge, request) else {
            return Ok(());
        };
        let is_measured = receipts.iter().all(|receipt| !receipt.products.is_empty());
        if !(is_measured && receipts.iter().any(|receipt| receipt.server == 0)) {
            return Err(Error::invalid("the servers of a group must all run the same rounds"));
        }
        if let Some(max_change) = merge.max_change {
            body.clip = body.clip.min(clip(product(receipts, receipts)[0], max_change)?);
        }
        Ok(())
    }

    pub(super) fn settle(
        &mut self,
        call: PendingCall<W>,
        reports: &[Sealed],
        mut servers: Vec<usize>,
        abandoned: Option<CallId>,
    ) {
        let count = call.caller.place.count;
        servers.retain(|&server| server < count);
        for (&server, id) in servers.iter().filter_map(|server| Some((server, abandoned?))) {
            self.drop_part(server, id, 0);
        }
        let news = self.hear(reports, &mut servers).map(|()| {
            let unverified = self.group.unverified(count);
            let wanted = servers.iter().chain(&unverified).map(|&server| (server, 0)).collect();
            Response::Done
                .with(GroupOutcome::News(News { unverified, ..self.news(count, wanted) }.into()))
        });
        self.reply(call, news);
    }

    /// Takes in the followers' reports, and adds those whose logs that has extended to `extended`.
    fn hear(&mut self, reports: &[Sealed], extended: &mut Vec<usize>) -> Result<()> {
        for sealed in reports {
            let opened = sealed.open::<Report>(self.group.key);
            let is_genuine = opened.is_some();
            // Even without the key, a report can show its own caller that this server has come back empty.
            let report = opened.or_else(|| sealed.unchecked());
            let Some(report) = report.filter(|report| report.answers == self.tables.epoch) else {
                continue;
            };
            let mut empty = FollowerLog::default();
            let log = self.group.log(report.server).unwrap_or(&mut empty);
            if !(log.check_position(&report)? && is_genuine) {
                continue;
            }
            log.acknowledge(&report);
            self.group.note_common_checkpoint();
            for WaitingPart { id, member, is_overdue } in report.waiting {
                let has_left = member
                    .is_some_and(|(worker, client)| self.roster.client(&worker) != Some(client));
                if (is_overdue || has_left)
                    && self.drop_part(report.server, id, report.position.log_len)
                {
                    extended.push(report.server);
                }
            }
        }
        Ok(())
    }

    /// Decides that a part on `server`, which has applied `known` entries, is never applied from now on, unless a held
    /// push needs it. Returns whether that took an entry.
    fn drop_part(&mut self, server: usize, id: CallId, known: u64) -> bool {
        if self
            .held
            .pushes
            .values()
            .flat_map(|push| push.call.receipts())
            .any(|receipt| receipt.id == id)
        {
            return false;
        }
        if server == 0 {
            self.group.staging.take(id);
        }
        let is_needed = !self.group.is_forming()
            && self.group.log(server).is_some_and(|log| log.should_drop(id, known));
        if is_needed {
            self.append(GroupEntry { server, parts: vec![Some(id)], ..GroupEntry::default() });
        }
        is_needed
    }

    /// Adds what `work` changes to the followers' logs. `calls` has the call of each slot, whose parts this uses up.
    pub(super) fn order<'a>(
        &mut self,
        work: &mut ShardWork<W>,
        calls: impl Iterator<Item = &'a mut PendingCall<W>>,
    ) where
        W: 'a,
    {
        let Some(first) =
            self.group.place.filter(|place| !place.follows() && work.changes_a_table())
        else {
            return;
        };
        let receipts =
            calls.map(|call| call.parts.as_mut().map(|parts| mem::take(&mut parts.receipts)));
        let slots: Vec<_> = receipts.map(Option::unwrap_or_default).collect();
        for place in first.all() {
            let part = |receipts: &Vec<Receipt>| {
                receipts
                    .iter()
                    .find(|receipt| receipt.server == place.index)
                    .map(|receipt| receipt.id)
            };
            let parts: Vec<_> = slots.iter().map(part).collect();
            if !place.follows() {
                let own = parts.into_iter().filter_map(|id| self.group.staging.take(id?));
                work.hold(own.flat_map(|part| part.memory));
                continue;
            }
            let changes: Vec<_> =
                work.mutations().iter().filter_map(|mutation| describe(mutation, place)).collect();
            if changes.is_empty() {
                parts.into_iter().flatten().for_each(|id| _ = self.drop_part(place.index, id, 0));
                continue;
            }
            let merge =
                work.robust_merge().map(|RobustMerge { strategy, weights, clips, .. }| {
                    (*strategy, weights.clone(), clips.clone())
                });
            self.append(GroupEntry {
                server: place.index,
                parts,
                changes,
                merge,
                is_chosen: work.robust_merge().is_some_and(|merge| merge.is_chosen),
                ..GroupEntry::default()
            });
        }
    }

    fn append(&mut self, entry: GroupEntry) {
        let (server, key) = (entry.server, self.group.key);
        let log = self.group.log(server).expect("an entry is for a follower");
        let entry =
            log.append(GroupEntry { run: self.tables.epoch, step: self.step, ..entry }, key);
        let applied = log.applied();
        self.log_event(|_| ControlEvent::Ordered { server, entry, applied });
    }

    /// Ends a call of a group: drops the parts that no entry has used, gives its reads their place if it `has_reads`, and
    /// adds the news for its router to `result`. Any other call's result stays as it is.
    pub(super) fn conclude(
        &mut self,
        call: &mut PendingCall<W>,
        result: Result<Response>,
        has_reads: bool,
    ) -> Result<Response> {
        let Some(parts) = call.parts.take() else { return result };
        let GroupParts { id, receipts, mut known, readers, created } = *parts;
        for receipt in receipts {
            self.drop_part(receipt.server, receipt.id, receipt.applied);
        }
        let response = result?;
        let readers = readers.filter(|_| has_reads || matches!(response, Response::Stats(_)));
        for &server in readers.iter().flatten() {
            self.group.log(server).into_iter().for_each(|log| log.place_read(id));
            known.push((server, 0));
        }
        let table = created.and_then(|name| Some(self.tables.named(&name).ok()?.schema.clone()));
        let news = News {
            has_placed_reads: readers.is_some(),
            table,
            ..self.news(call.caller.place.count, known)
        };
        Ok(response.with(GroupOutcome::News(news.into())))
    }

    /// Batches for the `wanted` followers, each of which has applied at least so many entries, and for any other that needs
    /// one.
    fn news(&mut self, count: usize, wanted: Vec<(usize, u64)>) -> News {
        let mut starts = vec![None; count];
        for (server, known) in wanted.into_iter().filter(|(server, _)| *server < count) {
            starts[server] = starts[server].max(Some(known));
        }
        let (key, mut empty, mut batches) = (self.group.key, FollowerLog::default(), Vec::new());
        for (server, start) in starts.into_iter().enumerate().skip(1) {
            let log = self.group.log(server).unwrap_or(&mut empty);
            if let Some(known) = start.or_else(|| log.wants_delivery(self.now).then_some(0)) {
                batches.push((server, log.batch(server, known, self.tables.epoch, key)));
            }
        }
        News { batches, is_new: self.group.is_new(), ..News::default() }
    }
}

/// What `mutation` is to the follower at `place`, if anything. Every server knows every table.
fn describe(mutation: &TableMutation, place: Place) -> Option<GroupChange> {
    let held = mutation
        .table()
        .filter(|table| table.schema.is_held_at(place))
        .map(|table| table.name.clone());
    Some(match mutation {
        TableMutation::Create { table, .. } => {
            GroupChange::Create(TableSchema { place, ..table.schema.clone() })
        }
        TableMutation::Manage(action, _) => GroupChange::Manage(action.clone()),
        TableMutation::Keep(_) => GroupChange::Keep(held?),
        TableMutation::Step(step) => GroupChange::Step {
            table: held?,
            rates: step.rates,
            terms: step.terms.iter().map(|term| (term.slot, term.scale)).collect(),
            expire_through: step.expire_through,
        },
        TableMutation::Edit(edit) => match edit.operation {
            EditOp::Clear => GroupChange::Clear(held?),
            EditOp::Expire { through } => GroupChange::Expire(held?, through),
            EditOp::Assign(_)
            | EditOp::Overwrite(_)
            | EditOp::SetState { .. }
            | EditOp::Trained { .. }
            | EditOp::Delete(_) => GroupChange::Edit(held?),
        },
    })
}

/// The squared distance between the clipped updates of each pair `i < j` of a round, at `i * count + j`.
pub(super) fn distances<W>(pushes: &[AcceptedPush<W>]) -> Vec<f64> {
    let dot = |a: &AcceptedPush<W>, b: &AcceptedPush<W>| {
        let [gradients, buffers] = product(a.call.receipts(), b.call.receipts());
        a.body.clip * b.body.clip * gradients + buffers
    };
    let (count, squares): (_, Vec<_>) =
        (pushes.len(), pushes.iter().map(|push| dot(push, push)).collect());
    let distance = |pair: usize| match (pair / count, pair % count) {
        // An overflow, which only a faulty node causes, must count as far.
        (i, j) if i < j => {
            (squares[i] + squares[j] - 2.0 * dot(&pushes[i], &pushes[j])).min(f64::MAX).abs()
        }
        _ => 0.0,
    };
    (0..count * count).map(distance).collect()
}

/// The dot product of two whole pushes. On each server, the part that was staged later has measured it.
fn product(first: &[Receipt], second: &[Receipt]) -> [f64; 2] {
    let measured = |by: &Receipt, of: &Receipt| {
        by.products.iter().find(|(id, _)| *id == of.id).map(|&(_, sums)| sums)
    };
    let on_one_server = |ours: &Receipt| {
        let theirs = second.iter().find(|theirs| theirs.server == ours.server)?;
        measured(ours, theirs).or_else(|| measured(theirs, ours))
    };
    first.iter().filter_map(on_one_server).fold([0.0; 2], |[a, b], [c, d]| [a + c, b + d])
}
