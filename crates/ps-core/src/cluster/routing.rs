//! Turns a call on a whole model into calls on the servers that share the model, and merges their answers.
//!
//! This module does no I/O. [`Routing::begin`] returns the [`Next`] thing to do: the driver makes one round of calls,
//! hands all their answers to [`Routing::advance`], and repeats until there is a result.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use foldhash::fast::FixedState;
use parking_lot::Mutex;

use super::merge::Gather;
use crate::base::{ClientId, Error, Limits, Place, Result};
use crate::memory::Memory;
use crate::protocol::{
    Assignment, Call, Caller, Moment, ParameterServerStats, Request, Response, Stage,
};
use crate::table::{Table, TableId, TableSchema};
use crate::validate::{Catalog, Validator};

/// A client's routing state for a group of servers. It can be shared between threads.
#[derive(Debug)]
pub struct Routing {
    /// The place of the first server.
    pub(crate) place: Place,
    /// Validates against the whole schema of each table, so that a bad push is refused before any server applies a
    /// part.
    pub(crate) validator: Validator,
    pub(crate) progress: Mutex<Progress>,
    /// Set when a table may have been dropped, renamed or altered since its schema was recorded.
    pub(crate) is_outdated: AtomicBool,
}

#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// The serial of the latest job stage that every server is known to have reached.
    pub(crate) followed: Option<u64>,
    /// The number of the job that each member takes its tasks from.
    pub(crate) jobs: HashMap<ClientId, u64>,
}

/// What the driver must do for a call.
#[derive(Debug)]
pub enum Next {
    /// Make these calls, each on the server at its caller's place, and then [advance](Routing::advance).
    Send(Vec<Call>, Flight),
    /// Return this result to the caller.
    Answer(Result<Response>),
}

/// A call that is waiting for the answers of one round.
#[derive(Debug)]
pub struct Flight {
    caller: Caller,
    timeout: Duration,
    since: Option<Moment>,
    schema: Option<u64>,
    /// The servers that the current round was sent to.
    asked: Vec<usize>,
    /// For each server, its answer in an earlier round.
    answers: Vec<Option<Result<Response>>>,
    /// The requests for the remaining servers, which are sent if the current round succeeds.
    later: Parts,
    end: End,
}

impl Flight {
    /// Stops using memory that the caller has recalled, like
    /// [`Connection::release_memory`](crate::Connection::release_memory).
    pub fn release_memory(&mut self) {
        for tensor in self.later.iter_mut().flat_map(|(_, request)| request.tensors_mut()) {
            tensor.copy_if_recalled();
        }
        if let End::Read(gathers) | End::Write(gathers) = &mut self.end {
            for gather in gathers {
                gather.spare.take_if(|spare| spare.is_recalled());
            }
        }
    }
}

/// Requests, with the index of the server that each is for.
pub(crate) type Parts = Vec<(usize, Request)>;

/// How the servers' answers are merged.
#[derive(Debug)]
pub(crate) enum End {
    /// The request needs no special handling: the kind of response decides.
    Merge,
    Create(Box<TableSchema>),
    Read(Vec<Gather>),
    Write(Vec<Gather>),
    /// An action on whole tables that is not a `Removal`.
    Manage,
    /// A drop or a rename. A server that lacks the table or snapshot counts as having done it in an earlier attempt.
    Removal,
    Page(usize),
    Review,
    /// Once the other servers have followed to this stage, the caller gets this response.
    Follow(u64, Box<Response>),
}

impl Routing {
    /// Builds the routing from each server's statistics, which must have been taken one after another in this order.
    pub fn new(servers: &[ParameterServerStats]) -> Result<Self> {
        let first =
            servers.first().ok_or_else(|| Error::invalid("the list of servers is empty"))?;
        // Clients that start at the same time must derive the same group id.
        let group = first
            .place
            .filter(|place| !place.is_alone())
            .map_or(first.epoch.0, |place| place.group);
        let place = Place { index: 0, count: servers.len(), group };
        place.check()?;
        for (assumed, server) in place.all().zip(servers) {
            let number = assumed.index + 1;
            if let Some(actual) = server.place.filter(|&actual| actual != assumed) {
                if first.place.is_none()
                    && (actual.index, actual.count) == (assumed.index, assumed.count)
                {
                    return Err(Error::invalid(format!(
                        "server 1 of the list is empty, but server {number} is not; start it on its own folder"
                    )));
                }
                return Err(Error::WrongPlace { assumed, actual });
            }
            if servers[..assumed.index].iter().any(|other| other.epoch == server.epoch) {
                return Err(Error::invalid(format!("server {number} is in the list twice")));
            }
            // A table is changed only after all servers have created it, so a server that lacks one has lost state.
            let mut changed = first.tables.iter().filter(|table| table.version.count() > 0);
            if let Some(lost) =
                changed.find(|table| server.tables.iter().all(|other| other.name != table.name))
            {
                return Err(Error::invalid(format!(
                    "server {number} of the list lacks its part of table {:?}; start it on its own folder",
                    lost.name
                )));
            }
        }
        let limits = Limits::default().request_bytes(u64::MAX).tables(Limits::MAX_COUNT);
        let validator = Validator {
            catalog: Catalog::default(),
            limits,
            merge: None,
            hasher: FixedState::with_seed(group),
        };
        let this = Self { place, validator, progress: Mutex::default(), is_outdated: false.into() };
        this.merge_stats(servers.into());
        Ok(this)
    }

    /// Whether the schemas of the tables that `request` names are known. If not, route a request for statistics first.
    pub fn knows_tables_of(&self, request: &Request) -> bool {
        let mut tables = request.tables().peekable();
        tables.peek().is_none()
            || (!self.is_outdated.swap(false, SeqCst)
                && tables.all(|table| self.validator.catalog.get(table).is_ok()))
    }

    /// Starts routing a call.
    pub fn begin(&self, call: Call) -> Next {
        let (caller, timeout, since) = (call.caller.clone(), call.timeout, call.since);
        let schema = self.validator.catalog.schema(&call.request).filter(|&digest| digest != 0);
        match self.split(call) {
            Ok((parts, later, end)) => {
                let (asked, answers) = (Vec::new(), vec![None; self.place.count]);
                let flight = Flight { caller, timeout, since, schema, asked, answers, later, end };
                self.send(flight, parts)
            }
            Err(error) => {
                self.is_outdated.store(true, SeqCst);
                Next::Answer(Err(error))
            }
        }
    }

    /// Continues a call with the answers to its latest round, in the order of that round's calls.
    pub fn advance(&self, mut flight: Flight, answers: Vec<Result<Response>>) -> Next {
        if let [Ok(Response::Staged(stage, assignment))] = &answers[..] {
            return self.follow(flight, stage, assignment);
        }
        let has_failed = answers.iter().any(Result::is_err);
        for (&server, answer) in flight.asked.iter().zip(answers) {
            flight.answers[server] = Some(answer);
        }
        if has_failed {
            // A server may have restarted and fallen back to an earlier stage.
            self.progress.lock().followed = None;
            self.is_outdated.store(true, SeqCst);
        } else if !flight.later.is_empty() {
            let parts = std::mem::take(&mut flight.later);
            return self.send(flight, parts);
        }
        Next::Answer(self.merge(flight.answers, flight.end))
    }

    /// Brings the other servers to `stage`. No caller learns of a stage before all servers have carried out the review
    /// that opened it.
    fn follow(&self, flight: Flight, stage: &Stage, assignment: &Assignment) -> Next {
        let mut progress = self.progress.lock();
        progress.jobs.extend(flight.caller.client.map(|client| (client, stage.job())));
        let response = if matches!(flight.end, End::Review) {
            Response::Done
        } else {
            Response::Assigned(assignment.clone())
        };
        if progress.followed >= Some(stage.serial) {
            return Next::Answer(Ok(response));
        }
        let parts = (1..self.place.count).map(|server| (server, Request::Follow(stage.clone())));
        let end = End::Follow(stage.serial, response.into());
        self.send(Flight { end, ..flight }, parts.collect())
    }

    fn send(&self, mut flight: Flight, parts: Parts) -> Next {
        flight.asked = parts.iter().map(|(server, _)| *server).collect();
        let Flight { timeout, since, schema, .. } = flight;
        let call = |(index, request)| {
            let caller = Caller { place: Place { index, ..self.place }, ..flight.caller.clone() };
            Call { caller, request, timeout, since, schema }
        };
        Next::Send(parts.into_iter().map(call).collect(), flight)
    }

    pub(crate) fn learn(&self, schema: TableSchema) {
        let catalog = &self.validator.catalog;
        if catalog.get(&schema.name).ok().is_none_or(|known| known.schema != schema) {
            catalog.insert(Arc::new(Table::new(TableId(0), schema, 1, Memory::new(0))));
        }
    }
}
