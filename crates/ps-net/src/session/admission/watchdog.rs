//! Looks at every connection at each tick: keeps slow ones alive, and cuts those that only hold resources.
//!
//! It counts ticks and reads no clock, so a freeze of the process counts against nobody.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use ps_core::{Call, Caller, Request};

use super::{Peer, ServiceState};

pub(crate) const TICK: Duration = Duration::from_millis(100);
/// A transfer that moves less than this in its allowed time has stalled, so it cannot be kept open by a trickle.
pub(super) const MIN_PROGRESS_BYTES: u64 = 16 << 10;
/// More than pings and heartbeats bring in a tick.
const UPLOAD_BYTES: u64 = 512;
const PULSE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a connection for which there is no room stays open, to be told so.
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
    /// Since anything was written.
    silence: Duration,
    download: StallTimer,
}

/// For how long a count of bytes has made too little progress.
#[derive(Debug, Default)]
pub(crate) struct StallTimer {
    bytes: u64,
    time: Duration,
}

impl StallTimer {
    pub(crate) fn starting_at(bytes: u64) -> Self {
        Self { bytes, time: Duration::ZERO }
    }

    /// Counts one tick, at which the count is `bytes`.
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

/// It never ends.
pub(crate) async fn run_watchdog(service: Arc<ServiceState>) {
    loop {
        tokio::time::sleep(TICK).await;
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
    /// Returns the members whose heartbeats may be stuck behind an upload that moves.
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
            self.download.tick(written) > patience && service.memory.is_wanted();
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
