//! The serialized form of a server's limits, and of the rules of its sync steps and rounds.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::averaging::{AveragingStrategy, Merge};
use crate::base::Limits;
use crate::optimizer::Optimizer;
use crate::protocol::{Quorum, Rounds};

serialize_as! {
    Limits => LimitsFormat,
    Quorum => QuorumFormat,
    Rounds => RoundsFormat,
    Merge => MergeFormat,
    AveragingStrategy => AveragingStrategyFormat,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Limits", default = "Limits::default", deny_unknown_fields)]
struct LimitsFormat {
    request_bytes: u64,
    queue_bytes: u64,
    queue_requests: usize,
    held_pulls: usize,
    workers: usize,
    former_workers: usize,
    memory_bytes: u64,
    tables: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Quorum")]
struct QuorumFormat {
    pushes: usize,
    grace: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Rounds")]
struct RoundsFormat {
    nodes: usize,
    merge: Merge,
    quorum: usize,
    deadline: Option<Duration>,
    sample: Option<usize>,
    seed: u64,
    max_rounds: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Merge")]
struct MergeFormat {
    strategy: AveragingStrategy,
    max_change: Option<f64>,
    outer: Option<Optimizer>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "AveragingStrategy", rename_all = "snake_case")]
enum AveragingStrategyFormat {
    Arithmetic,
    WeightedByData,
    #[serde(rename = "speed")]
    WeightedBySpeed,
    #[serde(rename = "mean")]
    Federated,
    Momentum {
        momentum: f64,
    },
    #[serde(rename = "ema")]
    ExponentialMovingAverage {
        decay: f64,
    },
    Median,
    TrimmedMean {
        trim: f64,
    },
    Krum {
        faulty: usize,
    },
    MultiKrum {
        faulty: usize,
        keep: usize,
    },
}
