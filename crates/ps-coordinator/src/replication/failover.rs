//! The thread that polls an arbiter, and makes the moves that follow from the roles stored there.

use std::time::Duration;

use ps_core::advanced::{Arbiter, Candidate, Duty, Move};
use ps_core::{Error, Result, ServerRole};

use super::node::{Activity, Node};
use crate::flow::warn;

/// A lease that has run out is noticed within this time.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

impl Node {
    pub(super) fn keep_polling(&self) {
        let arbiter = self.arbiter().expect("the thread runs only under an arbiter");
        let (mut wait, mut has_failed) = (Duration::ZERO, false);
        while self.pause(wait) && self.engine().pipeline.health.stopped().is_none() {
            let outcome = self.make_move(arbiter);
            let mut state = self.state.lock();
            match &outcome {
                Err(error) if !has_failed => {
                    warn(format_args!("no role can change for now: {error}"))
                }
                Ok(_) if has_failed => tracing::info!("roles can change again"),
                _ => {}
            }
            if state.attempt.is_none() {
                state.activity =
                    outcome.clone().map_or_else(Activity::Failing, |_| Activity::Following);
            }
            has_failed = outcome.is_err();
            wait = if outcome == Ok(true) { Duration::ZERO } else { POLL_INTERVAL };
        }
        // A standby can then take over without waiting for the lease to run out.
        drop(arbiter.poll(None));
    }

    /// What this server tells its peers, or `None` if they should count it as gone.
    pub(super) fn candidate(&self) -> Result<Option<Candidate>> {
        let lineage = self.engine().with_sequencer(|sequencer, _| sequencer.log_end().lineage)?;
        let state = self.state.lock();
        let is_present = state.follower.me.address.is_some()
            && (state.role != ServerRole::Fenced || state.attempt.is_some());
        Ok(is_present.then(|| Candidate::new(state.follower.me.clone(), &lineage)))
    }

    /// Returns whether the move has changed the roles.
    fn make_move(&self, arbiter: &dyn Arbiter) -> Result<bool> {
        if self.state.lock().follower.me.address.is_none() {
            return Ok(false);
        }
        let term = self.engine().pipeline.health.shipping.term();
        let poll = arbiter.poll(self.candidate()?.as_ref())?;
        // While a copy loads there is nothing to decide, and the lease must still be renewed.
        let Some(_history) = self.history.try_lock_for(POLL_INTERVAL) else { return Ok(false) };
        let engine = self.engine();
        let lineage = engine.with_sequencer(|sequencer, _| sequencer.log_end().lineage)?;
        if lineage.term != term {
            // An operator's promotion may have made the poll stale.
            return Ok(false);
        }
        let standbys = engine.with_feed(|feed, now| feed.standbys(now, &lineage));
        let mut state = self.state.lock();
        let (me, silent_for) = (state.identity.id, state.follower.silent_for(self.now()));
        let duty = match state.role {
            ServerRole::Primary => Duty::Leading(standbys),
            ServerRole::Fenced => Duty::Fenced,
            _ => Duty::Following { silent_for, has_led: state.identity.has_led(&lineage) },
        };
        state.is_listed = poll.lists(me);
        drop(state);
        match poll.decide(me, &lineage, &duty, arbiter.lease()) {
            Move::Wait => {}
            Move::Lead(_) | Move::Propose(..) if poll.has_twins(me) && !self.beacon.leads() => {
                return Err(Error::system("lead")(
                    "another server has this one's id, or its last run's lease has not run out; never copy replica.json",
                ));
            }
            Move::Lead(roles) => self.lead(roles.term, roles.is_forced)?,
            Move::Follow(primary) => {
                self.step_down(primary.clone())?;
                let mut state = self.state.lock();
                let is_new = state.attempt.is_none() || state.primary != primary;
                if is_new && primary.is_some() && !state.is_closed {
                    state.follow(primary);
                    self.has_changed.notify_all();
                }
            }
            Move::Propose(roles, gone) => {
                let is_stored = arbiter.swap(poll.revision, &roles)?;
                if is_stored && !gone.is_empty() {
                    warn("a standby has stopped or is silent, so this server goes on without it");
                    engine.with_sequencer(|sequencer, _| sequencer.remove_standbys(&gone))?;
                }
                return Ok(is_stored);
            }
        }
        Ok(false)
    }
}
