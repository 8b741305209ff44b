//! Carries the first server's log to the followers, and their reports back.
//!
//! Any client carries any entry, and an entry may arrive twice. So a client that dies after its commit holds nobody up: the
//! next call that involves a follower brings it all that it lacks.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::links::Links;
use crate::base::{Error, Place, Result};
use crate::protocol::{
    Batch, Call, CallId, Caller, GroupAnswer, GroupCall, GroupOutcome, Moment, News, Request,
    Response, Role, Sealed,
};

/// The timeout of the calls for which nobody waits.
const BACKGROUND_TIMEOUT: Duration = Duration::from_mins(1);
/// Catching up takes two rounds, and a third if a server restarts meanwhile.
const MOST_ROUNDS: usize = 3;

/// What the calls of one router share to reach the group.
#[derive(Debug)]
pub(super) struct Courier {
    /// The place of the first server.
    pub(super) place: Place,
    pub(super) links: Links,
    /// Each follower's latest report that the first server has not been sent.
    reports: Mutex<BTreeMap<usize, Sealed>>,
    /// For each follower with a delivery under way for which nobody waits, the batch to deliver next.
    deliveries: Mutex<BTreeMap<usize, Option<Batch>>>,
}

/// Makes calls on the group's servers on behalf of one caller, until a deadline.
#[derive(Clone, Debug)]
pub(super) struct Errand {
    pub(super) courier: Arc<Courier>,
    pub(super) caller: Caller,
    pub(super) since: Option<Moment>,
    pub(super) deadline: Duration,
}

impl Courier {
    pub(super) fn new(place: Place) -> Self {
        Self {
            place,
            links: Links::default(),
            reports: Mutex::default(),
            deliveries: Mutex::default(),
        }
    }

    pub(super) fn take_reports(&self) -> Vec<Sealed> {
        mem::take(&mut *self.reports.lock()).into_values().collect()
    }

    pub(super) fn followers(&self) -> Vec<usize> {
        (1..self.place.count).collect()
    }

    /// Delivers `batches` while the callers go on.
    pub(super) fn deliver_later(self: &Arc<Self>, batches: Vec<(usize, Batch)>) {
        for (server, batch) in batches {
            let mut deliveries = self.deliveries.lock();
            if let Some(next) = deliveries.get_mut(&server) {
                *next =
                    next.take().filter(|next| next.end.log_len > batch.end.log_len).or(Some(batch));
            } else {
                deliveries.insert(server, Some(batch));
                self.links.spawn(self.clone().keep_delivering(server));
            }
        }
    }

    async fn keep_delivering(self: Arc<Self>, server: usize) {
        while let Some(batch) = self.next_delivery(server) {
            if self.background().deliver(server, batch, None).await == Ok(true) {
                self.settle_later(Vec::new(), None);
            }
        }
    }

    fn next_delivery(&self, server: usize) -> Option<Batch> {
        let mut deliveries = self.deliveries.lock();
        deliveries.get_mut(&server)?.take().or_else(|| deliveries.remove(&server)?)
    }

    /// Has the first server drop the parts that are overdue or `abandoned` on `servers`, while the callers go on.
    pub(super) fn settle_later(self: &Arc<Self>, servers: Vec<usize>, abandoned: Option<CallId>) {
        let (courier, news) = (self.clone(), self.background().settle(servers, abandoned));
        self.links.spawn(async move {
            // Nobody needs the outcome: the next call delivers the entries, and a part that stays becomes overdue.
            let News { mut batches, .. } = news.await.unwrap_or_default();
            batches.retain(|(_, batch)| !batch.entries.is_empty());
            courier.deliver_later(batches);
        });
    }

    fn background(self: &Arc<Self>) -> Errand {
        let deadline = self.links.now() + BACKGROUND_TIMEOUT;
        Errand {
            courier: self.clone(),
            caller: Caller::guest("router"),
            since: Some(Moment::next()),
            deadline,
        }
    }
}

impl Errand {
    pub(super) fn send(
        &self,
        server: usize,
        request: Request,
        group: Option<GroupCall>,
    ) -> impl Future<Output = Result<Response>> + use<> {
        let caller =
            Caller { place: Place { index: server, ..self.courier.place }, ..self.caller.clone() };
        let call = Call {
            caller,
            request,
            timeout: Duration::ZERO,
            since: self.since,
            group: group.map(Box::new),
        };
        self.courier.links.send(call, self.deadline)
    }

    /// Like `send`, for a call that changes no table, so that a lost answer means only that the server is out of reach.
    pub(super) fn ask(
        &self,
        server: usize,
        request: Request,
        group: Option<GroupCall>,
    ) -> impl Future<Output = Result<Response>> + use<> {
        let answer = self.send(server, request, group);
        async move { answer.await.map_err(|error| naming(server, error)) }
    }

    /// Asks each of `servers` the same, all at once.
    pub(super) async fn ask_each(
        &self,
        servers: impl IntoIterator<Item = usize>,
        request: &Request,
    ) -> Result<Vec<Response>> {
        all(servers.into_iter().map(|server| self.ask(server, request.clone(), None)).collect())
            .await
    }

    /// Makes a call that is nothing but its `role`.
    pub(super) fn tell(
        &self,
        server: usize,
        role: Role,
    ) -> impl Future<Output = Result<Response>> + use<> {
        self.ask(server, Request::Group, Some(GroupCall { role, schema: 0, home: None }))
    }

    fn settle(
        &self,
        servers: Vec<usize>,
        abandoned: Option<CallId>,
    ) -> impl Future<Output = Result<News>> + use<> {
        let answer =
            self.tell(0, Role::Settle { reports: self.courier.take_reports(), servers, abandoned });
        async { news_of(answer.await?).map(|(_, news)| news) }
    }

    /// Delivers a batch, and keeps the report for the first server. Returns whether that names an overdue part.
    pub(super) fn deliver(
        &self,
        server: usize,
        batch: Batch,
        read: Option<CallId>,
    ) -> impl Future<Output = Result<bool>> + use<> {
        let (courier, answer) =
            (self.courier.clone(), self.tell(server, Role::Deliver(batch, read)));
        async move {
            let (_, GroupOutcome::Report(report, has_overdue)) = outcome_of(answer.await?)? else {
                return Err(misfit());
            };
            courier.reports.lock().insert(server, report);
            Ok(has_overdue)
        }
    }

    /// Brings `servers` to the end of the log, and fails if any server is out of step. A caller that `writes` forms the group
    /// if it is new.
    pub(super) async fn catch_up(&self, mut servers: Vec<usize>, writes: bool) -> Result<()> {
        for round in 0..MOST_ROUNDS {
            let News { batches, unverified, is_new, .. } =
                self.settle(servers.clone(), None).await?;
            if is_new && writes && !unverified.is_empty() {
                self.enlist().await?;
            }
            // Nobody can verify a follower that has no key yet, but its first report has shown whether it is ahead.
            if round == 0 || writes || !is_new {
                servers.extend(&unverified);
            }
            let (needed, others): (Vec<_>, _) =
                batches.into_iter().partition(|(server, _)| servers.contains(server));
            self.courier.deliver_later(others);
            all(needed
                .into_iter()
                .map(|(server, batch)| self.deliver(server, batch, None))
                .collect())
            .await?;
            if mem::take(&mut servers).is_empty() || (unverified.is_empty() && !writes) {
                break;
            }
        }
        Ok(())
    }

    async fn enlist(&self) -> Result<()> {
        let (_, GroupOutcome::Key(key)) = outcome_of(self.tell(0, Role::Enlist(None)).await?)?
        else {
            return Err(misfit());
        };
        let followers = self.courier.followers().into_iter().filter(|_| key.is_some());
        all(followers.map(|server| self.tell(server, Role::Enlist(key))).collect()).await.map(drop)
    }
}

/// The results of calls that are under way, or the first of their errors.
pub(super) async fn all<T>(answers: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    let mut results = Vec::new();
    for answer in answers {
        results.push(answer.await?);
    }
    Ok(results)
}

pub(super) fn outcome_of(response: Response) -> Result<(Response, GroupOutcome)> {
    let Response::InGroup(response, GroupAnswer(outcome)) = response else { return Err(misfit()) };
    Ok((*response, outcome))
}

pub(super) fn news_of(response: Response) -> Result<(Response, News)> {
    let (response, GroupOutcome::News(news)) = outcome_of(response)? else { return Err(misfit()) };
    Ok((response, *news))
}

/// Says which server has failed a call that changed no table.
pub(super) fn naming(server: usize, error: Error) -> Error {
    let number = server + 1;
    match error {
        Error::Unknown { reason: cause } | Error::Stopped { cause } => {
            Error::Unreachable { address: format!("place {number} of the list"), cause }
        }
        Error::Invalid { reason } if server > 0 => {
            Error::invalid(format!("server {number} of the list: {reason}"))
        }
        error => error,
    }
}

pub(super) fn misfit() -> Error {
    Error::unknown("the answers of the servers do not fit together")
}
