//! How far a follower has come in the log that the first server keeps for it.

use std::collections::VecDeque;

use super::remember;
use crate::base::{Error, Position};
use crate::protocol::CallId;

#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub(crate) position: Position,
    /// The positions of the checkpoints that the group may go back to. The last is the latest that was asked for.
    pub(crate) checkpoints: Vec<u64>,
    /// Set while the follower stays at its position for a checkpoint: whether the driver has been told.
    pub(crate) pause: Option<bool>,
    /// Why the follower cannot apply the next entry, and so never will.
    pub(crate) fault: Option<Error>,
    /// The reads whose place came before they did, each with that place, or `None` if it was cancelled.
    early_places: VecDeque<(CallId, Option<Position>)>,
}

impl Progress {
    /// Pauses for a checkpoint, unless one has been taken at this position. The `common` earlier ones are to be kept.
    pub(crate) fn pause_for_checkpoint(&mut self, common: &[u64]) {
        if self.checkpoints.last() != Some(&self.position.log_len) {
            self.checkpoints = [common, &[self.position.log_len]].concat();
            self.pause = Some(false);
        }
    }

    pub(crate) fn note_place(&mut self, read: CallId, place: Option<Position>) {
        remember(&mut self.early_places, (read, place));
    }

    /// If the place of `read` has come already, whether the follower is still there.
    pub(crate) fn is_at_place_of(&self, read: CallId) -> Option<bool> {
        let (_, place) = self.early_places.iter().rfind(|(id, _)| *id == read)?;
        Some(*place == Some(self.position))
    }
}
