//! Defines the settings of `serve` and of Python's `Server` that together make a [`Consistency`].

use std::time::Duration;

use super::{Consistency, Quorum, Rounds};
use crate::averaging::{AveragingStrategy, Merge};
use crate::base::{SettingValue, ValueKind, settings};
use crate::optimizer::Optimizer;

settings! {
    /// A consistency mode, as separate settings.
    #[derive(Clone, Copy, Debug)]
    pub struct ModeSettings {
        /// How workers are synchronized. Default: async.
        consistency: Consistency = Consistency::Async, ["Consistency"];
        /// How many workers the first sync step or round waits for. Required in sync mode and for rounds.
        workers: usize = 0, ["Consistency", needs "consistency=sync or consistency=rounds"];
        /// The number of pushes with which a sync step or a round may close. Default: a sync step needs all; a round
        /// needs 1, or a majority under a robust strategy.
        quorum: Option<usize> = None, ["Consistency", needs "consistency=sync or consistency=rounds"];
        /// How long a sync step waits for the other pushes once it has its quorum. Default: 0.
        grace: Duration = Duration::ZERO, ["Consistency", needs "consistency=sync" and "quorum"];
        /// How many rounds to run. Default: no end.
        rounds: Option<u64> = None, ["Rounds", needs "consistency=rounds"];
        /// How a round's updates are merged: `mean`, `arithmetic`, `speed`, `momentum:B`, `ema:DECAY`, `median`,
        /// `trimmed-mean:TRIM`, `krum:FAULTY` or `multi-krum:FAULTY:KEEP`. Python takes the numbers in
        /// `strategy_options`. Default: mean.
        strategy: AveragingStrategy = AveragingStrategy::default(), ["Rounds", needs "consistency=rounds"];
        /// The outer optimizer, which takes each round's merged change as its gradient: `diloco`,
        /// `fedavgm:RATE:MOMENTUM`, `fedadam:RATE` or `fedadagrad:RATE`. Python takes any optimizer. Default: none.
        outer: Option<Optimizer> = None, ["Rounds", needs "consistency=rounds"];
        /// The largest L2 norm of a node's change; a larger change is scaled down. Default: no limit.
        max_change: Option<f64> = None, ["Rounds", needs "consistency=rounds"];
        /// The time from the start of a round after which the round closes as soon as it has its quorum. Default: the
        /// round waits for all nodes.
        deadline: Option<Duration> = None, ["Rounds", needs "consistency=rounds"];
        /// Merges each so many updates, however late they are, so that no node waits for the slowest. Late updates count
        /// less. Default: a round takes only its own updates.
        buffer: Option<usize> = None, ["Rounds", needs "consistency=rounds"];
        /// How many nodes are sampled for each round. Default: all.
        sample: Option<usize> = None, ["Rounds", needs "consistency=rounds"];
        /// The random seed for sampling nodes. Default: 0.
        seed: u64 = 0, ["Rounds", needs "sample"];
    }
}

impl From<ModeSettings> for Consistency {
    fn from(settings: ModeSettings) -> Self {
        let ModeSettings {
            consistency, workers, quorum, grace, strategy, outer, max_change, ..
        } = settings;
        if let Self::Sync { .. } = consistency {
            return Self::Sync { workers, quorum: quorum.map(|pushes| Quorum { pushes, grace }) };
        }
        let Self::Rounds(_) = consistency else { return consistency };
        let rounds = Rounds::new(workers, Merge { strategy, max_change, outer });
        let rounds = settings.sample.map_or(rounds, |nodes| rounds.sample(nodes, settings.seed));
        let rounds = settings.buffer.map_or(rounds, |updates| rounds.buffer(updates));
        let quorum = quorum.unwrap_or(rounds.quorum);
        Rounds { quorum, deadline: settings.deadline, max_rounds: settings.rounds, ..rounds }.into()
    }
}

impl SettingValue for AveragingStrategy {
    const KIND: ValueKind = ValueKind::Text("NAME");

    fn parse(text: &str) -> Result<Self, String> {
        if text.starts_with('{') {
            return serde_json::from_str(text).map_err(|error| error.to_string());
        }
        let ((name, fractions), (_, counts)) = (split::<f64>(text), split::<usize>(text));
        Ok(match (name, &fractions[..], &counts[..]) {
            ("mean", [], _) => Self::Federated,
            ("arithmetic", [], _) => Self::Arithmetic,
            ("speed", [], _) => Self::WeightedBySpeed,
            ("median", [], _) => Self::Median,
            ("momentum", &[momentum], _) => Self::Momentum { momentum },
            ("ema", &[decay], _) => Self::ExponentialMovingAverage { decay },
            ("trimmed-mean" | "trimmed_mean", &[trim], _) => Self::TrimmedMean { trim },
            ("krum", _, &[faulty]) => Self::Krum { faulty },
            ("multi-krum" | "multi_krum", _, &[faulty, keep]) => Self::MultiKrum { faulty, keep },
            _ => {
                return Err(
                "expected a strategy of --help with all of its numbers, such as median or krum:1".into(),
            );
            }
        })
    }
}

impl SettingValue for Optimizer {
    const KIND: ValueKind = ValueKind::Optimizer;

    fn parse(text: &str) -> Result<Self, String> {
        let (name, numbers) = split::<f64>(text);
        let merge = match (name, &numbers[..]) {
            _ if text.starts_with('{') => {
                return serde_json::from_str(text).map_err(|error| error.to_string());
            }
            ("diloco", []) => Merge::diloco(),
            ("fedavgm", &[rate, momentum]) => Merge::fed_avg_m(rate, momentum),
            ("fedadam", &[rate]) => Merge::fed_adam(rate),
            ("fedadagrad", &[rate]) => Merge::fed_adagrad(rate),
            _ => Merge::default(),
        };
        merge
            .outer
            .ok_or("expected diloco, fedavgm:RATE:MOMENTUM, fedadam:RATE or fedadagrad:RATE".into())
    }
}

/// Splits `name:1:2` into the name and its numbers. The name is empty if a number does not parse.
fn split<T: std::str::FromStr>(text: &str) -> (&str, Vec<T>) {
    let mut parts = text.split(':');
    let name = parts.next().unwrap_or_default();
    parts
        .map(str::parse)
        .collect::<Result<_, _>>()
        .map_or(("", Vec::new()), |numbers| (name, numbers))
}
