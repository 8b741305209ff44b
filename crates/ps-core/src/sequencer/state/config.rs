//! The settings of a sequencer.

use std::time::Duration;

use crate::base::{Epoch, Error, Limits, MAX_SHARDS, MAX_TIMEOUT, Result};
use crate::protocol::{Consistency, DelayCompensation};
use crate::shard::Capabilities;

/// What a [`Sequencer`](crate::sequencer::Sequencer) is made from.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// This run's random number.
    pub epoch: Epoch,
    /// How many shards share each table.
    pub shards: usize,
    /// The mode.
    pub consistency: Consistency,
    /// Pushes that are more versions behind than this are refused.
    pub max_staleness: Option<u64>,
    /// How the rates of stale pushes are lowered.
    pub delay_compensation: DelayCompensation,
    /// How long a member may be silent before it is evicted.
    pub lease: Duration,
    /// The limits.
    pub limits: Limits,
    /// What its backends can do.
    pub capabilities: Capabilities,
    /// Whether orders carry their [decisions](crate::shard::ShardWork::decision). Every answer but those
    /// to heartbeats and to requests for statistics then comes in an order, behind what it reveals.
    pub is_journaled: bool,
}

impl Config {
    /// An async server with a lease of 10 s and the default limits.
    pub fn new(epoch: Epoch, shards: usize) -> Self {
        Self {
            epoch,
            shards,
            consistency: Consistency::default(),
            max_staleness: None,
            delay_compensation: DelayCompensation::default(),
            lease: Duration::from_secs(10),
            limits: Limits::default(),
            capabilities: Capabilities::default(),
            is_journaled: false,
        }
    }

    /// The memory that all shards together keep for staging.
    pub(crate) fn staging_bytes(&self) -> u64 {
        self.shards as u64 * self.capabilities.staging_bytes
    }

    /// Refuses settings that are out of range, or that would have no effect.
    pub fn check(&self) -> Result<()> {
        self.limits.check()?;
        self.consistency.check(&self.limits)?;
        self.delay_compensation.check()?;
        let minds_staleness =
            self.max_staleness.is_some() || self.delay_compensation != DelayCompensation::None;
        let problem = if !(1..=MAX_SHARDS).contains(&self.shards) {
            format!("a server needs 1 to {MAX_SHARDS} shards, got {}", self.shards)
        } else if !(Duration::from_millis(10)..=MAX_TIMEOUT).contains(&self.lease) {
            format!("a lease must last from 10 ms to 7 days, got {:?}", self.lease)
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
