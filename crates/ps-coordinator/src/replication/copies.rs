//! Keeps the copies of a server's state that replicas are downloading. Replicas that come at about the same time share one.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ps_core::advanced::{Position, Shipment};
use ps_core::limits::at_most;
use ps_core::{Error, Result};

use crate::engine::Engine;
use crate::flow::random;
use crate::storage::{CheckpointPlan, Folder, OutgoingCopy};

/// The most copies that take room on the disk at one time.
const MOST_COPIES: usize = 4;
/// A copy that no replica has asked for in this long is removed.
const IDLE_TIME: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Copies(Arc<Mutex<BTreeMap<u64, Entry>>>);

#[derive(Debug)]
struct Entry {
    /// The end of the log just before the copy was taken.
    from: Position,
    /// Set once the copy has been written.
    copy: Arc<OnceLock<Result<OutgoingCopy>>>,
    used_at: Instant,
}

impl Copies {
    /// Names a copy from which a replica can catch up, and starts writing one if there is none.
    pub(super) fn offer(
        &self,
        engine: &Engine,
        folder: Option<Arc<Folder>>,
        is_for_standby: bool,
    ) -> Result<Shipment> {
        let mut copies = self.0.lock();
        copies.retain(|_, entry| !matches!(entry.copy.get(), Some(Err(_))));
        let usable = copies
            .iter_mut()
            .find(|(_, entry)| engine.with_feed(|feed, _| feed.continues(entry.from)));
        if let Some((&number, entry)) = usable {
            entry.used_at = Instant::now();
            return Ok(Shipment::Copy { number, from: entry.from });
        }
        if is_for_standby && copies.len() == MOST_COPIES {
            // Slow readers must not keep a primary from having a standby.
            let oldest = copies.iter().min_by_key(|(_, entry)| entry.from.log_len);
            let oldest = *oldest.expect("there are copies").0;
            copies.remove(&oldest);
        }
        at_most("copies for replicas", copies.len() + 1, MOST_COPIES)?;
        let being_written = copies.values().filter(|entry| entry.copy.get().is_none());
        at_most("copies being written", being_written.count() + 1, 1)?;
        let from = engine.with_feed(|feed, _| feed.end()).ok_or_else(expired)?;
        let plan = engine.with_sequencer(|sequencer, _| CheckpointPlan::of(sequencer))?;
        let (sequencing, health) =
            (engine.pipeline.sequencing.clone(), engine.pipeline.health.clone());
        let (number, copy, all) =
            (random()?, Arc::<OnceLock<_>>::default(), Arc::downgrade(&self.0));
        let slot = copy.clone();
        ps_thread::spawn("copier", move || {
            // If the sequencer has failed, the dropped request fails the copy.
            let take = |request| {
                drop(sequencing.with(&health, |sequencer, _| sequencer.handle_snapshot(request)))
            };
            let _ = slot.set(OutgoingCopy::write(plan, folder.as_deref(), take));
            drop((slot, sequencing, health, folder));
            while all.upgrade().is_some_and(|all| {
                let mut all = all.lock();
                all.retain(|_, entry| {
                    entry.used_at.elapsed() < IDLE_TIME || entry.copy.get().is_none()
                });
                all.contains_key(&number)
            }) {
                thread::sleep(POLL);
            }
        })?;
        copies.insert(number, Entry { from, copy, used_at: Instant::now() });
        Ok(Shipment::Copy { number, from })
    }

    /// Calls `read` with the copy of this number, or with `None` while that is being written.
    pub(super) fn read<T>(
        &self,
        number: u64,
        read: impl FnOnce(Option<&OutgoingCopy>) -> Result<T>,
    ) -> Result<T> {
        let mut copies = self.0.lock();
        let entry = copies.get_mut(&number).ok_or_else(expired)?;
        entry.used_at = Instant::now();
        let copy = entry.copy.clone();
        drop(copies);
        read(copy.get().map(|copy| copy.as_ref().map_err(Error::clone)).transpose()?)
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}

pub(super) fn expired() -> Error {
    Error::unknown("the server has restarted, or has dropped a copy that was not read in time")
}
