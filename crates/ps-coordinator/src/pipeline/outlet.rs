//! The way from one thread of the server to the next, which keeps orders in their sequence.

use std::sync::Arc;

use crossbeam_channel::Sender;
use ps_core::advanced::Order;

use super::health::Health;
use super::shard;
use crate::flow::Pending;

const BOUNDED: &str = "credit bounds the orders in a queue";

#[derive(Debug)]
pub(crate) enum Outlet {
    /// A thread that works on each order before the shards do.
    Stage(Sender<Box<Order<Pending>>>),
    /// The shards run an order while the journal writes it. The last of them to let go of it answers.
    Shards { shards: Vec<Queue>, journal: Option<Queue> },
}

type Queue = Sender<Arc<Order<Pending>>>;

impl Outlet {
    pub(crate) fn send(&self, order: Box<Order<Pending>>, health: &Health) {
        match self {
            Self::Stage(stage) => stage.try_send(order).expect(BOUNDED),
            Self::Shards { shards, journal } => {
                let order = Arc::new(*order);
                match journal {
                    Some(journal) => journal.try_send(order.clone()).expect(BOUNDED),
                    None => health.reveal(&order),
                }
                for shard in order.shards().iter() {
                    shards[shard].try_send(order.clone()).expect(BOUNDED);
                }
                shard::let_go(order, health);
            }
        }
    }
}
