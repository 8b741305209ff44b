//! Chooses the settings of an ensemble's members, and their number, from how its first model has trained.

use ps_core::seed;

use super::{EpochRecord, Settings, Trained};
use crate::graph::Graph;

/// A default ensemble has at most this many members, whose rows together have at most this many floats and bytes.
const MAX_DEFAULT_MEMBERS: usize = 8;
const MAX_ENSEMBLE_DIM: usize = 8000;
const MAX_ENSEMBLE_BYTES: u64 = 1 << 30;
/// The compute for the members of a default ensemble after the first: about 90 s on two cores.
const ENSEMBLE_FLOPS: f64 = 9e12;

/// Two validation scores count as equal unless they differ by the worth of this many questions, or by this much MRR.
const NOISE_QUESTIONS: f64 = 12.0;
const MAX_NOISE: f64 = 0.1;

impl Settings {
    /// The settings for further members beside the `first`, and for the refit of each.
    ///
    /// On a few validation triples, the best trial and the best epoch are mostly luck, and would make the predictions
    /// depend on the seed however many members there are. So of the epochs that validated about as well as the best,
    /// this takes the regularization that was tried first, and the longest training.
    #[must_use]
    pub fn for_ensemble(&self, graph: &Graph, first: &Trained) -> Self {
        let mut settings = self.for_refit(first);
        if let Some((regularization, epochs)) =
            plateau(&first.history, self.validation_triples(graph))
        {
            (settings.model.regularization, settings.epochs) = (regularization, Some(epochs));
        }
        settings
    }

    /// The settings of one member, counted from 0. Member 0 has these settings, and the others differ in their seeds.
    #[must_use]
    pub fn for_member(&self, member: usize) -> Self {
        let mut settings = self.clone();
        if member > 0 {
            settings.model.seed = seed::derive(self.model.seed, member as u64);
        }
        settings
    }

    /// How many members the default budget affords, counting the `first`.
    pub fn affordable_members(&self, graph: &Graph, first: &Trained) -> usize {
        let epochs = match self.epoch_limit {
            Some(limit) => limit.saturating_sub(first.epochs) as f64,
            None => ENSEMBLE_FLOPS / self.epoch_flops(graph.train().len()),
        };
        let each = self.for_ensemble(graph, first).epochs.unwrap_or(first.best_epoch);
        let room = (MAX_ENSEMBLE_DIM / self.model.dim)
            .min((MAX_ENSEMBLE_BYTES / self.weight_bytes(graph)) as usize);
        ((epochs / each as f64) as usize + 1).min(room).clamp(1, MAX_DEFAULT_MEMBERS)
    }
}

/// The first regularization and the latest epoch that are within noise of the best, on `triples` validation triples.
fn plateau(history: &[EpochRecord], triples: usize) -> Option<(f64, u64)> {
    let best = history.iter().filter_map(|record| record.valid_mrr).reduce(f64::max)?;
    let noise = (NOISE_QUESTIONS / (2 * triples) as f64).min(MAX_NOISE);
    let mut good = history.iter().filter(|record| record.valid_mrr >= Some(best - noise));
    let epochs = good.clone().map(|record| record.epoch).max()?;
    Some((good.next()?.regularization, epochs))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_gain_changes_the_settings_only_on_many_validation_triples() {
        let scores = [
            (0.1, 1, 0.1),
            (0.1, 2, 0.31),
            (0.03, 1, 0.35),
            (0.03, 2, 0.3),
            (0.03, 3, 0.33),
            (0.03, 4, 0.2),
        ];
        let history = scores.map(|(regularization, epoch, mrr)| EpochRecord {
            epoch,
            regularization,
            valid_mrr: Some(mrr),
            loss: None,
        });
        assert_eq!(
            [75, 5000].map(|triples| plateau(&history, triples)),
            [Some((0.1, 3)), Some((0.03, 1))]
        );
    }
}
