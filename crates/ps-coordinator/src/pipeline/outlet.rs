//! Passes work from one stage of the pipeline to the next, in the order of the log.

use std::sync::Arc;

use crossbeam_channel::Sender;
use ps_core::advanced::ShardWork;

use super::health::Health;
use super::shard;
use crate::flow::ReplyHandle;

const BOUNDED: &str = "credit bounds the work in a queue";

#[derive(Debug)]
pub(crate) enum Outlet {
    /// A thread that processes all work before the shards do, such as the merger.
    Stage(Sender<Box<ShardWork<ReplyHandle>>>),
    /// The shards run the work while the log's thread stores its record, if the server is logged. The last thread to
    /// release the work answers its callers.
    Shards { shards: Vec<Queue>, log: Queue },
}

type Queue = Sender<Arc<ShardWork<ReplyHandle>>>;

impl Outlet {
    pub(crate) fn send(&self, work: Box<ShardWork<ReplyHandle>>, health: &Health) {
        match self {
            Self::Stage(stage) => stage.try_send(work).expect(BOUNDED),
            Self::Shards { shards, log } => {
                let work = Arc::new(*work);
                match work.log_end() {
                    Some(_) => log.try_send(work.clone()).expect(BOUNDED),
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
