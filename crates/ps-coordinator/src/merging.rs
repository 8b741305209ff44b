//! The merger's thread, which keeps a round's long merge from delaying the sequencer's heartbeats.

use crossbeam_channel::Receiver;
use ps_core::engine::Order;

use crate::ScopedThreads;
use crate::health::Health;
use crate::outlet::Outlet;
use crate::pending::Pending;

pub(crate) fn run(orders: &Receiver<Box<Order<Pending>>>, outlet: &Outlet, health: &Health) {
    let threads = ScopedThreads::default();
    for mut order in orders {
        health.guard("the merger", || {
            order.merge(&threads);
            Ok(())
        });
        outlet.send(order, health);
    }
}
