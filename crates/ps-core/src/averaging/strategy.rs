//! Defines the strategies for merging models, and the weight that each strategy gives a node.

use std::fmt;
use std::time::Duration;

use crate::base::{Error, Result, fraction};
use crate::optimizer::{Optimizer, Sgd};

/// How the models `xᵢ` of `n` nodes, with data sizes `dᵢ`, are combined into one model.
///
/// Integer tensors are treated as counters and merged by maximum. Sums run in a fixed order, and merging identical
/// models gives exactly that model.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum AveragingStrategy {
    /// `Σ xᵢ / n` (Zinkevich et al. 2010).
    Arithmetic,
    /// `Σ dᵢ xᵢ / Σ dᵢ`. Another name for [`Federated`](Self::Federated).
    WeightedByData,
    /// `Σ sᵢ xᵢ / Σ sᵢ`, where the speed `sᵢ` is the work done, `dᵢ`, divided by the node's compute time. With equal
    /// times this is the weighting of Anytime SGD (Ferdinand and Draper 2018).
    WeightedBySpeed,
    /// FedAvg (McMahan et al. 2017): `Σ dᵢ xᵢ / Σ dᵢ`.
    #[default]
    Federated,
    /// FedAvgM (Hsu, Qi and Brown 2019): `v = momentum * v + (global - fedavg)`, then `global -= v`.
    Momentum {
        /// At least 0 and below 1.
        momentum: f64,
    },
    /// `global = decay * global + (1 - decay) * fedavg`, the mixing of Xie, Koyejo and Gupta 2019.
    ExponentialMovingAverage {
        /// At least 0 and below 1.
        decay: f64,
    },
    /// The median of each coordinate (Yin et al. 2018). For even `n`, the mean of the middle two.
    Median,
    /// The mean of each coordinate without its `⌊trim * n⌋` lowest and as many highest values (Yin et
    /// al. 2018).
    TrimmedMean {
        /// At least 0 and below 0.5.
        trim: f64,
    },
    /// The model with the lowest sum of squared distances to its `max(1, n - faulty - 2)` nearest
    /// others (Blanchard et al. 2017). Its guarantee needs `n >= 2 * faulty + 3`.
    Krum {
        /// How many nodes may be Byzantine, and send arbitrary values.
        faulty: usize,
    },
    /// FedAvg of the `keep` models that [`Krum`](Self::Krum) scores best.
    MultiKrum {
        /// How many nodes may be Byzantine, and send arbitrary values.
        faulty: usize,
        /// How many models to average: at least 1. No more than `n - faulty` are ever kept.
        keep: usize,
    },
}

impl AveragingStrategy {
    pub(crate) fn check(self) -> Result<()> {
        match self {
            Self::Momentum { momentum } => fraction("momentum", momentum),
            Self::ExponentialMovingAverage { decay } => fraction("decay", decay),
            Self::TrimmedMean { trim } if !(0.0..0.5).contains(&trim) => {
                Err(Error::invalid(format!("trim must be at least 0 and below 0.5, got {trim:?}")))
            }
            Self::MultiKrum { keep: 0, .. } => {
                Err(Error::invalid("multi-Krum must keep at least 1 model"))
            }
            _ => Ok(()),
        }
    }

    /// A node's unnormalized weight in the mean.
    pub(crate) fn weight(self, weight: f64, compute_time: Option<Duration>) -> Result<f64> {
        // These bounds keep a sum of weights from overflowing, and a speed from rounding to 0.
        if !(1e-100..=1e100).contains(&weight) {
            return Err(Error::invalid(format!(
                "an update's weight must be from 1e-100 to 1e100, got {weight:e}"
            )));
        }
        match (self, compute_time.filter(|time| !time.is_zero())) {
            (Self::Arithmetic, _) => Ok(1.0),
            (Self::WeightedBySpeed, Some(time)) => Ok(weight / time.as_secs_f64()),
            (Self::WeightedBySpeed, None) => {
                Err(Error::invalid("weighting by speed needs each update's compute time, above 0"))
            }
            _ => Ok(weight),
        }
    }

    /// The most that any of the `claims` may weigh on a server. Under Krum that is a weight that some honest node has reached.
    pub(crate) fn trusted_weight(self, claims: impl Iterator<Item = f64>) -> f64 {
        let Some(faulty) = self.faulty() else { return f64::INFINITY };
        let mut claims: Vec<_> = claims.collect();
        claims.sort_by(|a, b| b.total_cmp(a));
        claims.get(faulty).copied().unwrap_or(f64::INFINITY)
    }

    /// The outer optimizer that the strategy implies. Momentum and the moving average are both SGD on
    /// `global - fedavg`.
    pub(crate) fn optimizer(self) -> Option<Optimizer> {
        match self {
            Self::Momentum { momentum } => Some(Sgd::new(1.0).momentum(momentum).into()),
            Self::ExponentialMovingAverage { decay } => Some(Sgd::new(1.0 - decay).into()),
            _ => None,
        }
    }

    /// How many Byzantine nodes the strategy tolerates, if the strategy is Krum or multi-Krum.
    pub(crate) fn faulty(self) -> Option<usize> {
        if let Self::Krum { faulty } | Self::MultiKrum { faulty, .. } = self {
            Some(faulty)
        } else {
            None
        }
    }

    /// Whether `updates` are enough for the strategy to drop any value, if it is the median or the trimmed mean.
    pub(crate) fn can_resist(self, updates: usize) -> bool {
        match self {
            Self::Median => updates >= 3,
            Self::TrimmedMean { trim } => trim * updates as f64 >= 1.0,
            _ => true,
        }
    }

    /// Whether the strategy rejects outliers, instead of taking a weighted mean of all nodes.
    pub(crate) fn is_robust(self) -> bool {
        matches!(
            self,
            Self::Median | Self::TrimmedMean { .. } | Self::Krum { .. } | Self::MultiKrum { .. }
        )
    }
}

impl fmt::Display for AveragingStrategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Arithmetic => f.write_str("arithmetic mean"),
            Self::WeightedByData | Self::Federated => f.write_str("weighted mean"),
            Self::WeightedBySpeed => f.write_str("mean weighted by speed"),
            Self::Momentum { momentum } => write!(f, "momentum {momentum}"),
            Self::ExponentialMovingAverage { decay } => write!(f, "moving average {decay}"),
            Self::Median => f.write_str("median"),
            Self::TrimmedMean { trim } => write!(f, "trimmed mean {trim}"),
            Self::Krum { faulty } => write!(f, "Krum for {faulty} faulty"),
            Self::MultiKrum { faulty, keep } => {
                write!(f, "multi-Krum of {keep} for {faulty} faulty")
            }
        }
    }
}
