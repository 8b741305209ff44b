//! What the server's threads share: the clock, limits on queued work, and reply handles.

mod clock;
mod credit;
mod reply;
mod threads;

pub(crate) use self::clock::Clock;
pub(crate) use self::credit::{Credit, Permit};
pub(crate) use self::reply::ReplyHandle;
pub use self::threads::ScopedThreads;
