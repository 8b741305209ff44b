//! Renews a member's lease from a thread of its own, so that a long computation is not taken for death.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use ps_core::{Call, Caller, Connection, Request, Result};

/// A lease survives the loss of all but one of these.
const BEATS_PER_LEASE: u32 = 4;

/// Beats until it is dropped.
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
                // Whatever is wrong, the worker learns of it from its own next call.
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
