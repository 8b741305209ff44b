//! What the server's threads share: the clock, back-pressure, reply handles and error reporting.

mod clock;
mod credit;
mod failure;
mod reply;

pub(crate) use self::clock::Clock;
pub(crate) use self::credit::{Credit, Permit};
pub(crate) use self::failure::{backend_error, random, warn};
pub(crate) use self::reply::ReplyHandle;
