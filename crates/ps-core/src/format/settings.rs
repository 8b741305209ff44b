//! The serialized form of the rules of sync steps and rounds.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::averaging::{AveragingStrategy, Merge};
use crate::optimizer::Optimizer;
use crate::protocol::{Quorum, Rounds};

serialize_as! {
    Quorum => QuorumFormat,
    Rounds => RoundsFormat,
    Merge => MergeFormat,
    AveragingStrategy => AveragingStrategyFormat,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    buffer: Option<usize>,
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
