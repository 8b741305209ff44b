//! The journal's thread: keeps orders from being answered until their records, and all earlier ones, are
//! synced. All that arrive during one sync share the next. The shards work on them meanwhile.

use std::iter;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use ps_core::advanced::Order;

use super::health::Health;
use super::shard::let_go;
use crate::flow::Pending;
use crate::storage::Journal;

/// `has_grown` asks for a checkpoint.
pub(crate) fn run(
    mut journal: Journal,
    orders: &Receiver<Arc<Order<Pending>>>,
    has_grown: &Sender<()>,
    health: &Health,
) {
    let mut group = Vec::new();
    let release = |order: Arc<Order<Pending>>| {
        health.reveal(&order);
        let_go(order, health);
    };
    for first in orders {
        for order in iter::once(first).chain(orders.try_iter().take(orders.len())) {
            health.guard("the journal", || Ok(journal.append(&order)?));
            if group.is_empty() && journal.is_synced() {
                release(order);
            } else {
                group.push(order);
            }
        }
        health.guard("the journal", || Ok(journal.sync()?));
        group.drain(..).for_each(release);
        if journal.take_need_of_a_checkpoint() {
            let _ = has_grown.try_send(());
        }
    }
}
