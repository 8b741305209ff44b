//! What the server's threads share: the clock, limits on queued work, and reply handles.

mod clock;
mod credit;
mod pending;
mod threads;

pub(crate) use self::clock::Clock;
pub(crate) use self::credit::{Credit, Permit};
pub(crate) use self::pending::Pending;
pub use self::threads::ScopedThreads;
