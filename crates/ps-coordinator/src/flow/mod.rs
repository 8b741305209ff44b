//! What the server's threads share: the clock, back-pressure, reply handles, scoped threads and error reporting.

mod clock;
mod credit;
mod failure;
mod reply;
mod threads;

pub(crate) use self::clock::Clock;
pub(crate) use self::credit::{Credit, Permit};
pub(crate) use self::failure::{backend_error, random, warn};
pub(crate) use self::reply::ReplyHandle;
pub use self::threads::ScopedThreads;
