//! Checks every connection at each tick: keeps slow connections alive, and closes those that only hold resources.
//!
//! The watchdog counts ticks instead of reading a clock, so a freeze of this process counts against no client.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use ps_core::{Call, Caller, Request};

use super::{Peer, ServiceState};

pub(crate) const TICK: Duration = Duration::from_millis(100);
/// The list of revoked sites is read again after this many ticks.
const TICKS_BETWEEN_REVOCATIONS: u32 = 10;
/// A transfer that moves fewer bytes than this in its allowed time has stalled, so a trickle cannot keep it open.
pub(super) const MIN_PROGRESS_BYTES: u64 = 16 << 10;
/// A connection that receives this many bytes in a tick is uploading. Pings and heartbeats take fewer.
const UPLOAD_BYTES: u64 = 512;
/// How long the service may stay silent towards a client that is sending, before it sends a pulse.
const PULSE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a connection over the port's limit stays open to receive its refusal.
const REFUSAL_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(crate) struct Watchdog(Mutex<Vec<WatchedPeer>>);

/// A connection, and its counters as of earlier ticks.
#[derive(Debug, Default)]
struct WatchedPeer {
    peer: Weak<Peer>,
    age: Duration,
    read: u64,
    calls: u64,
    written: u64,
    /// The time since the service last wrote to the connection.
    silence: Duration,
    download: StallTimer,
}

/// Measures how long a transfer has gone without moving [`MIN_PROGRESS_BYTES`].
#[derive(Debug, Default)]
pub(crate) struct StallTimer {
    bytes: u64,
    time: Duration,
}

impl StallTimer {
    pub(crate) fn starting_at(bytes: u64) -> Self {
        Self { bytes, time: Duration::ZERO }
    }

    /// Counts one tick, given the total `bytes` moved so far, and returns the length of the current stall.
    pub(crate) fn tick(&mut self, bytes: u64) -> Duration {
        self.time += TICK;
        if bytes >= self.bytes + MIN_PROGRESS_BYTES {
            *self = Self::starting_at(bytes);
        }
        self.time
    }
}

impl Watchdog {
    pub(crate) fn add(&self, peer: &Arc<Peer>) {
        self.0.lock().push(WatchedPeer { peer: Arc::downgrade(peer), ..WatchedPeer::default() });
    }
}

/// Checks all connections at each tick, until the runtime shuts down.
pub(crate) async fn run_watchdog(service: Arc<ServiceState>) {
    for tick in (0..TICKS_BETWEEN_REVOCATIONS).cycle() {
        tokio::time::sleep(TICK).await;
        if tick == 0 {
            service.revoked.refresh();
        }
        service.announce_standing();
        let mut alive = Vec::new();
        service.watchdog.0.lock().retain_mut(|watched| {
            watched.peer.upgrade().map(|peer| alive.extend(watched.tick(&peer, &service))).is_some()
        });
        for caller in alive {
            service
                .submit(Call::new(caller, Request::Heartbeat, Duration::ZERO), Box::new(drop))
                .await;
        }
    }
}

impl WatchedPeer {
    /// Checks one connection. Returns the workers whose leases to renew, because their heartbeats may be queued behind
    /// an upload that is making progress.
    fn tick(&mut self, peer: &Peer, service: &ServiceState) -> Vec<Caller> {
        let (traffic, patience) = (&peer.traffic, service.limits.patience);
        let (read, written, calls) =
            (traffic.bytes_read(), traffic.bytes_written(), peer.calls.load(Relaxed));
        self.age += TICK;
        self.silence = if written == self.written { self.silence + TICK } else { Duration::ZERO };
        if peer.unsent.load(Relaxed) == 0 {
            self.download = StallTimer::starting_at(written);
        }
        let holds_wanted_memory =
            self.download.tick(written) > patience && service.memory().is_wanted();
        let authentication_timeout = if peer.refusal.is_some() { REFUSAL_TIME } else { patience };
        if holds_wanted_memory || (self.age > authentication_timeout && !peer.is_authenticated()) {
            traffic.cut();
        }
        if read > self.read && self.silence >= PULSE_INTERVAL {
            peer.needs_pulse.notify_one();
        }
        let is_uploading = read >= self.read + UPLOAD_BYTES && calls == self.calls;
        (self.read, self.written, self.calls) = (read, written, calls);
        if is_uploading { peer.members() } else { Vec::new() }
    }
}
