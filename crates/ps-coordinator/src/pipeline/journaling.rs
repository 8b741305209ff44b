//! The journal's thread, which keeps the promise that what was acknowledged survives a crash: no work is answered until
//! its log record and all earlier ones are synced. Records that arrive during one sync share the next (group commit).
//! The shards run the work meanwhile.

use std::iter;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use ps_core::advanced::ShardWork;

use super::health::Health;
use super::shard::release;
use crate::flow::ReplyHandle;
use crate::storage::Journal;

/// Journals the work in `queue`. A message on `has_grown` asks the checkpointer for a checkpoint.
pub(crate) fn run(
    mut journal: Journal,
    queue: &Receiver<Arc<ShardWork<ReplyHandle>>>,
    has_grown: &Sender<()>,
    health: &Health,
) {
    let mut group = Vec::new();
    let release_durable = |work: Arc<ShardWork<ReplyHandle>>| {
        if health.failed().is_none() {
            health.positions.mark_durable(&work);
        }
        release(work, health);
    };
    for first in queue {
        for work in iter::once(first).chain(queue.try_iter().take(queue.len())) {
            health.guard("the journal", || Ok(journal.append(&work)?));
            if group.is_empty() && journal.is_synced() {
                // This work added no record, and all earlier records are synced, so it need not wait.
                release_durable(work);
            } else {
                group.push(work);
            }
        }
        health.guard("the journal", || Ok(journal.sync()?));
        group.drain(..).for_each(release_durable);
        if journal.wants_checkpoint() {
            let _ = has_grown.try_send(());
        }
    }
}
