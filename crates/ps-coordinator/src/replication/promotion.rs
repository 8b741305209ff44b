//! Changes a server's role: promotes a replica, fences a primary, and has a standby leave.

use std::time::Duration;

use ps_core::advanced::{Replicate, ServerId, ServerInfo};
use ps_core::{Epoch, Error, Result, ServerRole};

use super::node::{Node, lacks_key};
use crate::flow::warn;

/// How long a promotion waits for a replica that is loading a copy.
const LOAD_TIME: Duration = Duration::from_secs(30);
/// How long a server waits for another to take note of a change of roles.
const NOTICE_TIME: Duration = Duration::from_secs(1);
/// A standby that has confirmed nothing for this long is silent. An idle one confirms several times a second.
const SILENCE: Duration = Duration::from_secs(1);

impl Node {
    /// An operator's command.
    pub(crate) fn promote(&self, force: bool) -> Result<()> {
        let history =
            self.history.try_lock_for(LOAD_TIME).ok_or(Error::Busy { waited: LOAD_TIME })?;
        let engine = self.engine();
        engine.pipeline.health.stopped().cloned().map_or(Ok(()), Err)?;
        let (end, is_keyless) = engine
            .with_sequencer(|sequencer, _| (sequencer.log_end(), sequencer.lacks_group_key()))?;
        let poll =
            self.arbiter().map(|arbiter| arbiter.poll(self.candidate()?.as_ref())).transpose()?;
        let state = self.state.lock();
        let (me, follower) = (state.identity.id, &state.follower);
        let is_in_step = poll.as_ref().map_or(follower.is_in_step(), |poll| poll.lists(me));
        let (refusal, term) =
            (follower.refusal(self.now(), end.step), follower.next_term(end.lineage.term));
        let role = state.role;
        drop(state);
        match role {
            ServerRole::Primary => return self.release_silent_standbys(force),
            ServerRole::Fenced => {
                return Err(Error::invalid(
                    "another server has taken over from this one; start it again as a standby",
                ));
            }
            _ if !(is_in_step || force) => return Err(refusal),
            _ if is_keyless => return Err(lacks_key()),
            _ => {}
        }
        if let Some((arbiter, poll)) = self.arbiter().zip(poll) {
            let roles = poll.takeover(me, end.lineage.term);
            if !arbiter.swap(poll.revision, &roles)? {
                return Err(Error::invalid(
                    "the roles have changed meanwhile; look at them, and try again",
                ));
            }
            self.lead(roles.term, roles.is_forced)?;
        } else {
            self.lead(term, !is_in_step)?;
        }
        drop(history);
        if !is_in_step {
            // Only the fence keeps this replica's primary from acknowledging more.
            let mut state = self.state.lock();
            self.has_changed.wait_while_for(&mut state, |state| state.fence.is_some(), NOTICE_TIME);
        }
        Ok(())
    }

    /// Makes a replica the primary in `term`. Requires the lock on the history.
    pub(super) fn lead(&self, term: u64, is_forced: bool) -> Result<()> {
        let mut state = self.state.lock();
        let (successor, former) = (state.follower.me.clone(), state.primary.clone());
        state.follow(None);
        drop(state);
        let engine = self.engine();
        let lineage = engine.with_sequencer(|sequencer, now| {
            sequencer.lead(now, successor.id, term, is_forced);
            sequencer.log_end().lineage
        })?;
        if lineage.standbys.is_empty() {
            engine.flush()?;
        }
        self.beacon.show(&engine)?;
        let mut state = self.state.lock();
        (state.role, state.is_serving, state.is_listed) = (ServerRole::Primary, true, false);
        state.fence = former
            .map(|former| (former, Replicate::Fence { origin: lineage.origin, term, successor }));
        self.beacon.set_leading(true);
        self.has_changed.notify_all();
        tracing::info!(term, "this server is now the primary");
        Ok(())
    }

    /// Handles the word that `successor` leads the history `origin` in `term`.
    pub(super) fn take_fence(&self, origin: Epoch, term: u64, successor: ServerInfo) -> Result<()> {
        if !self.beacon.leads() {
            return Ok(());
        }
        let (_history, engine) = (self.history.lock(), self.engine());
        let lineage = engine.with_sequencer(|sequencer, _| sequencer.log_end().lineage)?;
        if lineage.origin == origin && lineage.term < term {
            // A restart must not acknowledge anything either. The successor does not become a standby, since the lineage would
            // then hide that this server has acknowledged changes without it.
            if !(lineage.needs(successor.id) || self.launcher.lacks_journal()) {
                let nobody = ServerInfo { id: ServerId::NOBODY, ..successor.clone() };
                engine.with_sequencer(|sequencer, _| {
                    sequencer.start_logging();
                    drop(sequencer.add_standby(nobody));
                })?;
            }
            self.step_down(successor.address)?;
        }
        Ok(())
    }

    /// Has a primary answer nothing more, since the server at `successor` leads. Requires the lock on the history.
    pub(super) fn step_down(&self, successor: Option<String>) -> Result<()> {
        let mut state = self.state.lock();
        if state.role != ServerRole::Primary {
            return Ok(());
        }
        self.beacon.set_leading(false);
        (state.role, state.is_serving, state.fence) = (ServerRole::Fenced, false, None);
        state.primary.clone_from(&successor);
        drop(state);
        let cause = format!(
            "{} has taken over as the primary",
            successor.as_deref().unwrap_or("another server")
        );
        warn(format_args!("{cause}, so this server acknowledges nothing more"));
        let (engine, refusal) = (self.engine(), Error::NotPrimary { primary: successor });
        engine.with_feed(|feed, _| feed.close(Error::Stopped { cause }));
        engine.with_sequencer(|sequencer, _| sequencer.step_down(&refusal))
    }

    /// Ends the threads of a replica. A standby that has not failed tells its primary to go on without it.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        let link = state.link.take();
        (state.is_closed, state.attempt) = (true, None);
        drop(state);
        self.has_changed.notify_all();
        let Some(link) = link.filter(|_| self.engine().pipeline.health.failed().is_none()) else {
            return;
        };
        let _history = self.history.lock();
        let leave = self.state.lock().follower.leave();
        drop(leave.map(|call| link.start(call).finish_within(NOTICE_TIME)));
    }

    fn release_silent_standbys(&self, force: bool) -> Result<()> {
        let engine = self.engine();
        let lineage = engine.with_sequencer(|sequencer, _| sequencer.log_end().lineage)?;
        let mut silent =
            engine.with_feed(|feed, now| feed.standbys(now, &lineage)).unwrap_or_default();
        silent.retain(|standby| standby.silent_for >= SILENCE || !standby.is_in_step);
        let Some(first) = silent.first() else { return Ok(()) };
        if self.arbiter().is_some() {
            return Err(Error::invalid(
                "this server is the primary already, and goes on without a silent standby once the stored roles say so",
            ));
        } else if !force {
            return Err(Error::invalid(format!(
                "this server is the primary already, and waits for its standby {}; make sure that the standby has not been \
                 promoted and will not be, and then force the promotion to go on without it",
                first.server
            )));
        }
        let silent: Vec<_> = silent.iter().map(|standby| standby.server.id).collect();
        engine.with_sequencer(|sequencer, _| sequencer.remove_standbys(&silent))?;
        engine.flush()
    }
}
