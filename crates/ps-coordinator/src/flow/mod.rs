//! What the server's threads share: the memory limit, the clock, back-pressure, reply handles and error reporting.

mod capacity;
mod clock;
mod credit;
mod failure;
mod reply;

pub use self::capacity::default_memory_limit;
pub(crate) use self::clock::Clock;
pub(crate) use self::credit::{Credit, Permit};
pub(crate) use self::failure::{backend_error, random, random_key, warn};
pub(crate) use self::reply::ReplyHandle;
