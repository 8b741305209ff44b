//! What the server's threads share: the clock, back-pressure, reply handles, scoped threads and error reporting.

mod clock;
mod credit;
mod reply;
mod threads;
mod trouble;

pub(crate) use self::clock::Clock;
pub(crate) use self::credit::{Credit, Permit};
pub(crate) use self::reply::ReplyHandle;
pub use self::threads::ScopedThreads;
pub(crate) use self::trouble::{backend_error, random, warn};
