//! Turns the flags of `serve` into a mode, and refuses those that it would leave unused.

use anyhow::{Result, ensure};
use ps_coordinator::{AveragingStrategy, Consistency, Merge, Rounds};

use super::Serve;
use crate::commands::arguments;
use crate::commands::arguments::{Mode, WrongUsage};

#[derive(Clone, Copy, Debug)]
pub(super) enum ServeMode {
    Steps(Mode),
    Rounds,
}

pub(super) fn mode(text: &str) -> Result<ServeMode, &'static str> {
    match text {
        "rounds" => Ok(ServeMode::Rounds),
        _ => arguments::mode(text)
            .map(ServeMode::Steps)
            .map_err(|_| "expected async, bounded:S, sync or rounds"),
    }
}

/// A name, and the numbers after its colons.
fn split<T: std::str::FromStr>(text: &str) -> (&str, Vec<T>) {
    let mut parts = text.split(':');
    let name = parts.next().unwrap_or_default();
    parts
        .map(str::parse)
        .collect::<Result<_, _>>()
        .map_or(("", Vec::new()), |numbers| (name, numbers))
}

pub(super) fn strategy(text: &str) -> Result<AveragingStrategy, &'static str> {
    let ((name, fractions), (_, counts)) = (split::<f64>(text), split::<usize>(text));
    Ok(match (name, &fractions[..], &counts[..]) {
        ("mean", [], _) => AveragingStrategy::Federated,
        ("arithmetic", [], _) => AveragingStrategy::Arithmetic,
        ("speed", [], _) => AveragingStrategy::WeightedBySpeed,
        ("median", [], _) => AveragingStrategy::Median,
        ("momentum", &[momentum], _) => AveragingStrategy::Momentum { momentum },
        ("ema", &[decay], _) => AveragingStrategy::ExponentialMovingAverage { decay },
        ("trimmed-mean" | "trimmed_mean", &[trim], _) => AveragingStrategy::TrimmedMean { trim },
        ("krum", _, &[faulty]) => AveragingStrategy::Krum { faulty },
        ("multi-krum" | "multi_krum", _, &[faulty, keep]) => {
            AveragingStrategy::MultiKrum { faulty, keep }
        }
        _ => {
            return Err(
                "expected a strategy of --help with all of its numbers, such as median or krum:1",
            );
        }
    })
}

pub(super) fn outer(text: &str) -> Result<Merge, &'static str> {
    let (name, numbers) = split::<f64>(text);
    Ok(match (name, &numbers[..]) {
        ("diloco", []) => Merge::diloco(),
        ("fedavgm", &[rate, momentum]) => Merge::fed_avg_m(rate, momentum),
        ("fedadam", &[rate]) => Merge::fed_adam(rate),
        ("fedadagrad", &[rate]) => Merge::fed_adagrad(rate),
        _ => return Err("expected diloco, fedavgm:RATE:MOMENTUM, fedadam:RATE or fedadagrad:RATE"),
    })
}

impl Serve {
    pub(super) fn consistency(&self) -> Result<Consistency> {
        let (in_rounds, is_sync) = (
            matches!(self.consistency, ServeMode::Rounds),
            matches!(self.consistency, ServeMode::Steps(Mode::Sync)),
        );
        let of_rounds = [
            self.rounds.is_some(),
            self.strategy.is_some(),
            self.outer.is_some(),
            self.max_change.is_some(),
            self.deadline.is_some(),
            self.sample.is_some(),
        ];
        ensure!(
            in_rounds || !of_rounds.contains(&true),
            WrongUsage("the flags for rounds need --consistency rounds")
        );
        ensure!(is_sync || self.grace.is_none(), WrongUsage("--grace needs --consistency sync"));
        ensure!(
            self.workers.is_some() == (in_rounds || is_sync),
            WrongUsage(
                "--consistency sync and rounds need --workers, and the other modes do not take it"
            )
        );
        ensure!(
            self.quorum.is_none() || self.workers.is_some(),
            WrongUsage("--quorum needs --consistency sync or rounds")
        );

        let workers = self.workers.unwrap_or_default();
        Ok(match (self.consistency, self.quorum) {
            (ServeMode::Steps(_), Some(quorum)) => {
                Consistency::quorum(workers, quorum, self.grace.unwrap_or_default())
            }
            (ServeMode::Steps(mode), None) => mode.with_workers(workers),
            (ServeMode::Rounds, quorum) => {
                let mut merge =
                    self.outer.unwrap_or_default().strategy(self.strategy.unwrap_or_default());
                merge.max_change = self.max_change;
                let mut rounds = Rounds::new(workers, merge);
                rounds = self.sample.map_or(rounds, |nodes| rounds.sample(nodes, self.seed));
                (rounds.deadline, rounds.max_rounds) = (self.deadline, self.rounds);
                rounds.quorum(quorum.unwrap_or(rounds.quorum)).into()
            }
        })
    }
}
