//! The settings of a sequencer.

use std::time::Duration;

use crate::base::{Epoch, Error, Limits, MAX_SHARDS, MAX_TIMEOUT, Result, settings};
use crate::protocol::{Consistency, DelayCompensation, GroupKey, Rules};
use crate::shard::Capabilities;

settings! {
    /// The sequencer's settings. Each is a method of the server's builder, a flag of `serve` and a Python keyword.
    #[derive(Clone, Copy, Debug)]
    pub struct SequencerSettings {
        /// How long a worker may be silent before it is evicted. Default: 10 s.
        lease(std::time::Duration): Duration = Duration::from_secs(10), ["Server"];
        /// Refuses a push if its table has had more than this many versions since the weights were pulled. Only
        /// for async and bounded mode. Default: no limit.
        max_staleness(u64): Option<u64> = None, ["Consistency"];
        /// Lowers the learning rate of stale pushes. A number `a` divides it by `1 + a * staleness`. Only for async
        /// and bounded mode. Default: none.
        delay_compensation(DelayCompensation): DelayCompensation = DelayCompensation::None, ["Consistency"];
    }
    /// Declares one builder method for each of the sequencer's settings. Part of the advanced layer.
    #[macro_export]
    setters in sequencer_setters
}

/// The configuration of a [`Sequencer`](crate::advanced::Sequencer).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The random number that identifies this run of the server.
    pub epoch: Epoch,
    /// How many shards share each table.
    pub shards: usize,
    /// The consistency mode.
    pub consistency: Consistency,
    /// The settings that users choose one by one.
    pub settings: SequencerSettings,
    /// The limits on memory, requests, tables and workers.
    pub limits: Limits,
    /// What the shards' backends support.
    pub capabilities: Capabilities,
    /// Whether work carries its [log record](crate::advanced::ShardWork::log_record), for a journal or for replicas. If
    /// so, every answer except those to heartbeats and statistics is delivered through work too, after the records that
    /// it reveals.
    pub is_logged: bool,
    /// Set if the server has a [disk](crate::advanced::Memory::spill_to) for the rows that do not fit this many bytes of
    /// memory.
    pub spill_limit: Option<u64>,
    /// Whether the driver takes checkpoints, and so answers [`poll_pause`](crate::advanced::Sequencer::poll_pause).
    pub has_checkpoints: bool,
    /// A random secret, which becomes the key of a group that this server is the first of.
    pub group_key: GroupKey,
}

impl Config {
    /// An async server with a lease of 10 s and the default limits.
    pub fn new(epoch: Epoch, shards: usize) -> Self {
        Self {
            epoch,
            shards,
            consistency: Consistency::default(),
            settings: SequencerSettings::default(),
            limits: Limits::default(),
            capabilities: Capabilities::default(),
            is_logged: false,
            spill_limit: None,
            has_checkpoints: false,
            group_key: GroupKey::default(),
        }
    }

    /// The settings that a replica shares with its primary.
    pub fn rules(&self) -> Rules {
        let SequencerSettings { lease, max_staleness, delay_compensation } = self.settings;
        Rules { consistency: self.consistency, lease, max_staleness, delay_compensation }
    }

    /// The reverse of [`rules`](Self::rules).
    pub fn set_rules(
        &mut self,
        Rules { consistency, lease, max_staleness, delay_compensation }: Rules,
    ) {
        self.consistency = consistency;
        self.settings = SequencerSettings { lease, max_staleness, delay_compensation };
    }

    /// The memory that all shards together keep for staging.
    pub(crate) fn staging_bytes(&self) -> u64 {
        self.shards as u64 * self.capabilities.staging_bytes
    }

    /// Refuses settings that are out of range, or that would have no effect.
    pub fn check(&self) -> Result<()> {
        self.limits.check()?;
        self.consistency.check(&self.limits)?;
        self.settings.delay_compensation.check()?;
        let minds_staleness = self.settings.max_staleness.is_some()
            || self.settings.delay_compensation != DelayCompensation::None;
        let problem = if !(1..=MAX_SHARDS).contains(&self.shards) {
            format!("a server needs 1 to {MAX_SHARDS} shards, got {}", self.shards)
        } else if !(Duration::from_millis(10)..=MAX_TIMEOUT).contains(&self.settings.lease) {
            format!("a lease must last from 10 ms to 7 days, got {:?}", self.settings.lease)
        } else if self.staging_bytes() > self.limits.memory_bytes {
            format!(
                "the device's staging buffers take {} bytes, and the memory limit is {}; raise the limit, or use fewer shards",
                self.staging_bytes(),
                self.limits.memory_bytes
            )
        } else if self.consistency.is_sync() && minds_staleness {
            "sync steps are never stale, so max_staleness and delay compensation would do nothing"
                .into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}
