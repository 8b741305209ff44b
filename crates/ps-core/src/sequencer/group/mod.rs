//! Holds a server's state as one of a group: `log` on the first server, `progress` on a follower, and `staging` on both.

mod log;
mod progress;
mod staging;

use std::collections::VecDeque;

pub(crate) use self::log::FollowerLog;
pub(crate) use self::progress::Progress;
pub(crate) use self::staging::{StagedPart, Staging};
use crate::base::{Error, Place, Result};
use crate::format::{StoredGroup, are_plausible, ensure};
use crate::protocol::{CallId, GroupKey, Role};
use crate::validate::ValidatedRequest;

/// How many recent commits, dropped parts and placed reads a server remembers. Forgetting one only has a call tried again.
const REMEMBERED: usize = 4096;

/// A group keeps this many common checkpoints, since a server may not have finished writing the last.
const COMMON_CHECKPOINTS: usize = 2;

#[derive(Debug, Default)]
pub(crate) struct Group {
    /// `place` and `key` are set together, when the server enlists.
    pub(crate) place: Option<Place>,
    pub(crate) key: Option<GroupKey>,
    /// On the first server, the log of each follower.
    pub(crate) logs: Vec<FollowerLog>,
    /// On the first server, the recent commits, and whether each was judged rather than sent back.
    commits: VecDeque<(CallId, bool)>,
    pub(crate) progress: Progress,
    pub(crate) staging: Staging,
}

impl Group {
    pub(crate) fn enlist(&mut self, place: Place, key: GroupKey) {
        (self.place, self.key) = (Some(place), Some(key));
        if !place.follows() {
            self.logs.resize_with(place.count - 1, FollowerLog::default);
        }
    }

    pub(crate) fn follows(&self) -> bool {
        self.place.is_some_and(Place::follows)
    }

    /// Whether the first server has yet to order anything. Until then, it gives the key to any writer.
    pub(crate) fn is_new(&self) -> bool {
        self.logs.iter().all(|log| log.end().log_len == 0)
    }

    pub(crate) fn log(&mut self, server: usize) -> Option<&mut FollowerLog> {
        self.logs.get_mut(server.checked_sub(1)?)
    }

    /// The followers, among those of a group of `count`, that have not reported to this run of the first server.
    pub(crate) fn unverified(&self, count: usize) -> Vec<usize> {
        (1..count)
            .filter(|server| self.logs.get(server - 1).is_none_or(|log| log.run.is_none()))
            .collect()
    }

    /// Whether some follower may still lack the key, and so could not apply an entry.
    pub(crate) fn is_forming(&self) -> bool {
        self.is_new() && self.logs.iter().any(|log| log.run.is_none())
    }

    /// Counts the latest checkpoint as common, once every follower has reported its own.
    pub(crate) fn note_common_checkpoint(&mut self) {
        let is_noted =
            |log: &FollowerLog| log.stored.common.last().copied() == log.matched_checkpoint();
        if self.logs.iter().all(|log| log.matched_checkpoint().is_some())
            && !self.logs.iter().all(is_noted)
        {
            for log in &mut self.logs {
                log.stored
                    .common
                    .drain(..log.stored.common.len().saturating_sub(COMMON_CHECKPOINTS - 1));
                log.stored.common.extend(log.matched_checkpoint());
            }
        }
    }

    pub(crate) fn note_commit(&mut self, id: CallId, is_judged: bool) {
        remember(&mut self.commits, (id, is_judged));
    }

    /// Whether the commit `id` was judged, or `None` if it is not remembered.
    pub(crate) fn was_judged(&self, id: CallId) -> Option<bool> {
        self.commits.iter().rfind(|(other, _)| *other == id).map(|&(_, is_judged)| is_judged)
    }

    pub(crate) fn to_stored(&self) -> Option<StoredGroup> {
        Some(StoredGroup {
            place: self.place?,
            key: self.key?,
            logs: self.logs.iter().map(|log| log.stored.clone()).collect(),
            position: self.progress.position,
            checkpoints: self.progress.checkpoints.clone(),
        })
    }

    pub(crate) fn restore(
        StoredGroup { place, key, logs, position, checkpoints }: StoredGroup,
    ) -> Result<Self> {
        place.check()?;
        let lens: Vec<_> =
            logs.iter().map(|log| log.applied.log_len).chain([position.log_len]).collect();
        let followers = if place.follows() { 0 } else { place.count - 1 };
        ensure(logs.len() == followers && are_plausible(&lens), "such a group")?;
        let mut this =
            Self { logs: logs.into_iter().map(FollowerLog::restore).collect(), ..Self::default() };
        (this.progress.position, this.progress.checkpoints) = (position, checkpoints);
        this.enlist(place, key);
        Ok(this)
    }
}

/// Fails unless a server at `place` takes this request in this role.
pub(crate) fn check_role(
    place: Place,
    request: &ValidatedRequest,
    role: Option<&Role>,
) -> Result<()> {
    use ValidatedRequest as Asked;
    let is_write = matches!(
        request,
        Asked::CreateTable(_)
            | Asked::Push { .. }
            | Asked::Edit { .. }
            | Asked::Manage { .. }
            | Asked::Review(_)
    );
    let is_read = matches!(request, Asked::Pull { .. } | Asked::OpenView { .. });
    let fits = match role {
        _ if place.is_alone() => role.is_none(),
        Some(Role::Stage(_)) => {
            is_write && (place.follows() || matches!(request, Asked::Push { .. }))
        }
        Some(Role::Commit(_)) => (is_write || is_read) && !place.follows(),
        Some(Role::Await(_)) => is_read && place.follows(),
        Some(Role::Read) => is_read,
        Some(Role::Settle { .. }) => !place.follows(),
        Some(Role::Deliver(..) | Role::Cancel(_)) => place.follows(),
        Some(Role::Enlist(key)) => key.is_some() == place.follows(),
        Some(Role::Barrier) => true,
        None => match request {
            Asked::Join { .. } | Asked::StartJob(_) | Asked::Lease(_) | Asked::StopJob { .. } => {
                !place.follows()
            }
            Asked::Borrow { .. } | Asked::Return { .. } => false,
            _ => !is_write && !is_read,
        },
    };
    if fits {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{place} does not take this call; a group's clients must be of the same release as its servers"
    )))
}

/// Adds `item` to a list of the latest items, and returns the item that this pushes out.
fn remember<T>(recent: &mut VecDeque<T>, item: T) -> Option<T> {
    recent.push_back(item);
    (recent.len() > REMEMBERED).then(|| recent.pop_front())?
}
