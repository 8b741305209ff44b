//! Checks a call on the caller's own thread, so that an admitted request can no longer fail.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::fast::FixedState;

use super::catalog::Catalog;
use super::values::first_flaw_in;
use super::{Fetch, Gradient, Table};
use crate::limits::{
    MAX_JOB_BYTES, MAX_ROW_WIDTH, MAX_TIMEOUT, MAX_UNANSWERED_PUSHES, at_most, check_name,
};
use crate::table::Contents;
use crate::{
    Call, Caller, Error, GradientUpdate, Gradients, JobSpec, Layout, Lease, Limits, Push, PushId,
    Read, Request, Result, Step, TableSpec, Task, Verdict, Version, WorkerId,
};

/// Turns calls into [`Valid`] requests for the [`Sequencer`](super::Sequencer) that made it.
#[derive(Clone, Debug)]
pub struct Validator {
    pub(crate) catalog: Catalog,
    pub(crate) limits: Limits,
    pub(crate) hasher: FixedState,
}

/// A call whose shapes and values have been checked.
#[derive(Debug)]
pub struct Valid {
    pub(crate) caller: Caller,
    pub(crate) command: Command,
    pub(crate) submitted: Duration,
    pub(crate) deadline: Duration,
    bytes: u64,
}

impl Valid {
    /// The bytes of values that it sends and receives.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether it gives the shards no work and is never held, and so need not queue behind tensors.
    pub fn is_control(&self) -> bool {
        matches!(
            self.command,
            Command::Join { .. } | Command::Leave | Command::StopJob { .. } | Command::Stats
        )
    }
}

#[derive(Debug)]
pub(crate) enum Command {
    Join {
        next_sequence: u64,
    },
    Leave,
    CreateTable(TableSpec),
    Pull {
        fetches: Vec<Fetch>,
        step: Option<Step>,
    },
    /// A push that failed validation comes along too: it may repeat one that was applied, and
    /// otherwise its refusal must be remembered and its task handed out again.
    Push {
        label: PushLabel,
        body: Result<PushBody>,
    },
    StartJob(JobSpec),
    Lease(Lease),
    Review(Review),
    StopJob {
        cause: String,
    },
    Stats,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PushLabel {
    pub(crate) id: Option<PushId>,
    pub(crate) step: Step,
    pub(crate) task: Option<Task>,
}

#[derive(Debug)]
pub(crate) struct PushBody {
    pub(crate) updates: Vec<Update>,
    pub(crate) fetches: Vec<Fetch>,
    pub(crate) timestamp: Option<SystemTime>,
}

#[derive(Debug)]
pub(crate) struct Update {
    pub(crate) gradient: Gradient,
    pub(crate) version: Version,
}

#[derive(Debug)]
pub(crate) struct Review {
    pub(crate) task: Task,
    pub(crate) state: Arc<[u8]>,
    pub(crate) keep: Vec<Arc<Table>>,
    pub(crate) clear: Vec<Arc<Table>>,
    pub(crate) next_tasks: Option<u64>,
}

/// Adds up a request's size, and refuses it before memory is taken for too large a one.
struct Meter {
    bytes: u64,
    limit: u64,
}

impl Meter {
    fn add(&mut self, bytes: u64) -> Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        at_most("bytes in a request", self.bytes, self.limit)
    }
}

impl Validator {
    /// Checks a call that was made at `now`.
    pub fn validate(&self, call: Call, now: Duration) -> Result<Valid> {
        let Call { caller, request, timeout } = call;
        check_name(caller.worker.as_str())?;
        at_most("seconds in a timeout", timeout.as_secs(), MAX_TIMEOUT.as_secs())?;
        let mut meter = Meter { bytes: 0, limit: self.limits.request_bytes };

        let command = match request {
            Request::Join { next_sequence } => Command::Join { next_sequence },
            Request::Leave => Command::Leave,
            Request::CreateTable(spec) => {
                check_table(&spec, &caller.worker, &mut meter)?;
                Command::CreateTable(spec)
            }
            Request::Pull(pull) => {
                Command::Pull { fetches: self.fetches(pull.reads, &mut meter)?, step: pull.step }
            }
            Request::Push(push) => {
                if push.id.is_some() != caller.client.is_some() {
                    return Err(Error::invalid(
                        "a member's push needs an id, and a guest's cannot have one",
                    ));
                }
                let label = PushLabel { id: push.id, step: push.step, task: push.task };
                let body = self.push_body(push, &caller.worker, &mut meter);
                if body.is_err() {
                    meter.bytes = 0;
                }
                Command::Push { label, body }
            }
            Request::StartJob(job) => {
                at_most("bytes in a job's terms", job.terms.len(), MAX_JOB_BYTES)?;
                at_most("bytes in a job's state", job.state.len(), MAX_JOB_BYTES)?;
                Command::StartJob(job)
            }
            Request::Lease(lease) => {
                at_most("tasks held by one worker", lease.holding.len(), MAX_UNANSWERED_PUSHES)?;
                Command::Lease(lease)
            }
            Request::Review(verdict) => Command::Review(self.review(verdict)?),
            Request::StopJob { mut cause } => {
                cause.truncate(cause.floor_char_boundary(MAX_JOB_BYTES));
                Command::StopJob { cause }
            }
            Request::Stats => Command::Stats,
        };
        Ok(Valid { caller, command, submitted: now, deadline: now + timeout, bytes: meter.bytes })
    }

    fn fetches(&self, reads: Vec<Read>, meter: &mut Meter) -> Result<Vec<Fetch>> {
        at_most("reads in a request", reads.len(), self.limits.tables)?;
        let fetch = |read: Read| {
            let table = self.catalog.get(&read.table)?;
            meter.add(Fetch::bytes(&table, &read))?;
            Fetch::new(table, read)
        };
        reads.into_iter().map(fetch).collect()
    }

    fn push_body(&self, push: Push, worker: &WorkerId, meter: &mut Meter) -> Result<PushBody> {
        let mut names: Vec<_> = push.updates.iter().map(|update| &update.layer_id).collect();
        names.sort_unstable();
        if let Some([name, _]) = names.array_windows().find(|[a, b]| a == b) {
            return Err(Error::invalid(format!(
                "a push has two updates for table {name:?}; sum them first"
            )));
        }
        let timestamp = push.updates.iter().filter_map(|update| update.timestamp).max();
        let updates =
            push.updates.into_iter().map(|update| self.update(update, worker, push.step, meter));
        let updates = updates.collect::<Result<_>>()?;
        Ok(PushBody { updates, fetches: self.fetches(push.then_pull, meter)?, timestamp })
    }

    fn update(
        &self,
        update: GradientUpdate,
        worker: &WorkerId,
        step: Step,
        meter: &mut Meter,
    ) -> Result<Update> {
        let table = self.catalog.get(&update.layer_id)?;
        if (&update.worker_id, update.step) != (worker, step) {
            return Err(Error::invalid(format!(
                "table {:?}: the update is from worker {:?} for step {}, but its push is from worker {worker:?} for step {step}",
                table.name, update.worker_id, update.step
            )));
        }
        let (Gradients::Dense(values) | Gradients::Rows { values, .. }) = &update.gradients;
        meter.add(values.as_bytes().len() as u64)?;
        let gradient = Gradient::new(table, update.gradients, worker, &self.hasher)?;
        Ok(Update { gradient, version: update.version })
    }

    fn review(&self, verdict: Verdict) -> Result<Review> {
        at_most("bytes in a job's state", verdict.state.len(), MAX_JOB_BYTES)?;
        at_most(
            "tables in a verdict",
            verdict.keep.len().max(verdict.clear.len()),
            self.limits.tables,
        )?;
        let find = |names: &[_]| {
            names.iter().map(|name| self.catalog.get(name)).collect::<Result<Vec<_>>>()
        };
        let (keep, clear) = (find(&verdict.keep)?, find(&verdict.clear)?);
        if let Some(table) = clear.iter().find(|table| !matches!(table.layout, Layout::Rows { .. }))
        {
            return Err(table.wrong_kind("cleared"));
        }
        Ok(Review {
            task: verdict.task,
            state: verdict.state,
            keep,
            clear,
            next_tasks: verdict.next_tasks,
        })
    }
}

fn check_table(spec: &TableSpec, worker: &WorkerId, meter: &mut Meter) -> Result<()> {
    check_name(spec.name.as_str())?;
    let in_table = |error| Error::invalid(format!("table {:?}: {error}", spec.name));
    spec.optimizer.check().map_err(in_table)?;
    match &spec.contents {
        Contents::Dense(initial) => {
            meter.add(initial.as_bytes().len() as u64)?;
            first_flaw_in(initial).map_or(Ok(()), |flaw| {
                let place = format!("index {}", flaw.index);
                Err(Error::BadValue {
                    table: spec.name.clone(),
                    worker: worker.clone(),
                    place,
                    value: flaw.value,
                })
            })
        }
        Contents::Rows { width: 0, .. } => {
            Err(in_table(Error::invalid("a row needs at least 1 value")))
        }
        Contents::Rows { width, init } => {
            at_most("values in a row", *width, MAX_ROW_WIDTH)?;
            init.check().map_err(in_table)
        }
    }
}
