//! Applies the extra rules for a server that shares its tables with a group.
//!
//! The first server keeps the task ledger. The other servers follow it from stage to stage, and remember which tasks of
//! the current stage they have applied. A router sends a task's push to the followers before the first server. So a
//! task that the ledger marks as done is applied everywhere, and a task that is handed out again is skipped by the
//! servers that have applied it.

use super::state::Ledger;
use super::{Sequencer, Waiter};
use crate::base::{Error, Result};
use crate::format::{Effect, StoredJob};
use crate::protocol::{Assignment, Caller, Response};
use crate::shard::ShardWork;
use crate::validate::{PushBody, PushLabel, ReviewEffects, ValidatedRequest};

impl<W: Waiter> Sequencer<W> {
    /// Fails unless this server has, or can take, the place in a group that the caller assumes.
    pub(super) fn check_place(&self, caller: &Caller, request: &ValidatedRequest) -> Result<()> {
        use ValidatedRequest::{
            Checkpoint, Heartbeat, Lease, Leave, Review, StartJob, Stats, StopJob,
        };
        let (assumed, mode) = (caller.place, self.config.consistency);
        let problem = match (request, self.tables.place()) {
            (Heartbeat | Leave | Checkpoint | Stats, _) => return Ok(()),
            (_, Some(actual)) if actual != assumed => {
                return Err(Error::WrongPlace { assumed, actual });
            }
            (StartJob(_) | Lease(_) | Review(_) | StopJob { .. }, _) if assumed.follows() => {
                "only the first of several servers keeps the task ledger".into()
            }
            (ValidatedRequest::Follow { .. }, _) if !assumed.follows() => {
                "the first server follows no other".into()
            }
            _ if assumed.is_alone() => return Ok(()),
            _ if !self.mode.is_stateless() => {
                format!("several servers must all be async, and this one is {mode}")
            }
            _ if self.config.settings.max_staleness.is_some() => {
                "several servers must take pushes of any age, and this one has a max_staleness"
                    .into()
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid { reason: problem })
    }

    /// Fails unless the caller may change the tables as a member. In a group an evicted member still may: the servers
    /// evict at different moments, so refusing its push could apply only some of the parts.
    pub(super) fn check_writer(&self, caller: &Caller) -> Result<()> {
        match self.roster.check_member(caller) {
            Err(Error::Evicted { .. }) if !caller.place.is_alone() => Ok(()),
            outcome => outcome,
        }
    }

    /// The answer to a lease or a review. In a group it includes the job's stage, for the other servers to follow.
    pub(super) fn staged(&mut self, caller: &Caller, assignment: Assignment) -> Response {
        match self.job_of(caller) {
            Ok(job) if !caller.place.is_alone() => Response::Staged(job.stage(), assignment),
            _ => Response::Assigned(assignment),
        }
    }

    pub(super) fn follow(&mut self, serial: u64, effects: ReviewEffects) -> Result<ShardWork<W>> {
        if self.previous_job.is_some() {
            return Err(Error::invalid(
                "this server has run jobs of its own, so it cannot follow another",
            ));
        }
        if self.job.as_ref().is_some_and(|job| job.stage().serial >= serial) {
            return Ok(ShardWork::empty());
        }
        let job = Ledger::restore(StoredJob::following(serial), None)?;
        let work = self.apply_review(effects)?;
        self.job = Some(job);
        self.log_job();
        Ok(work)
    }

    /// On a follower, the answer to repeat if the push's task has been applied there before, by any worker.
    pub(super) fn effect_on_follower(
        &self,
        caller: &Caller,
        label: PushLabel,
        body: &PushBody,
    ) -> Result<Option<Effect>> {
        let Some(task) = label.task.filter(|_| caller.place.follows()) else { return Ok(None) };
        match &self.job {
            Some(job) if job.has_done(task) => {
                let versions =
                    body.updates.iter().map(|update| self.tables.version(&update.gradient.table));
                Ok(Some(Effect::Applied { versions: versions.collect(), round: None }))
            }
            Some(job) if job.is_plausible_task(task) => Ok(None),
            _ => Err(Error::invalid(
                "this server is behind the first one's job; was it restarted without a journal?",
            )),
        }
    }
}
