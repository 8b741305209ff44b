//! Shares the feed of the server's log between the threads that fill it, the threads that answer callers, and replicas' calls.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use ps_core::advanced::{Exposure, Feed, ShardWork};
use ps_core::{Response, Result};

use crate::flow::{Clock, ReplyHandle};

/// An answer may wait this long for the standbys even beyond its call's timeout, since its work has been committed. A remote
/// client waits a little longer still.
const LEAST_WAIT: Duration = Duration::from_millis(750);

#[derive(Debug)]
pub(crate) struct Shipping {
    feed: Mutex<Feed<ReplyHandle>>,
    clock: Arc<Clock>,
    /// These mirror the feed, so that a server with no replica never locks it.
    is_idle: AtomicBool,
    is_open: AtomicBool,
    is_unconfirmed: AtomicBool,
    /// The server's term, as of its durable log.
    term: AtomicU64,
    /// The position of this run's latest change of a table that an answer has revealed, or 0.
    revealed: AtomicU64,
}

impl Shipping {
    pub(super) fn new(feed: Feed<ReplyHandle>, clock: Arc<Clock>, term: u64) -> Self {
        Self {
            is_idle: feed.is_idle().into(),
            is_open: feed.is_open().into(),
            is_unconfirmed: (!feed.is_idle()).into(),
            feed: feed.into(),
            clock,
            term: term.into(),
            revealed: 0.into(),
        }
    }

    /// Calls `work` with the feed and the time, and then sends the answers that may leave.
    pub(crate) fn with_feed<T>(
        &self,
        work: impl FnOnce(&mut Feed<ReplyHandle>, Duration) -> T,
    ) -> T {
        let (mut feed, now) = (self.feed.lock(), self.clock.now());
        let outcome = work(&mut feed, now);
        self.is_idle.store(feed.is_idle(), SeqCst);
        self.is_open.store(feed.is_open(), SeqCst);
        self.is_unconfirmed.store(feed.is_unconfirmed(), SeqCst);
        let answers = feed.take_answers(now);
        self.revealed.fetch_max(feed.revealed(), SeqCst);
        drop(feed);
        for (reply, result) in answers {
            reply.answer(result);
        }
        outcome
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.is_idle.load(SeqCst)
    }

    pub(crate) fn is_unconfirmed(&self) -> bool {
        self.is_unconfirmed.load(SeqCst)
    }

    pub(crate) fn term(&self) -> u64 {
        self.term.load(SeqCst)
    }

    pub(crate) fn revealed(&self) -> u64 {
        self.revealed.load(SeqCst)
    }

    /// Offers the replicas the records of `durable` work, unless there are no replicas.
    pub(super) fn ship(&self, durable: &[Arc<ShardWork<ReplyHandle>>]) {
        if self.is_idle() {
            return;
        }
        let entry =
            |work: &Arc<ShardWork<_>>| Some((work.encoded_record(), work.log_end()?.clone()));
        let entries: Vec<_> = durable.iter().filter_map(entry).collect();
        self.with_feed(|feed, now| {
            for (record, end) in entries {
                self.term.store(end.lineage.term, SeqCst);
                feed.append(now, record, end);
            }
        });
    }

    /// Sends the `answers` of finished work, as soon as every standby has confirmed their `exposure`.
    pub(super) fn answer(
        &self,
        exposure: Exposure,
        answers: impl Iterator<Item = (ReplyHandle, Result<Response>)>,
    ) {
        if self.is_open.load(SeqCst) {
            if self.revealed() < exposure.last_change {
                self.revealed.fetch_max(exposure.last_change, SeqCst);
            }
            return answers.for_each(|(reply, result)| reply.answer(result));
        }
        // Statistics must get through to say what is wrong.
        let (statistics, held): (Vec<_>, _) =
            answers.partition(|(reply, _)| reply.is_for_statistics);
        for (reply, result) in statistics {
            reply.answer(result);
        }
        self.with_feed(|feed, now| {
            for answer in held {
                feed.hold(exposure, answer.0.deadline.max(now + LEAST_WAIT), answer);
            }
        });
    }
}
