//! Lets a group of servers, each with a part of every table, act as one server.
//!
//! `routing` drives each call, with `split` to divide the request and `merge` to combine the answers. `reshard` adapts
//! stored state to a group of another size.

mod merge;
mod reshard;
mod routing;
mod split;

pub use self::routing::{Flight, Next, Routing};
