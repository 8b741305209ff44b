//! Remembers how far the server has come, to notice that a restart has set it back.

use crate::codec::proto::{Hello, Position};

#[derive(Debug, Default)]
pub(super) struct History {
    /// That of the latest link.
    epoch: Option<u64>,
    /// The latest change of a table that the server has revealed.
    seen: Option<Position>,
    pub(super) restarts: u64,
}

/// What a new link has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    SameRun,
    Restarted,
    LostState,
}

impl History {
    pub(super) fn greet(&mut self, hello: &Hello) -> Finding {
        let earlier = self.epoch.replace(hello.epoch);
        if earlier == Some(hello.epoch) {
            return Finding::SameRun;
        }
        let is_recovered = |seen: Position| {
            hello.recovered.iter().any(|end| end.epoch == seen.epoch && end.change >= seen.change)
        };
        let is_whole = std::mem::replace(&mut self.seen, hello.recovered.last().copied())
            .is_none_or(is_recovered);
        self.restarts += u64::from(earlier.is_some());
        match (earlier, is_whole) {
            (None, _) => Finding::SameRun,
            (Some(_), true) => Finding::Restarted,
            (Some(_), false) => Finding::LostState,
        }
    }

    /// Takes the `change` of an answer on the latest link.
    pub(super) fn see(&mut self, change: u64) {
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
        assert_eq!(history.greet(&hello(1, &[])), Finding::SameRun);
        history.see(10);
        assert_eq!(history.greet(&hello(2, &[(1, 12)])), Finding::Restarted);
        // Run 2 changed nothing, so run 3 need not know of it.
        history.see(0);
        assert_eq!(history.greet(&hello(3, &[(1, 12)])), Finding::Restarted);
        history.see(15);
        // Another history has come further.
        assert_eq!(history.greet(&hello(5, &[(1, 12), (4, 99)])), Finding::LostState);
        assert_eq!(history.greet(&hello(6, &[(1, 12), (4, 98)])), Finding::LostState);
        assert_eq!(history.greet(&hello(7, &[])), Finding::LostState);
        assert_eq!((history.greet(&hello(8, &[])), history.restarts), (Finding::Restarted, 6));
    }
}
