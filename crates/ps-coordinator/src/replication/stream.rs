//! Fetches a primary's records on a thread of their own, so that they keep arriving while the replica applies earlier ones or
//! loads a copy. They wait in the replica's memory, not in the primary's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::Scope;

use crossbeam_channel::{Receiver, unbounded};
use ps_core::Result;
use ps_core::advanced::{LogBatch, Position, Shipment};

use super::link::{Link, unexpected};
use super::node::{Node, TICK};
use crate::flow::{Clock, Credit, Permit};

/// The records that wait may take this share of the memory limit, and this many batches.
const MEMORY_SHARE: u64 = 4;
const MOST_BATCHES: usize = 1 << 20;

/// The batches from some position on. Dropping the stream ends its thread.
pub(super) struct Stream {
    /// The channel needs no bound, since each batch holds credit. It closes after an error or a gap.
    batches: Receiver<Result<(LogBatch, Permit)>>,
    is_dropped: Arc<AtomicBool>,
}

impl Stream {
    pub(super) fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        node: &'scope Node,
        link: &'scope Link,
        mut after: Position,
    ) -> Result<Self> {
        let ((sender, batches), is_dropped) = (unbounded(), Arc::new(AtomicBool::new(false)));
        let credit = Credit::new(MOST_BATCHES, node.launcher.memory_limit / MEMORY_SHARE);
        let (clock, flag) = (Clock::new(TICK * 16), is_dropped.clone());
        let mut fetch = move || {
            let call = node.state.lock().follower.fetch(after);
            let batch = match link.start(call).wait(|| !flag.load(SeqCst)) {
                Ok(Shipment::Batch(batch)) => batch,
                Ok(Shipment::Gap) => return None,
                other => return Some(Err(other.err().unwrap_or_else(unexpected))),
            };
            node.state.lock().follower.hear(node.now(), &batch);
            after = batch.next;
            let bytes = batch.records.iter().map(|record| record.len() as u64).sum();
            while !flag.load(SeqCst) {
                if let Some(permit) = credit.take(bytes, &clock, clock.now() + TICK) {
                    return Some(Ok((batch, permit)));
                }
            }
            None
        };
        ps_thread::spawn_scoped(scope, "fetcher", move || {
            while let Some(batch) = fetch() {
                let has_failed = batch.is_err();
                if sender.send(batch).is_err() || has_failed {
                    return;
                }
            }
        })?;
        Ok(Self { batches, is_dropped })
    }

    /// The next batch. Returns `None` at a gap in the log, or once a batch is no longer wanted.
    pub(super) fn next(&self, is_wanted: impl Fn() -> bool) -> Result<Option<LogBatch>> {
        loop {
            match self.batches.recv_timeout(TICK) {
                Ok(batch) => return batch.map(|(batch, _)| Some(batch)),
                Err(error) if error.is_timeout() && is_wanted() => {}
                Err(_) => return Ok(None),
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.is_dropped.store(true, SeqCst);
    }
}
