//! A shard's thread: runs its orders one after another, so that every shard sees one history.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use ps_core::advanced::{Backend, ShardWork};

use super::health::Health;
use crate::flow::ReplyHandle;

/// Waking a thread costs more than a small order, so a shard stays awake this long from the start of one.
const AWAKE: Duration = Duration::from_micros(25);

pub(crate) fn run(
    shard: usize,
    mut backend: Box<dyn Backend>,
    queue: &Receiver<Arc<ShardWork<ReplyHandle>>>,
    health: &Health,
) {
    for work in queue {
        let start = Instant::now();
        health.guard(format_args!("shard {shard}"), || work.run(shard, &mut *backend));
        release(work, health);
        while queue.is_empty() && start.elapsed() < AWAKE {
            thread::yield_now();
        }
    }
}

/// Whoever is last to let go of an order answers its callers, which saves a trip to the sequencer.
pub(crate) fn release(work: Arc<ShardWork<ReplyHandle>>, health: &Health) {
    let Some(work) = Arc::into_inner(work) else { return };
    match health.failed() {
        None => {
            health.positions.mark_applied(&work);
            work.finish().for_each(|(reply, result)| reply.answer(result));
        }
        Some(error) => work.abandon().for_each(|reply| reply.answer(Err(error.clone()))),
    }
}
