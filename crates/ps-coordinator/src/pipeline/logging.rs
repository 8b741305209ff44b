//! The log's thread, which keeps the promise that what was acknowledged survives a crash: no work is answered until its log
//! record and all earlier ones are synced to the journal. Records that arrive during one sync share the next (group commit).
//! The shards run the work meanwhile. The thread then offers the records to the replicas.

use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use ps_core::advanced::ShardWork;

use super::health::Health;
use super::shard::release;
use crate::flow::ReplyHandle;
use crate::storage::Journal;

/// How often the waits of replicas, and for them, are checked.
const TICK: Duration = Duration::from_millis(25);

type Work = Arc<ShardWork<ReplyHandle>>;

/// Logs the work in `queue`. A message on `has_grown` asks the checkpointer for a checkpoint.
pub(crate) fn run(
    mut journal: Option<Journal>,
    queue: &Receiver<Work>,
    has_grown: &Sender<()>,
    health: &Health,
) {
    let (mut group, mut next_tick) = (Vec::new(), Instant::now());
    loop {
        let first = if health.shipping.is_idle() {
            queue.recv().map_err(RecvTimeoutError::from)
        } else {
            if Instant::now() >= next_tick {
                health.shipping.with_feed(|feed, now| {
                    feed.handle_timeout(now);
                    health.failed().into_iter().for_each(|error| feed.close(error.clone()));
                });
                next_tick = Instant::now() + TICK;
            }
            queue.recv_deadline(next_tick)
        };
        let first = match first {
            Ok(first) => first,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        for work in iter::once(first).chain(queue.try_iter().take(queue.len())) {
            if let Some(journal) = &mut journal {
                health.guard("the journal", || Ok(journal.append(&work)?));
            }
            group.push(work);
            // Work that has added no record need not wait if all earlier records are synced.
            if journal.as_ref().is_none_or(Journal::is_synced) {
                release_durable(&mut group, health);
            }
        }
        if let Some(journal) = &mut journal {
            health.guard("the journal", || Ok(journal.sync()?));
            release_durable(&mut group, health);
            if journal.wants_checkpoint() {
                let _ = has_grown.try_send(());
            }
        }
    }
}

fn release_durable(group: &mut Vec<Work>, health: &Health) {
    if health.failed().is_none() && !group.is_empty() {
        for work in &*group {
            health.positions.mark_durable(work);
        }
        health.shipping.ship(group);
    }
    group.drain(..).for_each(|work| release(work, health));
}
