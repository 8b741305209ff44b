//! Handles workers that join or leave, and evicts members whose lease has run out.

use super::{Sequencer, Waiter};
use crate::base::{Error, Result, WorkerId};
use crate::format::ControlEvent;
use crate::protocol::{Caller, Joined, Presence};

impl<W: Waiter> Sequencer<W> {
    pub(super) fn join(&mut self, caller: &Caller, next_sequence: u64) -> Result<Joined> {
        let worker = &caller.worker;
        let client = caller
            .client
            .ok_or_else(|| Error::invalid("a guest cannot join; draw a client id first"))?;
        let incumbent = self.roster.client(worker);
        if incumbent != Some(client) {
            if incumbent.is_some() {
                // A restarted worker takes over its name at once, but the client that it replaced cannot take the name
                // back.
                let replaced = Error::Replaced { worker: worker.clone() };
                if self.dedup.knows(client) {
                    return Err(replaced);
                }
                self.remove_member(worker, Presence::Left, &replaced);
            }
            // A new member starts at the slowest member's clock, so that no worker waits for it to catch up.
            let slowest = self
                .view()
                .slowest_clock()
                .or_else(|| self.roster.members().map(|member| self.roster.clock(member)).min());
            let clock =
                slowest.filter(|_| self.mode.step_width().is_none()).unwrap_or(self.clock(worker));
            self.roster.add(worker, client, clock, self.now)?;
            self.dedup.open(client, next_sequence);
            self.log_event(|_| ControlEvent::Joined {
                worker: worker.clone(),
                client,
                next_sequence,
                clock,
            });
        }
        Ok(Joined {
            step: self.clock(worker),
            consistency: self.config.consistency,
            lease: self.config.settings.lease,
        })
    }

    pub(super) fn leave(&mut self, caller: &Caller) {
        if self.roster.is_member(caller) {
            let error = Error::NotMember { worker: caller.worker.clone() };
            self.remove_member(&caller.worker, Presence::Left, &error);
        }
    }

    pub(super) fn evict_silent_members(&mut self) {
        for worker in self.roster.expired(self.now) {
            let error =
                Error::Evicted { worker: worker.clone(), lease: self.config.settings.lease };
            self.remove_member(&worker, Presence::Evicted, &error);
        }
    }

    /// Removes a member, withdraws its held requests with `error`, and frees its tasks.
    fn remove_member(&mut self, worker: &WorkerId, presence: Presence, error: &Error) {
        let client = self.roster.client(worker).expect("a member");
        self.log_event(|_| ControlEvent::Removed { worker: worker.clone(), presence });
        self.withdraw(|call| (call.caller.client == Some(client)).then(|| error.clone()));
        if let Some(job) = &mut self.job {
            job.release_all(worker);
        }
        self.group
            .staging
            .drop_uncommitted(|part| part.member.as_ref().is_some_and(|(_, own)| *own == client));
        self.mode.forget(worker);
        self.roster.remove(worker, presence);
        self.dedup.retire(client);
    }
}
