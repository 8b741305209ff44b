//! The server's state machine: requests and the time go in, actions and the next deadline come out.
//!
//! It decides the order of everything, and never looks at a value. The files beside this one are of
//! two kinds. `roster`, `tables`, `ledger`, `dedup` and `held` each keep one piece of state.
//! `membership`, `clocks`, `pull`, `push`, `step`, `barrier`, `agreement`, `rounds`, `edit`, `jobs`,
//! `lending`, `sharing`, `report` and `recovery` are the rules that tie them together.

mod edit;
mod jobs;
mod lending;
mod membership;
mod mode;
mod pull;
mod push;
mod recovery;
mod report;
mod sharing;
mod state;
mod step;
mod tables;

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::fast::FixedState;

use self::mode::{Agreement, Round};
use self::report::Totals;
pub use self::state::Config;
use self::state::{DedupTable, HeldCalls, Ledger, PendingCall, Roster, Withdrawn};
use self::tables::Tables;
use crate::base::{Error, Result, Step};
use crate::format::{ControlEvent, Position};
use crate::protocol::{Consistency, Response};
use crate::shard::{LogMeta, ShardWork};
use crate::validate::{ValidatedCall, ValidatedRead, ValidatedRequest, Validator};

/// The driver's handle on a caller who is owed an answer.
pub trait Waiter {
    /// The request now waits for other workers, so it must not keep them out of the server's queues.
    fn on_hold(&mut self) {}

    /// The request goes to the shards, so it counts against those queues even if it was on hold.
    fn on_admit(&mut self) {}
}

/// What the driver must do, in the order given.
#[derive(Debug)]
pub enum Action<W> {
    /// Answer at once.
    Reply(W, Result<Response>),
    /// Queue this on each of its shards, and answer when all have run it.
    Run(Box<ShardWork<W>>),
}

/// The state machine of one server.
///
/// Times are durations since any fixed moment, and never go back. Every waiter that goes in comes
/// out in exactly one [`Action`], and no more than two orders are ever unfinished for it.
#[derive(Debug)]
pub struct Sequencer<W> {
    config: Config,
    now: Duration,
    /// How many steps have been applied, and so the number of the open one.
    step: Step,
    /// When the open step closes without its missing slots, once it has its quorum.
    grace_end: Option<Duration>,
    agreement: Agreement,
    round: Round,
    tables: Tables,
    roster: Roster,
    dedup: DedupTable,
    job: Option<Ledger>,
    /// It has ended, and stays to tell its slower workers so.
    previous_job: Option<Ledger>,
    held: HeldCalls<W>,
    totals: Totals,
    /// How many decisions have been made, over all runs of the server.
    decisions: u64,
    /// For each run that has changed a table, the last such change. By these a client tells whether a restart
    /// has lost anything.
    changes: Vec<Position>,
    /// Set once the sequencer's own state has changed, until an order takes that along. Without a
    /// journal it stays empty.
    notes: Option<Vec<ControlEvent>>,
    stopped: Option<Error>,
    actions: VecDeque<Action<W>>,
}

impl<W: Waiter> Sequencer<W> {
    /// A server with no tables and no workers.
    pub fn new(config: Config) -> Result<Self> {
        config.check()?;
        Ok(Self {
            now: Duration::ZERO,
            step: Step::default(),
            grace_end: None,
            agreement: Agreement::default(),
            round: Round::default(),
            tables: Tables::new(&config),
            roster: Roster::new(&config),
            dedup: DedupTable::new(config.limits.former_workers),
            job: None,
            previous_job: None,
            held: HeldCalls::new(config.limits.held_pulls),
            totals: Totals::default(),
            decisions: 0,
            changes: Vec::new(),
            notes: None,
            stopped: None,
            actions: VecDeque::new(),
            config,
        })
    }

    /// What checks the calls for this sequencer. It can be used from any thread.
    pub fn validator(&self) -> Validator {
        Validator {
            catalog: self.tables.catalog(),
            limits: self.config.limits,
            merge: self.config.consistency.rounds().map(|rounds| rounds.merge),
            hasher: FixedState::with_seed(self.config.epoch.0),
        }
    }

    /// Takes in a request.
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

    /// Ends the leases, grace periods and waits that are over. Call it once [`Self::poll_deadline`]
    /// is reached, but first hand over the requests that have arrived: they may renew leases.
    pub fn handle_timeout(&mut self, now: Duration) {
        self.now = now;
        self.evict_silent_members();
        self.tables.views.expire(now);
        self.advance();
        if self.held.next_deadline().is_some_and(|deadline| deadline <= now) {
            let waiting_for = Box::new(self.waiting_for());
            self.withdraw(|call| {
                let waited = call.deadline.saturating_sub(call.submitted);
                (call.deadline <= now)
                    .then(|| Error::TimedOut { waited, waiting_for: waiting_for.clone() })
            });
            self.advance();
        }
    }

    /// Withdraws every held request, and answers every later one, with `error`.
    pub fn handle_stop(&mut self, error: Error) {
        self.withdraw(|_| Some(error.clone()));
        self.stopped = Some(error);
    }

    /// Has each held request take a copy of the memory that its caller wants back.
    pub fn release_memory(&mut self) {
        self.held.release_memory();
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<Action<W>> {
        self.actions.pop_front()
    }

    /// When to call [`Self::handle_timeout`] next.
    pub fn poll_deadline(&self) -> Option<Duration> {
        [
            self.held.next_deadline(),
            self.roster.next_expiry(),
            self.grace_end,
            self.tables.views.next_expiry(),
        ]
        .into_iter()
        .flatten()
        .min()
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
                return self.run_for(call, opened);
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
                return self.run_for(call, work.map(|work| (work, Response::Done)));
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

    /// Lets go of whatever the last event has unblocked.
    fn advance(&mut self) {
        if let Consistency::Rounds(rounds) = self.config.consistency {
            self.advance_round(&rounds);
        } else {
            self.close_step_if_due();
            self.serve_leases();
        }
        self.serve_pulls();
        self.settle_notes();
    }

    /// Makes a decision of the notes that no order has taken along.
    fn settle_notes(&mut self) {
        if self.notes.is_some() && self.config.is_journaled {
            self.run(ShardWork::new(Vec::new()));
        }
        self.decisions += u64::from(self.notes.take().is_some());
    }

    /// Refuses each held request for which `verdict` gives an error.
    fn withdraw(&mut self, verdict: impl Fn(&PendingCall<W>) -> Option<Error>) {
        for (request, error) in self.held.take_refused(verdict) {
            match request {
                Withdrawn::Push(push) => self.refuse_push(push.call, push.label, error),
                Withdrawn::Pull(pull) => self.refuse_pull(pull, error),
                Withdrawn::Lease(call) => self.reply(call, Err(error)),
            }
        }
    }

    /// Answers without the shards.
    fn reply(&mut self, call: PendingCall<W>, result: Result<Response>) {
        if self.config.is_journaled {
            let mut work = ShardWork::new(Vec::new());
            self.answer(&mut work, call, result, Vec::new());
            return self.run(work);
        }
        self.count_wait(&call);
        self.actions.push_back(Action::Reply(call.waiter, result));
    }

    /// Has the next order's decision include a change of the sequencer's own state.
    fn note(&mut self, note: impl FnOnce(&Self) -> ControlEvent) {
        let note = self.config.is_journaled.then(|| note(self));
        self.notes.get_or_insert_default().extend(note);
    }

    /// Has `work` end by answering with `result` and the weights of `reads`.
    fn answer(
        &mut self,
        work: &mut ShardWork<W>,
        mut call: PendingCall<W>,
        result: Result<Response>,
        mut reads: Vec<ValidatedRead>,
    ) {
        self.count_wait(&call);
        self.totals.pulls += u64::from(!reads.is_empty());
        self.tables.stamp(&mut reads);
        call.waiter.on_admit();
        work.answer(call.waiter, result, reads);
    }

    fn run(&mut self, mut work: ShardWork<W>) {
        if let Some(notes) = self.notes.take().or(work.changes_a_table().then(Vec::new)) {
            let minutes = LogMeta { number: self.decisions, epoch: self.tables.epoch, notes };
            work.minutes = self.config.is_journaled.then_some(minutes);
            self.decisions += 1;
        }
        if work.changes_a_table() {
            self.tables.views.close_those_without_room(&self.tables.memory);
            self.note_change();
            work.position = Some(self.decisions);
        }
        self.actions.push_back(Action::Run(Box::new(work)));
    }

    /// Runs an order that has one asker and reads nothing, or answers at once with the error.
    fn run_for(&mut self, call: PendingCall<W>, decision: Result<(ShardWork<W>, Response)>) {
        match decision {
            Ok((mut work, response)) => {
                self.answer(&mut work, call, Ok(response), Vec::new());
                self.run(work);
            }
            Err(error) => self.reply(call, Err(error)),
        }
    }
}
