//! The protocol of one call on a group of servers.
//!
//! A write is *staged* on the servers that hold its values, and then *committed* at the first server, which alone decides
//! whether it applies. A read *awaits* its place on those servers, is committed likewise, and is served when the log that
//! leads there has been *delivered*.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::courier::{Errand, all, misfit, naming, news_of, outcome_of};
use super::merge::{Gather, gather, merge_checkpoints, merge_stats, widen};
use super::split::{Schemas, Split, needs_room};
use super::turns::Turn;
use crate::base::{Error, Result, Tensor, seed};
use crate::protocol::{
    Batch, CallId, Commit, Cursor, GroupCall, GroupOutcome, Metrics, News, Pull, Push, Request,
    Response, Role, Scan, Sealed,
};

/// A call is tried this often even after its deadline, since trying again waits for nobody.
const LEAST_ATTEMPTS: u64 = 4;
pub(super) const MOST_ATTEMPTS: u64 = 100;
/// A follower holds a read this much longer than its call lasts, since the first server may place it just at the deadline.
const READ_GRACE: Duration = Duration::from_secs(4);

/// The requests that a call keeps while it waits. They may hold memory that the caller recalls.
#[derive(Debug)]
pub(super) struct Kept {
    pub(super) whole: Request,
    pub(super) first_part: Option<Request>,
}

pub(super) struct Flight {
    pub(super) errand: Errand,
    pub(super) schemas: Arc<Schemas>,
    pub(super) turn: Turn,
    pub(super) kept: Arc<Mutex<Kept>>,
    /// A random number, from which each attempt derives its id.
    pub(super) seed: u64,
    pub(super) attempts: u64,
}

impl Flight {
    pub(super) async fn run(mut self) -> Result<Response> {
        let (request, followers) =
            (self.kept.lock().whole.clone(), self.errand.courier.followers());
        match request {
            Request::Heartbeat => {
                self.turn.end();
                self.errand.send(0, request, None).await
            }
            Request::Join { .. }
            | Request::Leave
            | Request::StartJob(_)
            | Request::Lease(_)
            | Request::Evaluate(_)
            | Request::StopJob { .. } => self.ask_first(request).await,
            Request::Borrow(_) | Request::Return(_) | Request::Group => {
                Err(Error::invalid("several servers do not lend their tables"))
            }
            Request::Promote { .. } | Request::Replicate(_) => {
                Err(Error::invalid("each server of a group has its own replicas; name one server"))
            }
            Request::CloseView(_) => {
                self.turn.end();
                self.errand.ask_each(0..=followers.len(), &request).await.map(|_| Response::Done)
            }
            Request::Checkpoint => {
                let first = self.ask_first(Request::Checkpoint).await?;
                self.errand.catch_up(followers.clone(), false).await?;
                let parts = self.errand.ask_each(followers, &request).await?;
                // This tells the first server that the checkpoint is common, so that all keep it.
                self.errand.catch_up(Vec::new(), false).await?;
                merge_checkpoints(&first, parts)
            }
            Request::Stats => {
                // The first server's answer also waits for the caller's earlier calls.
                self.turn.wait().await;
                let (first, ()) = (self.errand.ask(0, Request::Stats, None), self.turn.end());
                let first = first.await?;
                self.errand.catch_up(followers.clone(), false).await?;
                merge_stats(first, self.errand.ask_each(followers, &request).await?)
            }
            Request::Scan(scan) => {
                self.turn.wait().await;
                self.turn.end();
                let is_live = scan.view.is_none();
                self.scan_page(scan, is_live).await
            }
            Request::Push(Push { ref then_pull, .. }) => {
                let has_reads = !then_pull.is_empty();
                drop(request);
                self.push(has_reads).await
            }
            Request::CreateTable(_)
            | Request::Pull(_)
            | Request::Edit(_)
            | Request::Manage(_)
            | Request::OpenView { .. }
            | Request::Review(_) => {
                drop(request);
                self.order().await
            }
        }
    }

    async fn ask_first(&self, request: Request) -> Result<Response> {
        self.turn.wait().await;
        let answer = self.errand.send(0, request, None);
        self.turn.end();
        answer.await
    }

    pub(super) async fn scan_page(&self, scan: Scan, must_catch_up: bool) -> Result<Response> {
        let place = self.errand.courier.place;
        let (server, cursor) =
            scan.cursor.map_or((0, None), |cursor| cursor.split_server(place.group));
        if server >= place.count {
            return Err(Error::ForeignCursor { table: scan.table });
        }
        if must_catch_up {
            self.errand.catch_up(vec![server], false).await?;
        }
        let Response::Page(mut page) =
            self.errand.ask(server, Request::Scan(Scan { cursor, ..scan }), None).await?
        else {
            return Err(misfit());
        };
        let server = server + usize::from(page.next.is_none());
        page.next =
            (server < place.count).then(|| Cursor::on_server(place.group, server, page.next));
        Ok(Response::Page(page))
    }

    /// Pushes, and pulls in a call of its own if the push's reads have missed their place.
    async fn push(&mut self, has_reads: bool) -> Result<Response> {
        let mut result = self.order().await;
        let (weights, versions) = match &mut result {
            Ok(Response::Pushed(pushed)) if has_reads && pushed.weights.is_empty() => {
                (&mut pushed.weights, Some(pushed.versions.clone()))
            }
            Err(Error::LateUpdate { weights, .. }) if has_reads => (weights, None),
            _ => return result,
        };
        self.kept.lock().become_pull();
        match (self.order().await, versions) {
            (Ok(Response::Pulled(pulled)), _) => *weights = pulled.weights,
            (Ok(_), _) => return Err(misfit()),
            (Err(cause), Some(versions)) => {
                return Err(Error::PullAfterPush { versions, cause: cause.into() });
            }
            (Err(error), None) => return Err(error),
        }
        result
    }

    /// Gives the call its place in the group's order, in as many attempts as that takes.
    async fn order(&mut self) -> Result<Response> {
        let (start, writes) =
            (self.errand.courier.links.now(), !self.kept.lock().whole.only_reads());
        let (mut servers, mut needs_schemas, mut has_fresh_schemas) =
            (self.kept.lock().must_be_current(&self.errand), false, false);
        loop {
            self.attempts += 1;
            self.turn.prepare();
            if !servers.is_empty() {
                self.turn.wait().await;
                self.errand.catch_up(servers, writes).await?;
            }
            if needs_schemas {
                self.turn.wait().await;
                self.schemas.learn_all(self.errand.ask(0, Request::Stats, None).await?)?;
                has_fresh_schemas = true;
            }
            let split = self.schemas.split(&self.errand.caller, &self.kept.lock().whole);
            let result = match split {
                Ok(split) => self.attempt(split).await,
                Err(_) if !has_fresh_schemas => Err(Error::outdated_on(0)),
                Err(error) => {
                    self.refuse(CallId(seed::derive(self.seed, self.attempts)), Vec::new(), error)
                        .await
                }
            };
            let Err(Error::TryAgain { servers: behind, tables_changed }) = result else {
                self.turn.end();
                return result.map_err(|error| {
                    self.schemas.explain(&self.errand.caller, &self.kept.lock().whole, error)
                });
            };
            let now = self.errand.courier.links.now();
            if self.attempts >= MOST_ATTEMPTS
                || (self.attempts >= LEAST_ATTEMPTS && now >= self.errand.deadline)
            {
                return Err(Error::Busy { waited: now.saturating_sub(start) });
            }
            (servers, needs_schemas) = (behind, tables_changed);
        }
    }

    async fn attempt(&self, split: Split) -> Result<Response> {
        let Split { first, stages_first, writes, reads, gathers, home } = split;
        let (id, errand) = (CallId(seed::derive(self.seed, self.attempts)), &self.errand);
        let group = |role, schema| Some(GroupCall { role, schema, home });
        let first_schema = first.schema;
        self.kept.lock().first_part = Some(first.request);
        let first_part = || self.kept.lock().first_part.take().expect("it is sent once");

        let patient = Errand { deadline: errand.deadline + READ_GRACE, ..errand.clone() };
        let readers: Vec<_> = reads.iter().map(|part| part.server).collect();
        let reads: Vec<_> = reads
            .into_iter()
            .map(|part| {
                patient.send(part.server, part.request, group(Role::Await(id), part.schema))
            })
            .collect();
        // Another client may deliver the read's place before the read has arrived. That is rare, so only a later attempt waits.
        let barrier = |&server: &usize| {
            errand.ask(server, Request::Pull(Pull::default()), group(Role::Barrier, 0))
        };
        let barriers: Vec<_> = readers.iter().filter(|_| self.attempts > 1).map(barrier).collect();
        let mut stagers: Vec<_> = writes.iter().map(|part| part.server).collect();
        let mut staged: Vec<_> = writes
            .into_iter()
            .map(|part| errand.ask(part.server, part.request, group(Role::Stage(id), part.schema)))
            .collect();
        if stages_first {
            // Waiting for the turn keeps this part from taking the memory that an earlier call's commit would free.
            self.turn.wait().await;
            staged.push(errand.ask(0, first_part(), group(Role::Stage(id), first_schema)));
            stagers.push(0);
        }

        let (mut receipts, mut failure) = (Vec::new(), all(barriers).await.err());
        // Every part is waited for, even after a failure, since it may hold the caller's memory.
        for answer in staged {
            match answer.await.and_then(outcome_of) {
                Ok((_, GroupOutcome::Receipt(receipt))) => receipts.push(receipt),
                other => failure = Some(graver(failure, other.err().unwrap_or_else(misfit))),
            }
        }
        let committed = if let Some(error) = failure {
            self.kept.lock().first_part = None;
            self.refuse(id, receipts, error).await.map(|response| (response, News::default()))
        } else {
            let after = self.turn.wait().await;
            let (request, schema) = if stages_first {
                (self.kept.lock().label().expect("only a push is staged there"), 0)
            } else {
                (first_part(), first_schema)
            };
            let commit = Commit {
                id,
                after,
                receipts,
                readers: readers.clone(),
                reports: errand.courier.take_reports(),
                refusal: None,
            };
            self.commit(id, request, group(Role::Commit(commit), schema)).await
        };
        let (response, news) = committed.inspect_err(|_| {
            self.cancel(id, &readers);
            if !stagers.is_empty() {
                errand.courier.settle_later(stagers.clone(), Some(id));
            }
        })?;
        self.finish(
            id,
            (response, news),
            &stagers,
            readers.into_iter().zip(reads).collect(),
            gathers,
        )
        .await
    }

    /// Delivers the log after a commit, and completes the first server's response with the followers' `reads`.
    async fn finish(
        &self,
        id: CallId,
        (mut response, news): (Response, News),
        stagers: &[usize],
        reads: Vec<(usize, impl Future<Output = Result<Response>>)>,
        gathers: Vec<Gather>,
    ) -> Result<Response> {
        let (errand, readers): (_, Vec<_>) =
            (&self.errand, reads.iter().map(|(server, _)| *server).collect());
        news.table.into_iter().for_each(|schema| self.schemas.learn(schema));
        let is_push = matches!(response, Response::Pushed(_));
        let (awaited, others): (Vec<_>, _) = news.batches.into_iter().partition(|(server, _)| {
            (news.has_placed_reads && readers.contains(server))
                || (!is_push && stagers.contains(server))
        });
        errand.courier.deliver_later(others);
        if !news.has_placed_reads {
            self.cancel(id, &readers);
            // The write has been decided. Waiting only spares the caller's next call an attempt on a server that is behind.
            drop(
                all(awaited
                    .into_iter()
                    .map(|(server, batch)| errand.deliver(server, batch, None))
                    .collect())
                .await,
            );
            response.weights_mut().into_iter().for_each(Vec::clear);
            return Ok(response);
        }
        match self.fetch(id, awaited, reads).await {
            Ok(parts) if matches!(response, Response::Stats(_)) => {
                merge_stats(response, parts.into_iter().map(|(_, part)| part).collect())
            }
            Ok(parts) => gather(
                response,
                parts,
                gathers,
                self.kept.lock().take_spares(),
                errand.courier.place,
            ),
            Err(_) if is_push => {
                response.weights_mut().into_iter().for_each(Vec::clear);
                Ok(response)
            }
            Err(error) => Err(error),
        }
    }

    fn cancel(&self, read: CallId, readers: &[usize]) {
        for &server in readers {
            drop(self.errand.tell(server, Role::Cancel(read)));
        }
    }

    async fn commit(
        &self,
        id: CallId,
        request: Request,
        group: Option<GroupCall>,
    ) -> Result<(Response, News)> {
        let answer = self.errand.send(0, request, group);
        self.turn.commit(id);
        let answer = answer.await;
        if matches!(answer, Err(Error::TryAgain { .. })) {
            self.turn.prepare()
        } else {
            self.turn.end()
        }
        let servers = self.errand.courier.place.count;
        match answer.and_then(news_of) {
            Ok((response, news)) => Ok((widen(response, servers), news)),
            Err(Error::PullAfterPush { versions, cause }) => Err(Error::PullAfterPush {
                versions: versions.iter().map(|version| version.on_each(servers)).collect(),
                cause,
            }),
            Err(error) => Err(error),
        }
    }

    /// Ends a call that cannot be committed. The first server must learn of a refused push, as a lone server would, to count
    /// it and to hand its task out again. If the push is a resend, that server has its true outcome.
    async fn refuse(&self, id: CallId, receipts: Vec<Sealed>, error: Error) -> Result<Response> {
        let is_refusal = !matches!(
            error,
            Error::TryAgain { .. }
                | Error::Unreachable { .. }
                | Error::StateLost { .. }
                | Error::OutOfStep { .. }
        );
        let Some(label) = self.kept.lock().label().filter(|_| is_refusal) else {
            return Err(error);
        };
        let after = self.turn.wait().await;
        let commit = Commit {
            id,
            after,
            receipts,
            readers: Vec::new(),
            reports: Vec::new(),
            refusal: Some(error),
        };
        let (response, news) = self
            .commit(
                id,
                label,
                Some(GroupCall { role: Role::Commit(commit), schema: 0, home: None }),
            )
            .await?;
        self.errand.courier.deliver_later(news.batches);
        Ok(response)
    }

    /// Delivers the batches at whose end the read `id` has its place, and returns each follower's answer to it.
    async fn fetch(
        &self,
        id: CallId,
        batches: Vec<(usize, Batch)>,
        reads: Vec<(usize, impl Future<Output = Result<Response>>)>,
    ) -> Result<Vec<(usize, Response)>> {
        let errand = &self.errand;
        let places: Vec<_> = batches.iter().map(|(server, batch)| (*server, batch.end)).collect();
        all(batches
            .into_iter()
            .map(|(server, batch)| errand.deliver(server, batch, Some(id)))
            .collect())
        .await?;
        let mut parts = Vec::new();
        for (server, answer) in reads {
            match answer.await.and_then(outcome_of) {
                Ok((part, GroupOutcome::ReadAt(place))) if places.contains(&(server, place)) => {
                    parts.push((server, part))
                }
                // A commit that was resent has a second place, and a read whose link broke has lost its answer.
                Ok(_) | Err(Error::Unknown { .. } | Error::TimedOut { .. }) => {
                    return Err(Error::try_again([]));
                }
                Err(error) => return Err(naming(server, error)),
            }
        }
        Ok(parts)
    }
}

impl Kept {
    /// If the call is a push, that push without its gradients and reads.
    fn label(&self) -> Option<Request> {
        let Request::Push(push) = &self.whole else { return None };
        Some(Request::Push(Push {
            updates: Vec::new(),
            then_pull: Vec::new(),
            max_norm: None,
            metrics: Metrics::new(),
            ..*push
        }))
    }

    fn become_pull(&mut self) {
        if let Request::Push(push) = &mut self.whole {
            self.whole = Request::Pull(Pull::new(std::mem::take(&mut push.then_pull)));
        }
    }

    /// The tensor that the caller has offered for each read.
    pub(super) fn take_spares(&mut self) -> Vec<Option<Tensor>> {
        match &mut self.whole {
            Request::Pull(Pull { reads, .. }) | Request::Push(Push { then_pull: reads, .. }) => {
                reads
                    .iter_mut()
                    .map(|read| read.spare.take().filter(|spare| !spare.is_recalled()))
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    /// The followers that can judge their part only with all earlier changes.
    fn must_be_current(&self, errand: &Errand) -> Vec<usize> {
        let is_judged_by_all = match &self.whole {
            Request::Manage(manage) => needs_room(&manage.action),
            Request::Review(verdict) => !verdict.keep.is_empty(),
            _ => false,
        };
        if is_judged_by_all { errand.courier.followers() } else { Vec::new() }
    }
}

/// The error that ends a call of which two parts have failed. The call is tried again only if both parts ask for that.
fn graver(earlier: Option<Error>, later: Error) -> Error {
    match (earlier, later) {
        (
            Some(Error::TryAgain { mut servers, tables_changed }),
            Error::TryAgain { servers: more, tables_changed: also },
        ) => {
            servers.extend(more);
            Error::TryAgain { servers, tables_changed: tables_changed || also }
        }
        // A client recovers from lost state only by rejoining, so it must learn of that.
        (_, error @ Error::StateLost { .. })
        | (None | Some(Error::TryAgain { .. }), error)
        | (Some(error), _) => error,
    }
}
