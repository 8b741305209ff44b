//! The merger's thread, which keeps a round's long merge from delaying the sequencer's heartbeats.

use crossbeam_channel::Receiver;
use ps_core::advanced::Order;

use super::health::Health;
use super::outlet::Outlet;
use crate::flow::{Pending, ScopedThreads};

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
