//! Early stopping and the search for the regularization weight, both decided from validation scores alone.

use std::ops::RangeInclusive;

/// The range of the patience: the epochs without a gain after which a trial ends. Within it, the patience is as many
/// epochs as cost `PATIENCE_FLOPS`. Small graphs have cheap epochs and noisy scores, and so get more.
const PATIENCE: RangeInclusive<usize> = 3..=20;
const PATIENCE_FLOPS: f64 = 1e11;
/// The least patience of a model that is sized to a GPU. Such a model improves slowly for many epochs.
const GPU_PATIENCE: usize = 10;
/// A gain counts only if it exceeds this fraction of the best score.
const MIN_GAIN: f64 = 0.003;
pub(super) const MAX_TRIAL_EPOCHS: usize = 100;
pub(super) const MAX_TRIALS: usize = 5;
/// Neighbouring trials differ by this factor in their regularization.
const FACTOR: f64 = 3.0;
/// No trial starts once the compute budget is spent. The budget shrinks through this range as the best MRR nears 1:
/// from about 100 s on two cores to about 3 s.
const BUDGET_FLOPS: RangeInclusive<f64> = 3e11..=1e13;

/// The parameters of the search, which are fixed for a whole job.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) first_regularization: f64,
    pub(super) stops_early: bool,
    pub(super) tunes_regularization: bool,
    pub(super) epoch_flops: f64,
    /// The number of epochs that a GPU has time for. If set, it replaces the compute budget.
    pub(super) epoch_limit: Option<u64>,
}

/// The job's state: every trial so far, of which the last is in progress.
#[derive(Clone, Debug)]
pub(crate) struct Search {
    pub(crate) trials: Vec<Trial>,
}

/// One training run from the initial weights, with one regularization weight.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trial {
    /// The trial's regularization is the first trial's times `FACTOR` to this power.
    pub(crate) level: i32,
    /// The validation MRR after each epoch; all 0 if the graph has no validation triples.
    pub(crate) scores: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Continue,
    Restart,
    Stop,
}

/// The validation score of one epoch of a trial. Epochs are counted from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct EpochScore {
    pub(super) level: i32,
    pub(super) epoch: u64,
    pub(super) score: f64,
}

impl Rules {
    fn patience(&self) -> usize {
        let least = if self.epoch_limit.is_some() { GPU_PATIENCE } else { *PATIENCE.start() };
        ((PATIENCE_FLOPS / self.epoch_flops) as usize).clamp(least, *PATIENCE.end())
    }

    pub(super) fn regularization(&self, level: i32) -> f64 {
        self.first_regularization * FACTOR.powi(level)
    }
}

impl Search {
    pub(super) fn new() -> Self {
        Self { trials: vec![Trial::default()] }
    }

    /// The level of the trial in progress, and how many epochs it has finished.
    pub(super) fn current(&self) -> (i32, u64) {
        self.trials.last().map_or((0, 0), |trial| (trial.level, trial.scores.len() as u64))
    }

    /// The number of epochs, over all trials.
    pub(super) fn epochs(&self) -> u64 {
        self.epoch_scores().count() as u64
    }

    /// The best epoch so far. Of epochs with equal scores the latest wins, since it has trained longest.
    pub(super) fn best(&self) -> Option<EpochScore> {
        self.epoch_scores().max_by(|a, b| a.score.total_cmp(&b.score))
    }

    /// Records an epoch's score. Returns whether the epoch is the best so far, and what to do next.
    pub(super) fn record(&mut self, score: f64, rules: &Rules) -> (bool, Next) {
        let is_best = self.best().is_none_or(|best| score >= best.score);
        let Some(trial) = self.trials.last_mut() else { return (is_best, Next::Stop) };
        trial.scores.push(score);
        let has_levelled_off = trial.has_levelled_off(rules.patience());
        if rules.epoch_limit.is_some_and(|limit| self.epochs() >= limit) {
            return (is_best, Next::Stop);
        }
        if !rules.stops_early || !has_levelled_off {
            return (is_best, Next::Continue);
        }
        let Some(level) = self.next_level(rules) else { return (is_best, Next::Stop) };
        self.trials.push(Trial { level, scores: Vec::new() });
        (is_best, Next::Restart)
    }

    /// The level to try next, by hill climbing: an untried neighbour of the best level, if the budget allows.
    fn next_level(&self, rules: &Rules) -> Option<i32> {
        let best = self.best()?;
        let (least, most) = BUDGET_FLOPS.into_inner();
        let budget = (most * (2.0 * (1.0 - best.score)).powi(2)).clamp(least, most);
        let can_afford = match rules.epoch_limit {
            // Another trial takes about as long as the last.
            Some(limit) => self.epochs() + self.current().1 <= limit,
            None => (self.epochs() as f64 * rules.epoch_flops) < budget,
        };
        if !rules.tunes_regularization || self.trials.len() >= MAX_TRIALS || !can_afford {
            return None;
        }
        [best.level - 1, best.level + 1]
            .into_iter()
            .find(|&level| self.trials.iter().all(|trial| trial.level != level))
    }

    pub(super) fn epoch_scores(&self) -> impl Iterator<Item = EpochScore> {
        self.trials.iter().flat_map(|trial| {
            (1..).zip(&trial.scores).map(|(epoch, &score)| EpochScore {
                level: trial.level,
                epoch,
                score,
            })
        })
    }
}

impl Trial {
    fn has_levelled_off(&self, patience: usize) -> bool {
        let best = |scores: &[f64]| scores.iter().copied().fold(0.0, f64::max);
        let (earlier, recent) = self.scores.split_at(self.scores.len().saturating_sub(patience));
        self.scores.len() >= MAX_TRIAL_EPOCHS
            || (!earlier.is_empty() && best(recent) <= best(earlier) * (1.0 + MIN_GAIN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: Rules = Rules {
        first_regularization: 0.09,
        stops_early: true,
        tunes_regularization: true,
        epoch_flops: 1e11,
        epoch_limit: None,
    };

    /// Runs a job whose score is `peak(level)` from the second epoch on, and returns the levels tried.
    fn run(rules: &Rules, peak: impl Fn(i32) -> f64) -> (Vec<i32>, Search) {
        let mut search = Search::new();
        loop {
            let (level, epochs) = search.current();
            if search.record(if epochs == 0 { 0.01 } else { peak(level) }, rules).1 == Next::Stop {
                return (search.trials.iter().map(|trial| trial.level).collect(), search);
            }
        }
    }

    #[test]
    fn climbs_to_the_best_level_in_either_direction() {
        let (levels, search) = run(&RULES, |level| 0.5 - 0.1 * f64::from((level + 2).abs()));
        assert_eq!(levels, [0, -1, -2, -3]);
        assert!((RULES.regularization(search.best().unwrap().level) - 0.01).abs() < 1e-12);
        assert_eq!(run(&RULES, |level| 0.5 - 0.1 * f64::from((level - 1).abs())).0, [0, -1, 1, 2]);
    }

    #[test]
    fn one_trial_is_all_when_more_are_dear_needless_or_unwanted() {
        assert_eq!(run(&Rules { epoch_flops: 1e13, ..RULES }, |_| 0.5).0, [0]);
        assert_eq!(run(&RULES, |_| 0.99).0, [0]);
        let (levels, search) = run(&Rules { tunes_regularization: false, ..RULES }, |_| 0.5);
        assert_eq!((levels, search.epochs()), (vec![0], 5));
    }

    #[test]
    fn a_gpu_waits_longer_and_stays_within_its_epochs() {
        let run =
            |limit| run(&Rules { epoch_flops: 1e14, epoch_limit: Some(limit), ..RULES }, |_| 0.5);
        let epochs = |(levels, search): (Vec<i32>, Search)| (levels.len(), search.epochs());
        assert_eq!([7, 23, 24].map(run).map(epochs), [(1, 7), (1, 12), (2, 24)]);
    }

    #[test]
    fn a_fixed_number_of_epochs_is_never_cut_short_but_keeps_the_best() {
        let (mut search, rules) = (Search::new(), Rules { stops_early: false, ..RULES });
        assert_eq!(search.record(0.5, &rules), (true, Next::Continue));
        for _ in 0..2 * MAX_TRIAL_EPOCHS {
            assert_eq!(search.record(0.4, &rules), (false, Next::Continue));
        }
    }
}
