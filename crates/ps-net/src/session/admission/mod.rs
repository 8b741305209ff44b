//! Decides who may call the service, and how much memory and time each connection may take.
//!
//! `state` holds what all connections share, and `peer` what belongs to one. `access` and `local_user` authenticate, and `sites` confines sites.
//! `limits`, `fd_limit`, `uploads`, `rings` and `watchdog` bound resources, and `pool` recycles large buffers.

mod access;
mod downloads;
pub(crate) mod fd_limit;
mod limits;
pub(crate) mod local_user;
mod peer;
mod pool;
mod rings;
pub(crate) mod sites;
mod state;
mod uploads;
mod watchdog;

pub(crate) use self::access::{Access, AuthPolicy, REVOKED, Tokens};
pub use self::limits::ServiceLimits;
pub(crate) use self::peer::Peer;
pub(crate) use self::pool::PoolKey;
pub(crate) use self::rings::{MAX_RINGS, RingPolicy};
pub(crate) use self::state::{SUBMITTING_THREADS, ServiceState};
pub(crate) use self::uploads::{READER_UPLOAD_BYTES, Share};
pub(crate) use self::watchdog::{StallTimer, TICK, run_watchdog};
