//! Decides which clients on this host get shared memory. The others stay on TCP.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::Peer;
use crate::local::{self, RING_BYTES, Ring};

/// The most links with shared memory. Each takes a file descriptor beside that of its connection.
pub(crate) const MAX_RINGS: usize = 256;

/// How a service shares memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RingPolicy {
    /// How many rings the process has file descriptors for.
    pub(crate) descriptors: usize,
    pub(crate) trusts_proxies: bool,
}

#[derive(Debug)]
pub(crate) struct Rings {
    permits: Arc<Semaphore>,
    trusts_proxies: bool,
}

impl Rings {
    /// The server's memory limit does not count rings, so together they take at most `spare_bytes`.
    pub(super) fn new(
        RingPolicy { descriptors, trusts_proxies }: RingPolicy,
        spare_bytes: u64,
    ) -> Self {
        let count = (spare_bytes / RING_BYTES as u64).min(descriptors.min(MAX_RINGS) as u64);
        let permits = Semaphore::new(if local::is_allowed() { count as usize } else { 0 });
        Self { permits: permits.into(), trusts_proxies }
    }

    /// Answers an authenticated peer's `offer` with a ring, and the secret by which the peer recognizes it.
    pub(crate) fn answer(&self, offer: &str, peer: &Peer) -> Option<(Ring, Vec<u8>)> {
        let permit = self.permits.clone().try_acquire_owned().ok()?;
        let addresses = (!self.trusts_proxies).then_some([peer.address, peer.server]);
        local::answer_offer(offer, addresses, peer.traffic.clone(), permit)
    }
}
