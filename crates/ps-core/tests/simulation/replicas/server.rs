//! A server with the real sequencer, feed and follower, wired as the threads of a real one wire them.

use std::collections::VecDeque;
use std::time::Duration;

use ps_core::advanced::*;
use ps_core::*;

use super::Planted;
use crate::store::Store;

const BACKLOG_BYTES: u64 = 3000;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// Where an answer goes.
#[derive(Clone, Debug)]
pub(super) enum To {
    /// A client, and the number of its call.
    Client(usize, u64),
    /// A replica, and the number of its fetch.
    Replica(usize, u64),
    /// Once the answer is due, this call goes to that server.
    Confirm(usize, Replicate),
    Nobody,
}

impl Waiter for To {}

/// All that survives a crash.
pub(super) struct Disk {
    pub(super) id: ServerId,
    pub(super) store: Store,
    pub(super) has_followed: bool,
}

pub(super) struct Server {
    pub(super) sequencer: Sequencer<To>,
    backends: Vec<CpuBackend>,
    pub(super) feed: Feed<To>,
    pub(super) follower: Follower,
    pub(super) role: ServerRole,
    pub(super) upstream: Option<usize>,
    /// The number of the one fetch whose answer counts, and when it was sent.
    pub(super) fetch: Option<(u64, Duration)>,
    /// A poll of the arbiter that the server has yet to act on.
    pub(super) poll: Option<Poll>,
    pub(super) is_serving: bool,
    unsynced: VecDeque<ShardWork<To>>,
    /// The answers that have not gone through the feed.
    direct: Vec<(To, Result<Response>)>,
}

impl Server {
    /// Recovers from `disk`, as a replica in this `role`.
    pub(super) fn start(
        now: Duration,
        config: &Config,
        disk: &Disk,
        index: usize,
        role: ServerRole,
    ) -> Self {
        let (sequencer, backends) = disk.store.recover::<To>(config);
        let mut feed = Feed::new(config.epoch, config.rules(), BACKLOG_BYTES, BACKLOG_BYTES);
        feed.recall(disk.store.records(), sequencer.log_end());
        let me = ServerInfo { id: disk.id, address: Some(index.to_string()) };
        let follower =
            Follower::new(now, me, config.epoch, role != ServerRole::Reader, sequencer.log_len());
        let (upstream, fetch, poll, is_serving, unsynced, direct) = Default::default();
        Self {
            sequencer,
            backends,
            feed,
            follower,
            role,
            upstream,
            fetch,
            poll,
            is_serving,
            unsynced,
            direct,
        }
    }

    pub(super) fn lineage(&self) -> std::sync::Arc<Lineage> {
        self.sequencer.log_end().lineage
    }

    pub(super) fn lead(&mut self, now: Duration, term: u64) {
        self.sequencer.lead(now, self.follower.me.id, term, false);
        (self.role, self.is_serving, self.upstream) = (ServerRole::Primary, true, None);
    }

    pub(super) fn step_down(&mut self) {
        if self.role == ServerRole::Primary {
            (self.role, self.is_serving) = (ServerRole::Fenced, false);
            self.feed.close(Error::Stopped { cause: "fenced".into() });
            self.sequencer.step_down(&Error::NotPrimary { primary: None });
        }
    }

    pub(super) fn submit(&mut self, now: Duration, call: Call, to: To) {
        match self.sequencer.validator().validate(call, now) {
            Ok(valid) => self.sequencer.handle_request(now, valid, to),
            // The table's creation has not reached this server.
            Err(_) => self.direct.push((to, Err(Error::NotPrimary { primary: None }))),
        }
    }

    /// Applies a batch of the server `from`, unless the batch does not fit.
    pub(super) fn apply(&mut self, now: Duration, batch: &LogBatch, from: usize) {
        self.follower.hear(now, batch);
        let Some(known) = Follower::overlap(batch, self.sequencer.log_end().position).unwrap()
        else {
            return;
        };
        for bytes in &batch.records[known..] {
            let (record, encoded) = EncodedRecord::decode(bytes.clone()).unwrap();
            self.sequencer.follow_record(record, encoded, To::Nobody).unwrap();
        }
        if let Some(confirm) = self.follower.advance(now, batch) {
            self.sequencer.flush(To::Confirm(from, confirm));
        }
        self.is_serving |= self.follower.is_vouched_for();
    }

    /// Syncs the journal, runs the shards, and passes the answers to the feed.
    pub(super) fn sync(&mut self, now: Duration, store: &mut Store, planted: Option<Planted>) {
        self.collect();
        while let Some(work) = self.unsynced.pop_front() {
            store.append(&work);
            work.run_on(self.backends.iter_mut().map(|backend| backend as _)).unwrap();
            self.feed.append(now, work.encoded_record(), work.log_end().unwrap().clone());
            let mut exposure = work.exposure();
            exposure.has_own_record |= planted == Some(Planted::PullWithoutAskingTheStandby);
            if planted == Some(Planted::AnswerBeforeConfirmation) {
                self.direct.extend(work.finish());
            } else {
                work.finish()
                    .for_each(|answer| self.feed.hold(exposure, now + ANSWER_TIMEOUT, answer));
            }
        }
    }

    pub(super) fn has_unsynced_work(&mut self) -> bool {
        self.collect();
        !self.unsynced.is_empty()
    }

    pub(super) fn answers(&mut self, now: Duration) -> Vec<(To, Result<Response>)> {
        self.collect();
        self.feed.handle_timeout(now);
        self.direct.drain(..).chain(self.feed.take_answers(now)).collect()
    }

    fn collect(&mut self) {
        while let Some(action) = self.sequencer.poll_action() {
            match action {
                Action::Reply(to, answer) => self.direct.push((to, answer)),
                Action::Run(work) => self.unsynced.push_back(*work),
            }
        }
    }
}
