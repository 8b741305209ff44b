//! The server's state machine: requests and the time go in, actions and the next deadline come out.
//!
//! It decides the order of everything, and never looks at a value. The files beside this one are of
//! two kinds. `roster`, `tables`, `ledger`, `outcomes` and `held` each keep one piece of state.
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
use self::state::{Asker, Held, Ledger, Outcomes, Roster, Withdrawn};
use self::tables::Tables;
use crate::base::{Error, Result, Step};
use crate::format::{Note, Position};
use crate::protocol::{Consistency, Response};
use crate::shard::{Minutes, Order};
use crate::validate::{Command, Fetch, Valid, Validator};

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
    Run(Box<Order<W>>),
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
    outcomes: Outcomes,
    job: Option<Ledger>,
    /// It has ended, and stays to tell its slower workers so.
    previous_job: Option<Ledger>,
    held: Held<W>,
    totals: Totals,
    /// How many decisions have been made, over all runs of the server.
    decisions: u64,
    /// For each run that has changed a table, the last such change. By these a client tells whether a restart
    /// has lost anything.
    changes: Vec<Position>,
    /// Set once the sequencer's own state has changed, until an order takes that along. Without a
    /// journal it stays empty.
    notes: Option<Vec<Note>>,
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
            outcomes: Outcomes::new(config.limits.former_workers),
            job: None,
            previous_job: None,
            held: Held::new(config.limits.held_pulls),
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
    pub fn handle_request(&mut self, now: Duration, request: Valid, waiter: W) {
        self.now = now;
        let Valid { caller, command, submitted, deadline, .. } = request;
        let asker = Asker { caller, waiter, submitted, deadline, held_since: None };
        if let Some(error) = self.stopped.clone() {
            return self.reply(asker, Err(error));
        }
        self.roster.hear(&asker.caller, now);
        let command = self.check_place(&asker.caller, &command).and_then(|()| {
            match command.check_tables(|table| self.tables.check_current(table)) {
                Ok(()) => Ok(command),
                Err(error) => command.refuse(error),
            }
        });
        match command {
            Ok(command) => self.dispatch(asker, command),
            Err(error) => self.reply(asker, Err(error)),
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
            self.withdraw(|asker| {
                let waited = asker.deadline.saturating_sub(asker.submitted);
                (asker.deadline <= now)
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

    fn dispatch(&mut self, asker: Asker<W>, command: Command) {
        let caller = &asker.caller;
        let done = |()| Response::Done;
        let result = match command {
            Command::CreateTable(spec) => return self.create_table(asker, spec),
            Command::Pull { fetches, step } => return self.pull(asker, fetches, step),
            Command::Push { label, body } => return self.push(asker, label, body),
            Command::Edit { id, body } => return self.edit(asker, id, body),
            Command::Manage { id, action } => return self.manage(asker, id, action),
            Command::OpenView { view, tables } => {
                let opened = self.open_view(view, tables);
                return self.run_for(asker, opened);
            }
            Command::CloseView(view) => {
                self.tables.views.close(view);
                Ok(Response::Done)
            }
            Command::Scan(listing) => return self.scan(asker, listing),
            Command::Lease(lease) => return self.lease(asker, &lease),
            Command::Borrow { task, fetches } => return self.lend(asker, task, fetches),
            Command::Return { first, body } => return self.take_back(asker, first, body),
            Command::Review(review) => return self.review(asker, review),
            Command::Follow { serial, consequences } => {
                let order = self.follow(serial, consequences);
                return self.run_for(asker, order.map(|order| (order, Response::Done)));
            }
            Command::Join { next_sequence } => {
                self.join(caller, next_sequence).map(Response::Joined)
            }
            Command::Leave => {
                self.leave(caller);
                Ok(Response::Done)
            }
            Command::Heartbeat => {
                let result = self.roster.check_member(caller).map(done);
                return self.actions.push_back(Action::Reply(asker.waiter, result));
            }
            Command::Checkpoint => Err(Error::invalid(
                "this server has no folder to write checkpoints in; start it with storage",
            )),
            Command::StartJob(spec) => self.start_job(caller, spec).map(done),
            Command::StopJob { cause } => self.stop_job(caller, cause).map(done),
            Command::Stats => return self.report(asker),
        };
        self.reply(asker, result);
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
            self.run(Order::new(Vec::new()));
        }
        self.decisions += u64::from(self.notes.take().is_some());
    }

    /// Refuses each held request for which `verdict` gives an error.
    fn withdraw(&mut self, verdict: impl Fn(&Asker<W>) -> Option<Error>) {
        for (request, error) in self.held.take_refused(verdict) {
            match request {
                Withdrawn::Push(push) => self.refuse_push(push.asker, push.label, error),
                Withdrawn::Pull(pull) => self.refuse_pull(pull, error),
                Withdrawn::Lease(asker) => self.reply(asker, Err(error)),
            }
        }
    }

    /// Answers without the shards.
    fn reply(&mut self, asker: Asker<W>, result: Result<Response>) {
        if self.config.is_journaled {
            let mut order = Order::new(Vec::new());
            self.answer(&mut order, asker, result, Vec::new());
            return self.run(order);
        }
        self.count_wait(&asker);
        self.actions.push_back(Action::Reply(asker.waiter, result));
    }

    /// Has the next order's decision include a change of the sequencer's own state.
    fn note(&mut self, note: impl FnOnce(&Self) -> Note) {
        let note = self.config.is_journaled.then(|| note(self));
        self.notes.get_or_insert_default().extend(note);
    }

    /// Has `order` end by answering with `result` and the weights of `fetches`.
    fn answer(
        &mut self,
        order: &mut Order<W>,
        mut asker: Asker<W>,
        result: Result<Response>,
        mut fetches: Vec<Fetch>,
    ) {
        self.count_wait(&asker);
        self.totals.pulls += u64::from(!fetches.is_empty());
        self.tables.stamp(&mut fetches);
        asker.waiter.on_admit();
        order.answer(asker.waiter, result, fetches);
    }

    fn run(&mut self, mut order: Order<W>) {
        if let Some(notes) = self.notes.take().or(order.changes_a_table().then(Vec::new)) {
            let minutes = Minutes { number: self.decisions, epoch: self.tables.epoch, notes };
            order.minutes = self.config.is_journaled.then_some(minutes);
            self.decisions += 1;
        }
        if order.changes_a_table() {
            self.tables.views.close_those_without_room(&self.tables.memory);
            self.note_change();
            order.position = Some(self.decisions);
        }
        self.actions.push_back(Action::Run(Box::new(order)));
    }

    /// Runs an order that has one asker and reads nothing, or answers at once with the error.
    fn run_for(&mut self, asker: Asker<W>, decision: Result<(Order<W>, Response)>) {
        match decision {
            Ok((mut order, response)) => {
                self.answer(&mut order, asker, Ok(response), Vec::new());
                self.run(order);
            }
            Err(error) => self.reply(asker, Err(error)),
        }
    }
}
