//! Remembers the outcomes of each client's recent pushes and edits, which keeps the promise that a resent push applies
//! only once.

use std::collections::{BTreeMap, BTreeSet};

use super::Slot;
use super::departed::DepartedWorkers;
use crate::base::{ClientId, Error, MAX_UNANSWERED_PUSHES, PushId, Result, at_most};
use crate::format::{Effect, StoredClient};
use crate::protocol::Caller;

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Held(Slot),
    Done(Effect),
    Refused(Error),
}

#[derive(Debug)]
pub(crate) struct DedupTable {
    windows: BTreeMap<ClientId, Window>,
    former: DepartedWorkers<ClientId>,
}

#[derive(Debug)]
struct Window {
    /// No push with a lower sequence number is ever applied.
    floor: u64,
    outcomes: BTreeMap<u64, Outcome>,
}

impl Window {
    fn raise_floor(&mut self, floor: u64) {
        self.floor = self.floor.max(floor);
        while let Some(oldest) =
            self.outcomes.first_entry().filter(|oldest| *oldest.key() < self.floor)
        {
            oldest.remove();
        }
    }
}

impl DedupTable {
    pub(crate) fn new(former_limit: usize) -> Self {
        Self { windows: BTreeMap::new(), former: DepartedWorkers::new(former_limit) }
    }

    pub(crate) fn knows(&self, client: ClientId) -> bool {
        self.windows.contains_key(&client)
    }

    /// Opens a window for a client that joins, unless it has one. A new window refuses pushes below `next_sequence`,
    /// since they may have been applied before the client was forgotten.
    pub(crate) fn open(&mut self, client: ClientId, next_sequence: u64) {
        self.former.remove(&client);
        self.windows
            .entry(client)
            .or_insert(Window { floor: next_sequence, outcomes: BTreeMap::new() });
    }

    /// Marks a client as departed. Its window lasts until too many other clients have departed after it.
    pub(crate) fn retire(&mut self, client: ClientId) {
        if let Some(forgotten) = self.former.add(client) {
            self.windows.remove(&forgotten);
        }
    }

    /// The outcome of this push, or `None` if the push is new. Fails if the outcome is no longer known, or if the
    /// window has no room for it.
    pub(crate) fn look_up(
        &mut self,
        caller: &Caller,
        id: Option<PushId>,
    ) -> Result<Option<Outcome>> {
        let Some(id) = id else { return Ok(None) };
        let Some(window) = self.window(caller) else {
            return Err(Error::unknown(
                "the server has no record of this client, and applied nothing now; join first",
            ));
        };
        window.raise_floor(id.answered_below);
        let Some(offset) = id.sequence.checked_sub(window.floor) else {
            return Err(Error::unknown(
                "the push is older than any that the server remembers, and was not applied again",
            ));
        };
        at_most("unanswered pushes", offset.saturating_add(1), MAX_UNANSWERED_PUSHES as u64)?;
        Ok(window.outcomes.get(&id.sequence).cloned())
    }

    pub(crate) fn record(
        &mut self,
        caller: &Caller,
        id: Option<PushId>,
        outcome: impl FnOnce() -> Outcome,
    ) {
        if let (Some(window), Some(id)) = (self.window(caller), id) {
            window.outcomes.insert(id.sequence, outcome());
        }
    }

    pub(crate) fn to_stored(&self) -> Vec<StoredClient> {
        let former: BTreeSet<_> = self.former.iter().collect();
        let members = self.windows.keys().filter(|client| !former.contains(client));
        let stored = |&client: &ClientId| {
            let Window { floor, outcomes } = &self.windows[&client];
            let answers = outcomes.iter().filter_map(|(&sequence, outcome)| match outcome {
                Outcome::Done(effect) => Some((sequence, effect.clone())),
                Outcome::Held(_) | Outcome::Refused(_) => None,
            });
            StoredClient { client, floor: *floor, answers: answers.collect() }
        };
        self.former.iter().chain(members).map(stored).collect()
    }

    /// Remembers a push or an edit that an earlier run of the server applied.
    pub(crate) fn restore(&mut self, client: ClientId, id: PushId, effect: Effect) {
        if let Some(window) = self.windows.get_mut(&client) {
            window.outcomes.insert(id.sequence, Outcome::Done(effect));
            window.raise_floor(id.answered_below);
        }
    }

    fn window(&mut self, caller: &Caller) -> Option<&mut Window> {
        self.windows.get_mut(&caller.client?)
    }
}
