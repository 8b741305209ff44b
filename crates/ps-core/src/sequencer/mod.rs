//! The server's state machine: requests and the time go in, actions and the next deadline come out.
//!
//! The sequencer puts all requests into one order, and never looks at a tensor's values. `state/` and `tables/` hold
//! what it remembers, and `mode/` has the rules of each consistency mode.
//!
//! A push goes from `push` to `step`, and from there to `commit`. `pull`, `edit`, `membership`, `jobs` and
//! `report` each handle another kind of request. `recovery` saves and restores the state, and `replay` applies what
//! `commit` has logged, after a restart or on a replica. `replication` changes who leads. In a group of servers, `leading` is the first server's part and `following` the others', and
//! `group/` holds their state.

mod commit;
mod edit;
mod following;
mod group;
mod jobs;
mod leading;
mod membership;
mod mode;
mod pull;
mod push;
mod recovery;
mod replay;
mod replication;
mod report;
mod state;
mod step;
mod tables;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::FixedState;

use self::commit::Log;
use self::group::{Group, check_role};
use self::mode::{Mode, ModeView};
use self::report::Totals;
pub use self::state::{Config, SequencerSettings, Waiter};
use self::state::{DedupTable, Delivery, HeldCalls, Ledger, PendingCall, Roster, RoundHistory};
use self::tables::Tables;
pub use self::tables::UnsavedBytes;
use crate::base::{Error, Place, Result, Step, WorkerId};
use crate::protocol::{Caller, Lineage, Response, Role};
use crate::shard::ShardWork;
use crate::validate::{ValidatedCall, ValidatedRequest, Validator};

/// What the driver must do, in the order given.
#[derive(Debug)]
pub enum Action<W> {
    /// Answer the waiter at once.
    Reply(W, Result<Response>),
    /// Queue the work on each of its shards, and on the journal if there is one. Answer when all shards have run it
    /// and the log is durable up to [`ShardWork::position`].
    Run(Box<ShardWork<W>>),
}

/// The state machine of one server.
///
/// Times are durations since any fixed moment, and never decrease. Every waiter that goes in comes out in exactly one
/// [`Action`], and no call ever has more than two unfinished [`ShardWork`] items. A follower in a group has one more for
/// each entry that it has not reported yet, which are a few more than twice [`MAX_BACKLOG`](crate::limits::MAX_BACKLOG).
#[derive(Debug)]
pub struct Sequencer<W> {
    config: Config,
    now: Duration,
    /// How many steps have been applied, which is also the number of the open step.
    step: Step,
    mode: Box<dyn Mode>,
    tables: Tables,
    roster: Roster,
    dedup: DedupTable,
    job: Option<Ledger>,
    /// The job before `job`. It has ended, and is kept to tell its slower workers so.
    previous_job: Option<Ledger>,
    rounds: RoundHistory,
    held: HeldCalls<W>,
    group: Group,
    totals: Totals,
    log: Log,
    lineage: Arc<Lineage>,
    /// Whether the sequencer decides. It does not while it recovers, on a replica, or after it has stepped down.
    leads: bool,
    stopped: Option<Error>,
    actions: VecDeque<Action<W>>,
}

impl<W: Waiter> Sequencer<W> {
    /// A server with no tables and no workers.
    pub fn new(config: Config) -> Result<Self> {
        config.check()?;
        let mode = mode::for_consistency(config.consistency);
        Ok(Self {
            now: Duration::ZERO,
            step: Step::default(),
            tables: Tables::new(&config),
            roster: Roster::new(&config, mode.step_width().unwrap_or(0)),
            mode,
            dedup: DedupTable::new(config.limits.former_workers),
            job: None,
            previous_job: None,
            rounds: RoundHistory::default(),
            held: HeldCalls::new(config.limits.held_pulls),
            group: Group::default(),
            totals: Totals::default(),
            log: Log::default(),
            lineage: Lineage { origin: config.epoch, ..Lineage::default() }.into(),
            leads: true,
            stopped: None,
            actions: VecDeque::new(),
            config,
        })
    }

    /// The validator of calls for this sequencer. It can be used from any thread.
    pub fn validator(&self) -> Validator {
        Validator {
            catalog: self.tables.catalog(),
            limits: self.config.limits,
            merge: self.mode.merge(),
            hasher: FixedState::with_seed(self.config.epoch.0),
        }
    }

    /// Handles a validated call. `waiter` comes back in an [`Action`], now or later.
    pub fn handle_request(&mut self, now: Duration, request: ValidatedCall, waiter: W) {
        self.now = now;
        let ValidatedCall { caller, request, submitted, deadline, bytes, role, is_outdated } =
            request;
        let call =
            PendingCall { caller, waiter, submitted, deadline, held_since: None, parts: None };
        if let Some(error) = self.stopped.clone() {
            return self.reply(call, Err(error));
        }
        if !(self.leads || request.suits_a_replica(role.as_deref())) {
            return self.reply(call, Err(Error::NotPrimary { primary: None }));
        }
        self.roster.hear(&call.caller, now);
        match (self.check_place(&call.caller, &request, role.as_deref()), role) {
            (Err(error), _) => self.reply(call, Err(error)),
            (Ok(()), Some(role)) => {
                let schemas = if is_outdated {
                    Err(Error::outdated_on(call.caller.place.index))
                } else {
                    Ok(())
                };
                self.take_role(call, request, *role, bytes, schemas)
            }
            (Ok(()), None) => {
                let request = match request.check_tables(|table| self.tables.check_current(table)) {
                    Ok(()) => Ok(request),
                    Err(error) => request.refuse(error),
                };
                match request {
                    Ok(request) => self.dispatch(call, request),
                    Err(error) => self.reply(call, Err(error)),
                }
            }
        }
        self.advance();
    }

    /// Ends the leases, grace periods and waits that have run out, which keeps the promise that every wait ends. A call
    /// that times out is told which workers were missing.
    ///
    /// Call this once [`Self::poll_deadline`] is reached, but first hand over the requests that have arrived: they may
    /// renew leases.
    pub fn handle_timeout(&mut self, now: Duration) {
        self.now = now;
        self.tables.views.expire(now);
        if self.leads {
            self.evict_silent_members();
            self.group.staging.drop_uncommitted(|part| part.deadline <= now);
        }
        self.advance();
        if self.held.next_deadline().is_some_and(|deadline| deadline <= now) {
            let waiting_for = Box::new(self.waiting_for().unwrap_or_default());
            self.withdraw(|call| {
                let waited = call.deadline.saturating_sub(call.submitted);
                (call.deadline <= now)
                    .then(|| Error::TimedOut { waited, waiting_for: waiting_for.clone() })
            });
            self.advance();
        }
    }

    /// Refuses every held request, and every later request, with `error`.
    pub fn handle_stop(&mut self, error: Error) {
        self.withdraw(|_| Some(error.clone()));
        self.stopped = Some(error);
    }

    /// Makes each held request copy any memory that its caller has recalled.
    pub fn release_memory(&mut self) {
        self.held.release_memory();
    }

    /// The next action for the driver.
    pub fn poll_action(&mut self) -> Option<Action<W>> {
        self.actions.pop_front()
    }

    /// When to call [`Self::handle_timeout`] next.
    pub fn poll_deadline(&self) -> Option<Duration> {
        let of_reads = [self.held.next_deadline(), self.tables.views.next_expiry()];
        let of_decisions =
            [self.roster.next_expiry(), self.mode.deadline(), self.group.staging.next_deadline()];
        of_reads.into_iter().chain(of_decisions.into_iter().filter(|_| self.leads)).flatten().min()
    }

    /// The server's place in a group or alone, once it has one.
    fn place(&self) -> Option<Place> {
        self.group.place.or_else(|| self.tables.place())
    }

    /// Fails unless this server has, or can take, the place that the caller assumes, and there takes such a call.
    fn check_place(
        &self,
        caller: &Caller,
        request: &ValidatedRequest,
        role: Option<&Role>,
    ) -> Result<()> {
        use ValidatedRequest::{Checkpoint, Heartbeat, Leave, Stats};
        match (request, self.place()) {
            (Heartbeat | Leave | Checkpoint | Stats, _) if role.is_none() => Ok(()),
            (_, Some(actual)) if actual != caller.place => {
                Err(Error::WrongPlace { assumed: caller.place, actual })
            }
            _ => check_role(caller.place, request, role),
        }
    }

    /// In a group, has a call tried again if one of its tables has been replaced since validation.
    fn check_tables(&self, request: &ValidatedRequest) -> Result<()> {
        let current = request.check_tables(|table| self.tables.check_current(table));
        current.map_err(|_| Error::outdated_on(self.place().map_or(0, |place| place.index)))
    }

    /// Handles a router's call of `bytes`. `schemas` says whether the router has split it by this server's schemas.
    fn take_role(
        &mut self,
        call: PendingCall<W>,
        request: ValidatedRequest,
        role: Role,
        bytes: u64,
        schemas: Result<()>,
    ) {
        match (role, schemas.and_then(|()| self.check_tables(&request))) {
            (Role::Commit(commit), tables) => self.commit_call(call, request, commit, tables),
            (_, Err(error)) => self.reply(call, Err(error)),
            (Role::Stage(id), Ok(())) => self.stage(call, id, request, bytes),
            (Role::Await(id), Ok(())) => self.await_read(call, id, request),
            (Role::Read, Ok(())) => self.dispatch(call, request),
            (Role::Barrier, Ok(())) => self.reply(call, Ok(Response::Done)),
            (Role::Settle { reports, servers, abandoned }, Ok(())) => {
                self.settle(call, &reports, servers, abandoned)
            }
            (Role::Deliver(batch, read), Ok(())) => self.deliver(Delivery { call, batch, read }),
            (Role::Cancel(id), Ok(())) => {
                self.release_read(id, None);
                self.reply(call, Ok(Response::Done))
            }
            (Role::Enlist(key), Ok(())) => {
                let response = self.enlist(call.caller.place, key);
                self.reply(call, Ok(response))
            }
        }
    }

    fn dispatch(&mut self, call: PendingCall<W>, request: ValidatedRequest) {
        let caller = &call.caller;
        let done = |()| Response::Done;
        let result = match request {
            ValidatedRequest::CreateTable(spec) => return self.create_table(call, spec),
            ValidatedRequest::Pull { reads, step } => return self.pull(call, reads, step),
            ValidatedRequest::Push { label, body } => return self.push(call, label, body),
            ValidatedRequest::Edit { id, body } => return self.edit(call, id, body),
            ValidatedRequest::Manage { id, action } => return self.manage(call, id, action),
            ValidatedRequest::OpenView { view, tables } => {
                let opened = self.open_view(view, tables);
                return self.commit_for(call, opened);
            }
            ValidatedRequest::CloseView(view) => {
                self.tables.views.close(view);
                Ok(Response::Done)
            }
            ValidatedRequest::Scan(scan) => return self.scan(call, scan),
            ValidatedRequest::Lease(lease) => return self.lease(call, &lease),
            ValidatedRequest::Borrow { task, reads } => return self.lend(call, task, reads),
            ValidatedRequest::Return { first, body } => return self.take_back(call, first, body),
            ValidatedRequest::Review(review) => return self.review(call, review),
            ValidatedRequest::Evaluate(evaluation) => self.evaluate(caller, evaluation).map(done),
            ValidatedRequest::Group => Ok(Response::Done),
            ValidatedRequest::Join { next_sequence } => {
                self.join(caller, next_sequence).map(Response::Joined)
            }
            ValidatedRequest::Leave => {
                self.leave(caller);
                Ok(Response::Done)
            }
            ValidatedRequest::Heartbeat => {
                let result = self.roster.check_member(caller).map(done);
                return self.actions.push_back(Action::Reply(call.waiter, result));
            }
            ValidatedRequest::Checkpoint => Err(Error::invalid(
                "this server has no folder to write checkpoints in; start it with storage",
            )),
            ValidatedRequest::StartJob(spec) => self.start_job(caller, spec).map(done),
            ValidatedRequest::StopJob { cause } => self.stop_job(caller, cause).map(done),
            ValidatedRequest::Stats => return self.report(call),
        };
        self.reply(call, result);
    }

    /// Releases whatever the last event has unblocked.
    fn advance(&mut self) {
        if self.leads {
            let has_closed = self.close_step_if_due();
            self.serve_leases(has_closed);
        }
        self.serve_pulls();
        self.commit_events();
    }

    fn view(&self) -> ModeView<'_> {
        let Self { config, now, step, roster, tables, held, .. } = self;
        ModeView { config, now: *now, step: *step, roster, tables, held, job: self.running_job() }
    }

    /// Like `view`, but also borrows the mode mutably, so that it can update its own state.
    fn mode_and_view(&mut self) -> (&mut dyn Mode, ModeView<'_>) {
        let Self { mode, config, now, step, roster, tables, held, job, .. } = self;
        let job = job.as_ref().filter(|job| job.is_running());
        (&mut **mode, ModeView { config, now: *now, step: *step, roster, tables, held, job })
    }

    /// The step of a worker's next push: the open step if the mode merges pushes, and otherwise the worker's own.
    fn clock(&self, worker: &WorkerId) -> Step {
        self.mode.step_width().map_or_else(|| self.roster.clock(worker), |_| self.step)
    }

    /// Refuses each held request for which `verdict` gives an error.
    fn withdraw(&mut self, verdict: impl Fn(&PendingCall<W>) -> Option<Error>) {
        self.withdraw_pushes(|_, push| verdict(&push.call));
        self.withdraw_pulls(|_, pull| verdict(&pull.call));
        for call in mem::take(&mut self.held.leases) {
            match verdict(&call) {
                Some(error) => self.reply(call, Err(error)),
                None => self.held.leases.push_back(call),
            }
        }
        let reads = self
            .held
            .reads
            .extract_if(.., |_, read| verdict(&read.call).is_some())
            .map(|(_, read)| read.call);
        let deliveries =
            self.held.deliveries.extract_if(.., |delivery| verdict(&delivery.call).is_some());
        for call in reads.chain(deliveries.map(|delivery| delivery.call)).collect::<Vec<_>>() {
            let error = verdict(&call).expect("just chosen");
            self.reply(call, Err(error));
        }
        self.held.update_deadline();
    }
}
