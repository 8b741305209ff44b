//! The server's state machine: requests and the time go in, actions and the next deadline come out.
//!
//! The sequencer puts all requests into one order, and never looks at a tensor's values. `state/` and `tables/` hold
//! what it remembers, and `mode/` has the rules of each consistency mode.
//!
//! A push goes from `push` to `step`, and from there to `commit`. `pull`, `edit`, `membership`, `jobs`, `lending` and
//! `report` each handle another kind of request, and `sharing` has the rules for a server in a group. `recovery` saves
//! and restores the state, and `replay` applies what `commit` has logged.

mod commit;
mod edit;
mod jobs;
mod lending;
mod membership;
mod mode;
mod pull;
mod push;
mod recovery;
mod replay;
mod report;
mod sharing;
mod state;
mod step;
mod tables;

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use foldhash::fast::FixedState;

use self::commit::Log;
use self::mode::{Mode, ModeView};
use self::report::Totals;
pub use self::state::{Config, SequencerSettings, Waiter};
use self::state::{DedupTable, HeldCalls, Ledger, PendingCall, Roster};
use self::tables::Tables;
pub use self::tables::UnsavedBytes;
use crate::base::{Error, Result, Step, WorkerId};
use crate::protocol::Response;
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
/// [`Action`], and no call ever has more than two unfinished [`ShardWork`] items.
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
    held: HeldCalls<W>,
    totals: Totals,
    log: Log,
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
            held: HeldCalls::new(config.limits.held_pulls),
            totals: Totals::default(),
            log: Log::default(),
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
        let ValidatedCall { caller, request, submitted, deadline, .. } = request;
        let call = PendingCall { caller, waiter, submitted, deadline, held_since: None };
        if let Some(error) = self.stopped.clone() {
            return self.reply(call, Err(error));
        }
        self.roster.hear(&call.caller, now);
        let request = self.check_place(&call.caller, &request).and_then(|()| {
            match request.check_tables(|table| self.tables.check_current(table)) {
                Ok(()) => Ok(request),
                Err(error) => request.refuse(error),
            }
        });
        match request {
            Ok(request) => self.dispatch(call, request),
            Err(error) => self.reply(call, Err(error)),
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
        self.evict_silent_members();
        self.tables.views.expire(now);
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
        let (calls, leases) = (self.held.next_deadline(), self.roster.next_expiry());
        let (step, views) = (self.mode.deadline(), self.tables.views.next_expiry());
        [calls, leases, step, views].into_iter().flatten().min()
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
            ValidatedRequest::Follow { serial, effects } => {
                let work = self.follow(serial, effects);
                return self.commit_for(call, work.map(|work| (work, Response::Done)));
            }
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
        let has_closed = self.close_step_if_due();
        self.serve_leases(has_closed);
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
        self.held.update_deadline();
    }
}
