//! Turns a call on a whole model into calls on the servers that share it, and their answers into one.
//!
//! It sends nothing itself. [`Routing::begin`] gives the [`Next`] thing to do: the driver makes the calls
//! of a round, hands all their answers to [`Routing::advance`], and so on until there is a result.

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

/// What a client knows of several servers. It can be shared between threads.
#[derive(Debug)]
pub struct Routing {
    /// That of the first server.
    pub(crate) place: Place,
    /// Knows the whole of each table that all servers have, so that a bad push reaches none of them.
    pub(crate) validator: Validator,
    pub(crate) progress: Mutex<Progress>,
    /// Set when a table may have been dropped, renamed or altered since it was learnt of.
    pub(crate) is_outdated: AtomicBool,
}

#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// Every server has followed the first up to this stage.
    pub(crate) followed: Option<u64>,
    /// The number of the job that each member takes its tasks from.
    pub(crate) jobs: HashMap<ClientId, u64>,
}

/// What the driver must do for a call.
#[derive(Debug)]
pub enum Next {
    /// Make these calls, each on the server at its caller's place, and then [advance](Routing::advance).
    Send(Vec<Call>, Flight),
    /// Give the caller this.
    Answer(Result<Response>),
}

/// A call that is waiting for the answers of one round.
#[derive(Debug)]
pub struct Flight {
    caller: Caller,
    timeout: Duration,
    since: Option<Moment>,
    schema: Option<u64>,
    /// Whom the round has asked.
    asked: Vec<usize>,
    /// For each server, its answer in an earlier round.
    answers: Vec<Option<Result<Response>>>,
    /// A second round, for the other servers, if this one succeeds.
    later: Parts,
    end: End,
}

impl Flight {
    /// As [`Connection::release_memory`](crate::Connection::release_memory).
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

/// What becomes of the answers.
#[derive(Debug)]
pub(crate) enum End {
    /// They are all alike, or there is only one.
    Merge,
    Create(Box<TableSchema>),
    Read(Vec<Gather>),
    Write(Vec<Gather>),
    /// Any other action on whole tables.
    Manage,
    /// Servers that lack the table or the snapshot have done this already, in an earlier try.
    Removal,
    Page(usize),
    Review,
    /// The others have been told of this stage, so the caller may have this response.
    Follow(u64, Box<Response>),
}

impl Routing {
    /// For servers with these statistics, which were taken one after another in this order.
    pub fn new(servers: &[ParameterServerStats]) -> Result<Self> {
        let first =
            servers.first().ok_or_else(|| Error::invalid("the list of servers is empty"))?;
        // Clients that start at the same time must come to the same group.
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
            // Nobody changes a table before all servers have it.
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

    /// Whether it knows the tables that `request` names. If not, route a request for statistics first.
    pub fn knows_tables_of(&self, request: &Request) -> bool {
        let mut tables = request.tables().peekable();
        tables.peek().is_none()
            || (!self.is_outdated.swap(false, SeqCst)
                && tables.all(|table| self.validator.catalog.get(table).is_ok()))
    }

    /// Starts on a call.
    pub fn begin(&self, call: Call) -> Next {
        let (caller, timeout, since) = (call.caller.clone(), call.timeout, call.since);
        let schema = self.validator.catalog.schema(&call.request).filter(|&digest| digest != 0);
        match self.split(call) {
            Ok((parts, later, end)) => {
                let answers = vec![None; self.place.count];
                self.send(
                    Flight {
                        caller,
                        timeout,
                        since,
                        schema,
                        asked: Vec::new(),
                        answers,
                        later,
                        end,
                    },
                    parts,
                )
            }
            Err(error) => {
                self.is_outdated.store(true, SeqCst);
                Next::Answer(Err(error))
            }
        }
    }

    /// Goes on with the answers to a round, in the order of its calls.
    pub fn advance(&self, mut flight: Flight, answers: Vec<Result<Response>>) -> Next {
        if let [Ok(Response::Staged(stage, assignment))] = &answers[..] {
            return self.follow(flight, stage, assignment);
        }
        let has_failed = answers.iter().any(Result::is_err);
        for (&server, answer) in flight.asked.iter().zip(answers) {
            flight.answers[server] = Some(answer);
        }
        if has_failed {
            // One of them may have been set back by a restart.
            self.progress.lock().followed = None;
            self.is_outdated.store(true, SeqCst);
        } else if !flight.later.is_empty() {
            let parts = std::mem::take(&mut flight.later);
            return self.send(flight, parts);
        }
        Next::Answer(self.merge(flight.answers, flight.end))
    }

    /// No caller learns of a stage before all servers have carried out the review that opened it.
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
        self.send(
            Flight { end: End::Follow(stage.serial, response.into()), ..flight },
            parts.collect(),
        )
    }

    fn send(&self, mut flight: Flight, parts: Parts) -> Next {
        flight.asked = parts.iter().map(|(server, _)| *server).collect();
        let call = |(index, request)| {
            let caller = Caller { place: Place { index, ..self.place }, ..flight.caller.clone() };
            Call {
                caller,
                request,
                timeout: flight.timeout,
                since: flight.since,
                schema: flight.schema,
            }
        };
        Next::Send(parts.into_iter().map(call).collect(), flight)
    }

    pub(crate) fn learn(&self, form: TableSchema) {
        if self.validator.catalog.get(&form.name).ok().is_none_or(|known| known.form != form) {
            self.validator.catalog.insert(Arc::new(Table::new(
                TableId(0),
                form,
                1,
                Memory::new(0),
            )));
        }
    }
}
