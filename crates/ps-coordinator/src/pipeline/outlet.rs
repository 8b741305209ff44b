//! The way from one thread of the server to the next, which keeps orders in their sequence.

use std::sync::Arc;

use crossbeam_channel::Sender;
use ps_core::advanced::ShardWork;

use super::health::Health;
use super::shard;
use crate::flow::ReplyHandle;

const BOUNDED: &str = "credit bounds the orders in a queue";

#[derive(Debug)]
pub(crate) enum Outlet {
    /// A thread that works on each order before the shards do.
    Stage(Sender<Box<ShardWork<ReplyHandle>>>),
    /// The shards run an order while the journal writes it. The last of them to let go of it answers.
    Shards { shards: Vec<Queue>, journal: Option<Queue> },
}

type Queue = Sender<Arc<ShardWork<ReplyHandle>>>;

impl Outlet {
    pub(crate) fn send(&self, work: Box<ShardWork<ReplyHandle>>, health: &Health) {
        match self {
            Self::Stage(stage) => stage.try_send(work).expect(BOUNDED),
            Self::Shards { shards, journal } => {
                let work = Arc::new(*work);
                match journal {
                    Some(journal) => journal.try_send(work.clone()).expect(BOUNDED),
                    None if health.failed().is_none() => health.positions.mark_durable(&work),
                    None => {}
                }
                for shard in work.shards().iter() {
                    shards[shard].try_send(work.clone()).expect(BOUNDED);
                }
                shard::release(work, health);
            }
        }
    }
}
