//! The merger's thread, which merges each round's updates so that a long merge does not keep the sequencer from
//! handling heartbeats.

use crossbeam_channel::Receiver;
use ps_core::advanced::ShardWork;
use ps_thread::ScopedThreads;

use super::health::Health;
use super::outlet::Outlet;
use crate::flow::ReplyHandle;

pub(crate) fn run(queue: &Receiver<Box<ShardWork<ReplyHandle>>>, outlet: &Outlet, health: &Health) {
    let threads = ScopedThreads::default();
    for mut work in queue {
        health.guard("the merger", || {
            work.merge(&threads);
            Ok(())
        });
        outlet.send(work, health);
    }
}
