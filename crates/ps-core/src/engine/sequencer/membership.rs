//! How workers join and leave.

use super::{Sequencer, Waiter};
use crate::{Caller, Error, Joined, Presence, Result, Step, WorkerId};

impl<W: Waiter> Sequencer<W> {
    pub(super) fn join(&mut self, caller: &Caller, next_sequence: u64) -> Result<Joined> {
        let worker = &caller.worker;
        let client = caller
            .client
            .ok_or_else(|| Error::invalid("a guest cannot join; draw a client id first"))?;
        let incumbent = self.roster.client(worker);
        if incumbent != Some(client) {
            if incumbent.is_some() {
                // A restarted worker takes over its name at once, but never the other way round.
                let replaced = Error::Replaced { worker: worker.clone() };
                if self.outcomes.knows(client) {
                    return Err(replaced);
                }
                self.remove_member(worker, Presence::Left, &replaced);
            }
            self.roster.add(worker, client, self.slowest_clock().unwrap_or_default(), self.now)?;
            self.outcomes.open(client, next_sequence);
        }
        Ok(Joined { step: self.clock(worker), consistency: self.config.consistency })
    }

    pub(super) fn leave(&mut self, caller: &Caller) {
        if self.roster.check_member(caller).is_ok() {
            let error = Error::NotMember { worker: caller.worker.clone() };
            self.remove_member(&caller.worker, Presence::Left, &error);
        }
    }

    /// Removes a member, withdraws its held requests with `error`, and frees its tasks.
    fn remove_member(&mut self, worker: &WorkerId, presence: Presence, error: &Error) {
        let client = self.roster.client(worker).expect("a member");
        self.withdraw(|asker| (asker.caller.client == Some(client)).then(|| error.clone()));
        if let Some(job) = &mut self.job {
            job.release_all(worker);
        }
        self.roster.remove(worker, presence);
        self.outcomes.retire(client);
    }

    /// The step of a worker's next push.
    pub(super) fn clock(&self, worker: &WorkerId) -> Step {
        if self.config.consistency.is_sync() {
            return self.step;
        }
        self.roster.record(worker).map_or(Step::default(), |record| record.clock)
    }

    fn slowest_clock(&self) -> Option<Step> {
        self.roster.members().map(|member| self.clock(member)).min()
    }
}
