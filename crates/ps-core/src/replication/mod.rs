//! The state machines of replication, in which one server applies another's log.
//!
//! On the primary, the `feed` sends each replica the records of its `backlog`, and the `gate` holds each answer until every
//! standby has confirmed it. On a replica, the `follower` tracks how current it is, and what may replace its state. `failover`
//! decides who leads, if an arbiter such as etcd stores that.
//!
//! Three rules keep the four promises across a promotion:
//!
//! 1. A primary that has a standby answers nothing, not even a pull, before that standby has confirmed a batch that was sent
//!    after the answer was decided.
//! 2. A promoted standby accepts no further batch. So the old primary answers nothing more, however its clock runs.
//! 3. A standby is promoted only while it is in step, and the primary stops waiting for a standby only once that is ruled out.

mod backlog;
mod failover;
mod feed;
mod follower;
mod gate;

pub use self::failover::{Arbiter, Candidate, Duty, Move, Poll, Roles};
pub use self::feed::Feed;
pub use self::follower::{Follower, Verdict as CopyVerdict};
pub use self::gate::{Exposure, StandbyHealth};
