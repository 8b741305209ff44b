//! Lets a group of servers act as one server, from the side of a client. The servers' side is in the sequencer.
//!
//! `routing` takes calls and answers from a driver, and runs each call as a task. `flight` is the protocol of one call, with
//! `split` to divide its request and `merge` to combine the answers. `turns` keeps a caller's calls in order, and
//! `courier` carries the first server's log to the others. `reshard` adapts stored state to a group of another size.

mod courier;
mod flight;
mod links;
mod merge;
mod replicas;
mod reshard;
mod routing;
mod split;
mod turns;

pub use self::links::{AnswerSlot, Lane};
pub use self::routing::Routing;
