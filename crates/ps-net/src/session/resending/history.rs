//! Tracks the latest change that the server has revealed, to detect a restart that has lost that change.

use crate::codec::proto::{Hello, Position};

#[derive(Debug, Default)]
pub(super) struct History {
    /// The epoch, which identifies one run of the server, seen on the latest link.
    epoch: Option<u64>,
    /// The latest change of a table that the server has revealed.
    seen: Option<Position>,
    pub(super) restarts: u64,
}

/// How the server behind a new link relates to the server behind the previous link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Continuity {
    SameRun,
    /// The server has restarted, and has recovered every change that this connection has seen.
    Restarted,
    /// The server has restarted without a change that this connection has seen.
    LostState,
}

impl History {
    /// Compares the `Hello` of a new link with what earlier links have revealed.
    pub(super) fn observe_hello(&mut self, hello: &Hello) -> Continuity {
        let earlier = self.epoch.replace(hello.epoch);
        // A replica may lag, and has promised nothing.
        if earlier == Some(hello.epoch) || hello.follows {
            return Continuity::SameRun;
        }
        let is_recovered = |seen: Position| {
            hello.recovered.iter().any(|end| end.epoch == seen.epoch && end.change >= seen.change)
        };
        let is_whole = self.seen.is_none_or(is_recovered);
        if !(hello.is_unconfirmed && is_whole) {
            self.seen = hello.recovered.last().copied();
        }
        self.restarts += u64::from(earlier.is_some());
        match (earlier, is_whole) {
            (None, _) => Continuity::SameRun,
            (Some(_), true) => Continuity::Restarted,
            (Some(_), false) => Continuity::LostState,
        }
    }

    /// Records the `change` number of an answer on the latest link.
    pub(super) fn observe_change(&mut self, change: u64) {
        if let Some(epoch) = self.epoch.filter(|_| change > self.seen.map_or(0, |seen| seen.change))
        {
            self.seen = Some(Position { epoch, change });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_that_lacks_a_change_that_was_seen_has_lost_state() {
        let hello = |epoch, recovered: &[(u64, u64)]| {
            let recovered =
                recovered.iter().map(|&(epoch, change)| Position { epoch, change }).collect();
            Hello { epoch, recovered, ..Hello::default() }
        };
        let mut history = History::default();
        assert_eq!(history.observe_hello(&hello(1, &[])), Continuity::SameRun);
        history.observe_change(10);
        assert_eq!(history.observe_hello(&hello(2, &[(1, 12)])), Continuity::Restarted);
        // Run 2 changed nothing, so run 3 need not know of it.
        history.observe_change(0);
        assert_eq!(history.observe_hello(&hello(3, &[(1, 12)])), Continuity::Restarted);
        history.observe_change(15);
        // Run 4 has a higher change number, but does not include run 3's change.
        assert_eq!(history.observe_hello(&hello(5, &[(1, 12), (4, 99)])), Continuity::LostState);
        assert_eq!(history.observe_hello(&hello(6, &[(1, 12), (4, 98)])), Continuity::LostState);
        assert_eq!(history.observe_hello(&hello(7, &[])), Continuity::LostState);
        assert_eq!(
            (history.observe_hello(&hello(8, &[])), history.restarts),
            (Continuity::Restarted, 6)
        );
    }
}
