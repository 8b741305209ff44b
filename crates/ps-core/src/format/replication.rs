//! The serialized form of a history's lineage, and of a log record on its way to a replica.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ControlEvent, LogRecord};
use crate::base::{Epoch, Error, Position, Result, Tensor};
use crate::protocol::{
    Consistency, DelayCompensation, Holdings, Lineage, Rules, ServerId, ServerInfo,
};

serialize_as! {
    ServerId => ServerIdFormat,
    ServerInfo => ServerInfoFormat,
    Lineage => LineageFormat,
    Rules => RulesFormat,
    DelayCompensation => DelayCompensationFormat,
    Holdings => HoldingsFormat,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ServerId")]
struct ServerIdFormat(u64);

#[derive(Serialize, Deserialize)]
#[serde(remote = "ServerInfo")]
struct ServerInfoFormat {
    id: ServerId,
    address: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Lineage")]
struct LineageFormat {
    origin: Epoch,
    term: u64,
    forced_term: u64,
    leader: Option<ServerId>,
    standbys: Vec<ServerInfo>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Rules")]
struct RulesFormat {
    consistency: Consistency,
    lease: Duration,
    max_staleness: Option<u64>,
    delay_compensation: DelayCompensation,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DelayCompensation", rename_all = "snake_case")]
enum DelayCompensationFormat {
    None,
    Inverse(f64),
    Exponential(f64),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Holdings")]
struct HoldingsFormat {
    lineage: Lineage,
    changes: Vec<Position>,
    rules: Rules,
}

/// A log record as a replica receives it: a line of JSON, and then the values as the journal has them. Cheap to clone.
#[derive(Clone, Debug)]
pub struct EncodedRecord {
    pub(crate) bytes: Tensor,
    values_start: usize,
    /// The run whose history the record continues.
    pub(crate) epoch: Epoch,
    /// Whether the record holds the key of a group, which a reader must not learn.
    pub(crate) has_key: bool,
}

impl EncodedRecord {
    /// Encodes `record` with the values that `write_values` passes to its argument, each time that it is called.
    pub fn new(record: &LogRecord, write_values: impl Fn(&mut dyn FnMut(&[u8]))) -> Self {
        let (mut bytes, mut value_bytes) = (serde_json::to_vec(record).expect("plain data"), 0);
        bytes.push(b'\n');
        let values_start = bytes.len();
        write_values(&mut |piece| value_bytes += piece.len());
        bytes.reserve_exact(value_bytes);
        write_values(&mut |piece| bytes.extend_from_slice(piece));
        Self::of(record, bytes.into(), values_start)
    }

    /// Parses the `bytes` of a [batch](crate::advanced::LogBatch::records).
    pub fn decode(bytes: Tensor) -> Result<(LogRecord, Self)> {
        let line = bytes.as_bytes().split_inclusive(|&byte| byte == b'\n').next().unwrap_or(&[]);
        let record = serde_json::from_slice(line).map_err(|error| {
            Error::invalid(format!("it sent a log record that this release cannot read: {error}"))
        })?;
        let values_start = line.len();
        let this = Self::of(&record, bytes, values_start);
        Ok((record, this))
    }

    fn of(record: &LogRecord, bytes: Tensor, values_start: usize) -> Self {
        let has_key =
            record.events.iter().any(|event| matches!(event, ControlEvent::Enlisted { .. }));
        Self { bytes, values_start, epoch: record.epoch, has_key }
    }

    /// The size of the record with its values.
    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub(crate) fn values(&self) -> &[u8] {
        &self.bytes.as_bytes()[self.values_start..]
    }
}
