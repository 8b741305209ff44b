//! The server's state machine: requests and the time go in, actions and the next deadline come out.
//!
//! It decides the order of everything, and never looks at a value. The files beside this one are of
//! two kinds. `roster`, `tables`, `ledger`, `outcomes` and `held` each keep one piece of state.
//! `membership`, `pull`, `push`, `barrier`, `jobs` and `report` are the rules that tie them together.

mod barrier;
mod former;
mod held;
mod jobs;
mod ledger;
mod membership;
mod outcomes;
mod pull;
mod push;
mod report;
mod roster;
mod tables;

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::fast::FixedState;

use self::held::{Asker, Held};
use self::ledger::Ledger;
use self::outcomes::Outcomes;
use self::report::Totals;
use self::roster::Roster;
use self::tables::Tables;
use super::order::Change;
use super::validate::Command;
use super::{Order, Valid, Validator};
use crate::limits::MAX_SHARDS;
use crate::{Consistency, Epoch, Error, Limits, Response, Result, Step};

/// What a [`Sequencer`] is made from.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// This run's random number.
    pub epoch: Epoch,
    /// How many shards share each table.
    pub shards: usize,
    /// The mode.
    pub consistency: Consistency,
    /// The limits.
    pub limits: Limits,
}

impl Config {
    /// An async server with the default limits.
    pub fn new(epoch: Epoch, shards: usize) -> Self {
        Self { epoch, shards, consistency: Consistency::default(), limits: Limits::default() }
    }
}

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
    Run(Order<W>),
}

/// The state machine of one server.
///
/// Times are durations since any fixed moment, and never go back. Every waiter that goes in comes
/// out in exactly one [`Action`].
#[derive(Debug)]
pub struct Sequencer<W> {
    config: Config,
    now: Duration,
    /// How many steps have been applied, and so the number of the open one.
    step: Step,
    tables: Tables,
    roster: Roster,
    outcomes: Outcomes,
    job: Option<Ledger>,
    held: Held<W>,
    totals: Totals,
    stopped: Option<Error>,
    actions: VecDeque<Action<W>>,
}

impl<W: Waiter> Sequencer<W> {
    /// A server with no tables and no workers.
    pub fn new(config: Config) -> Result<Self> {
        config.limits.check()?;
        config.consistency.check(&config.limits)?;
        if !(1..=MAX_SHARDS).contains(&config.shards) {
            return Err(Error::invalid(format!(
                "a server needs 1 to {MAX_SHARDS} shards, got {}",
                config.shards
            )));
        }
        Ok(Self {
            now: Duration::ZERO,
            step: Step::default(),
            tables: Tables::new(&config),
            roster: Roster::new(&config),
            outcomes: Outcomes::new(config.limits.former_workers),
            job: None,
            held: Held::new(config.limits.held_pulls),
            totals: Totals::default(),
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
            hasher: FixedState::with_seed(self.config.epoch.0),
        }
    }

    /// Takes in a request.
    pub fn handle_request(&mut self, now: Duration, request: Valid, waiter: W) {
        self.now = now;
        let Valid { caller, command, submitted, deadline, .. } = request;
        let asker = Asker { caller, waiter, submitted, deadline };
        if let Some(error) = self.stopped.clone() {
            return self.reply(asker, Err(error));
        }
        self.roster.hear(&asker.caller, now);
        match command {
            Command::Join { next_sequence } => {
                let joined = self.join(&asker.caller, next_sequence);
                self.reply(asker, joined.map(Response::Joined));
            }
            Command::Leave => {
                self.leave(&asker.caller);
                self.reply(asker, Ok(Response::Done));
            }
            Command::CreateTable(spec) => {
                let created = self.tables.create(spec);
                self.change(
                    asker,
                    created.map(|(change, version)| {
                        (change.into_iter().collect(), Response::Version(version))
                    }),
                );
            }
            Command::Pull { fetches, step } => self.pull(asker, fetches, step),
            Command::Push { label, body } => self.push(asker, label, body),
            Command::StartJob(spec) => {
                let started = self.start_job(spec);
                self.reply(asker, started.map(|()| Response::Done));
            }
            Command::Lease(lease) => self.lease(asker, &lease),
            Command::Review(review) => {
                let changes = self.review(&asker.caller, review);
                self.change(asker, changes.map(|changes| (changes, Response::Done)));
            }
            Command::StopJob { cause } => {
                let stopped = self.stop_job(&asker.caller, cause);
                self.reply(asker, stopped.map(|()| Response::Done));
            }
            Command::Stats => self.reply(asker, Ok(Response::Stats(Box::new(self.stats())))),
        }
        self.advance();
    }

    /// Ends the waits whose deadline has passed. Call it once [`Self::poll_deadline`] is reached.
    pub fn handle_timeout(&mut self, now: Duration) {
        self.now = now;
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

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<Action<W>> {
        self.actions.pop_front()
    }

    /// When to call [`Self::handle_timeout`] next.
    pub fn poll_deadline(&self) -> Option<Duration> {
        self.held.next_deadline()
    }

    /// Lets go of whatever the last event has unblocked.
    fn advance(&mut self) {
        self.close_step_if_complete();
        self.serve_leases();
        self.serve_pulls();
    }

    /// Refuses each held request for which `verdict` gives an error.
    fn withdraw(&mut self, verdict: impl Fn(&Asker<W>) -> Option<Error>) {
        let (pushes, others) = self.held.take_refused(verdict);
        for (asker, label, error) in pushes {
            self.refuse_push(asker, label, error);
        }
        for (asker, error) in others {
            self.reply(asker, Err(error));
        }
    }

    fn reply(&mut self, asker: Asker<W>, result: Result<Response>) {
        self.actions.push_back(Action::Reply(asker.waiter, result));
    }

    /// Answers once the shards have made some changes, or at once with the error.
    fn change(&mut self, asker: Asker<W>, decision: Result<(Vec<Change>, Response)>) {
        match decision {
            Ok((changes, response)) => {
                let mut order = Order::new(changes);
                order.answer(asker.waiter, response, Vec::new());
                self.actions.push_back(Action::Run(order));
            }
            Err(error) => self.reply(asker, Err(error)),
        }
    }
}
