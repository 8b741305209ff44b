//! Renews a member's lease from a background thread, so that a long computation does not get the worker evicted.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use ps_core::{Call, Caller, Connection, Request, Result};

/// Several heartbeats fit in one lease, so that a lost or late heartbeat does not cause an eviction.
const BEATS_PER_LEASE: u32 = 4;

/// Sends heartbeats until it is dropped.
#[derive(Debug)]
pub(crate) struct Heartbeat {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Heartbeat {
    pub(crate) fn start(
        connection: Arc<dyn Connection>,
        caller: Caller,
        lease: Duration,
    ) -> Result<Self> {
        let (stop, stopped) = bounded(1);
        let interval = lease / BEATS_PER_LEASE;
        let beat = move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                // The answer is ignored, since the worker's own next call reports any error.
                connection.submit(
                    Call::new(caller.clone(), Request::Heartbeat, interval),
                    Box::new(drop),
                );
            }
        };
        let thread = ps_thread::spawn("heartbeat", beat)?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        let _ = self.stop.try_send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
