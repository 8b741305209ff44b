//! The journal's thread: holds orders back until their records are synced. All that arrive during
//! one sync share the next.

use std::iter;

use crossbeam_channel::{Receiver, Sender};
use ps_core::engine::Order;

use crate::health::Health;
use crate::outlet::Outlet;
use crate::pending::Pending;
use crate::storage::Journal;

/// `has_grown` asks for a checkpoint.
pub(crate) fn run(
    mut journal: Journal,
    orders: &Receiver<Box<Order<Pending>>>,
    outlet: &Outlet,
    has_grown: &Sender<()>,
    health: &Health,
) {
    let mut group = Vec::new();
    for first in orders {
        for order in iter::once(first).chain(orders.try_iter().take(orders.len())) {
            health.guard("the journal", || Ok(journal.append(&order)?));
            if group.is_empty() && journal.is_synced() {
                outlet.send(order, health);
            } else {
                group.push(order);
            }
        }
        health.guard("the journal", || Ok(journal.sync()?));
        group.drain(..).for_each(|order| outlet.send(order, health));
        if journal.take_need_of_a_checkpoint() {
            let _ = has_grown.try_send(());
        }
    }
}
