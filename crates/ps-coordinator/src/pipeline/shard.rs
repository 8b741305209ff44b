//! A shard's thread, which runs its work in the order of the log. All shards follow one history, so a pull sees one
//! consistent version with no lock on the weights.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use ps_core::advanced::{Backend, ShardWork};

use super::health::Health;
use crate::flow::ReplyHandle;

/// Waking a thread costs more than a small piece of work, so a shard polls its queue until this long after the start of
/// its latest work.
const AWAKE: Duration = Duration::from_micros(25);
const HAND_OVER_POLL: Duration = Duration::from_micros(200);

pub(crate) fn run(
    shard: usize,
    mut backend: Box<dyn Backend>,
    queue: &Receiver<Arc<ShardWork<ReplyHandle>>>,
    health: &Health,
) {
    for work in queue {
        let start = Instant::now();
        health.guard(format_args!("shard {shard}"), || {
            work.hand_over(shard, &mut *backend)?;
            // The other shards reach this work once they have run their earlier work, unless one fails.
            while !work.is_handed_over() {
                if health.failed().is_some() {
                    return Ok(());
                }
                thread::sleep(HAND_OVER_POLL);
            }
            work.run(shard, &mut *backend)
        });
        release(work, health);
        while queue.is_empty() && start.elapsed() < AWAKE {
            thread::yield_now();
        }
    }
}

/// Drops one reference to `work`. The last thread to do so answers the callers, so an answer follows every shard's part
/// and the journal's sync, with no trip back to the sequencer.
pub(crate) fn release(work: Arc<ShardWork<ReplyHandle>>, health: &Health) {
    let Some(work) = Arc::into_inner(work) else { return };
    match health.failed() {
        None => {
            health.positions.mark_applied(&work);
            health.shipping.answer(work.exposure(), work.finish());
        }
        Some(error) => work.abandon().for_each(|reply| reply.answer(Err(error.clone()))),
    }
}
