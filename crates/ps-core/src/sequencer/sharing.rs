//! What changes for a server that shares its tables with others.
//!
//! The first keeps the task ledger. The others follow it from stage to stage, and remember which tasks
//! of the current one they have applied. A router brings a task's push to them before it does to the
//! first, so a task that the ledger has as done is applied everywhere, and one that is handed out again
//! is ignored where it was.

use super::state::Ledger;
use super::{Sequencer, Waiter};
use crate::base::{Error, Result, Task};
use crate::format::{Effect, StoredJob};
use crate::protocol::{Assignment, Caller, Response};
use crate::shard::ShardWork;
use crate::validate::{PushBody, ReviewEffects, ValidatedRequest};

impl<W: Waiter> Sequencer<W> {
    /// Fails unless this server is, or can become, what the caller takes it for.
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

    /// Fails unless a member may change the tables. Several servers do not evict it at one moment, and
    /// must not apply only some parts of its push for that.
    pub(super) fn check_writer(&self, caller: &Caller) -> Result<()> {
        match self.roster.check_member(caller) {
            Err(Error::Evicted { .. }) if !caller.place.is_alone() => Ok(()),
            outcome => outcome,
        }
    }

    /// The answer to a lease or a review.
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
        let work = self.carry_out(effects)?;
        self.job = Some(job);
        self.log_job();
        Ok(work)
    }

    /// On a server that follows, what to answer if it has applied `task` before.
    pub(super) fn earlier_effect(&self, task: Task, body: &PushBody) -> Result<Option<Effect>> {
        match &self.job {
            Some(job) if job.has_done(task) => {
                let versions =
                    body.updates.iter().map(|update| self.tables.version(&update.gradient.table));
                Ok(Some(Effect::Applied { versions: versions.collect(), round: None }))
            }
            Some(job) if job.could_have(task) => Ok(None),
            _ => Err(Error::invalid(
                "this server is behind the first one's job; was it restarted without a journal?",
            )),
        }
    }
}
