//! A shard's thread: runs its orders one after another, so that every shard sees one history.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use ps_core::advanced::{Backend, Order};

use super::health::Health;
use crate::flow::Pending;

/// Waking a thread costs more than a small order, so a shard stays awake this long from the start of one.
const AWAKE: Duration = Duration::from_micros(25);

pub(crate) fn run(
    shard: usize,
    mut backend: Box<dyn Backend>,
    orders: &Receiver<Arc<Order<Pending>>>,
    health: &Health,
) {
    for order in orders {
        let start = Instant::now();
        health.guard(format_args!("shard {shard}"), || order.run(shard, &mut *backend));
        let_go(order, health);
        while orders.is_empty() && start.elapsed() < AWAKE {
            thread::yield_now();
        }
    }
}

/// Whoever is last to let go of an order answers its callers, which saves a trip to the sequencer.
pub(crate) fn let_go(order: Arc<Order<Pending>>, health: &Health) {
    let Some(order) = Arc::into_inner(order) else { return };
    match health.failed() {
        None => order.finish().for_each(|(pending, result)| pending.answer(result)),
        Some(error) => order.abandon().for_each(|pending| pending.answer(Err(error.clone()))),
    }
}
