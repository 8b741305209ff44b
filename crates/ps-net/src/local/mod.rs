//! Carries large payloads through shared memory, when a client and its server are on one host.
//!
//! Only the bytes of arrays take this route. Calls, answers and their order stay on the gRPC stream, where a frame says
//! how many bytes wait in shared memory instead of carrying them. So authentication, limits, resending and timeouts are
//! those of any link. The receiver copies the bytes out before anything looks at them, so the sender cannot change what
//! has been validated.
//!
//! `handshake` sets up a `ring` between the two processes, and `route` chooses between the ring and the stream.

#[cfg(target_os = "linux")]
mod handshake;
#[cfg(target_os = "linux")]
mod ring;
mod route;
#[cfg(not(target_os = "linux"))]
mod unsupported;

pub(crate) use self::route::{Incoming, Route};
#[cfg(not(target_os = "linux"))]
pub(crate) use self::unsupported::{Offer, Ring, answer_offer};
#[cfg(target_os = "linux")]
pub(crate) use self::{
    handshake::{Offer, answer_offer},
    ring::Ring,
};

/// The metadata key of a client's [`Offer`].
pub(crate) const OFFER: &str = "paramserve-shared-memory";

/// Each direction has this many slots, so that the sender fills one while the receiver empties another.
const SLOTS: usize = 8;
const SLOT_BYTES: usize = 512 << 10;
/// The shared memory of one link.
pub(crate) const RING_BYTES: usize = 2 * SLOTS * SLOT_BYTES;

/// Whether this process may use shared memory. The environment variable `PARAMSERVE_SHARED_MEMORY=0` forbids it.
pub(crate) fn is_allowed() -> bool {
    std::env::var_os("PARAMSERVE_SHARED_MEMORY").is_none_or(|value| value != "0")
}
