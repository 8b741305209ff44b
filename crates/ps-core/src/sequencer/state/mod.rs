//! Holds the sequencer's state apart from its tables: settings, workers, jobs, rounds, held calls and the outcomes of recent
//! pushes.

mod config;
mod deduplication;
mod departed;
mod held;
mod history;
mod ledger;
mod roster;

pub use self::config::{Config, SequencerSettings};
pub(crate) use self::deduplication::{DedupTable, Outcome};
pub use self::held::Waiter;
pub(crate) use self::held::{
    AcceptedPush, AwaitedRead, Delivery, GroupParts, HeldCalls, PendingCall, PendingPull, Room,
    Slot, Waits,
};
pub(crate) use self::history::RoundHistory;
pub(crate) use self::ledger::Ledger;
pub(crate) use self::roster::Roster;
