//! A journalled server of a group, whose work waits for a sync that a crash may forestall.

use std::collections::VecDeque;
use std::time::Duration;

use ps_core::advanced::{Action, Config, CpuBackend, GroupKey, Sequencer, ShardWork, Waiter};
use ps_core::*;

use crate::scenario::LEASE;
use crate::store::Store;

/// The number of the exchange that an answer belongs to.
#[derive(Debug)]
pub(super) struct Exchange(pub(super) usize);

impl Waiter for Exchange {}

pub(super) struct Server {
    pub(super) sequencer: Sequencer<Exchange>,
    pub(super) store: Store,
    pub(super) answers: Vec<(Exchange, Result<Response>)>,
    unsynced: VecDeque<Box<ShardWork<Exchange>>>,
    is_syncing: bool,
    backend: CpuBackend,
}

impl Server {
    pub(super) fn start(store: Store, consistency: Consistency, epoch: u64, now: Duration) -> Self {
        let mut config = Config::new(Epoch(epoch), 1);
        (config.consistency, config.settings.lease, config.group_key) =
            (consistency, LEASE, GroupKey([epoch; 4]));
        (config.is_logged, config.has_checkpoints) = (true, true);
        let (mut sequencer, mut backends) = store.recover(&config);
        sequencer.resume(now);
        let (answers, unsynced, backend) = (Vec::new(), VecDeque::new(), backends.remove(0));
        Self { sequencer, store, answers, unsynced, is_syncing: false, backend }
    }

    pub(super) fn call(&mut self, call: Call, exchange: Exchange, now: Duration) {
        match self.sequencer.validator().validate(call, now) {
            Ok(valid) => self.sequencer.handle_request(now, valid, exchange),
            Err(error) => self.answers.push((exchange, Err(error))),
        }
    }

    pub(super) fn checkpoint(&mut self) {
        self.sequencer.handle_snapshot(self.store.cut(1));
    }

    /// Whether work waits for a sync that has not been begun.
    pub(super) fn needs_sync(&mut self) -> bool {
        self.act();
        !self.unsynced.is_empty() && !std::mem::replace(&mut self.is_syncing, true)
    }

    pub(super) fn act(&mut self) {
        while let Some(action) = self.sequencer.poll_action() {
            match action {
                Action::Reply(exchange, result) => self.answers.push((exchange, result)),
                Action::Run(work) => self.unsynced.push_back(work),
            }
        }
    }

    /// Makes all work durable, runs it, and answers.
    pub(super) fn sync(&mut self) {
        self.act();
        self.is_syncing = false;
        while let Some(mut work) = self.unsynced.pop_front() {
            work.merge(&OneThread);
            self.store.append(&work);
            work.run_on([&mut self.backend as _]).unwrap();
            self.answers.extend(work.finish());
        }
    }
}
