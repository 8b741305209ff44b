//! Several servers that each hold a part of every table: splitting calls, merging answers, resharding.

mod merge;
mod reshard;
mod routing;
mod split;

pub use self::routing::{Flight, Next, Routing};
