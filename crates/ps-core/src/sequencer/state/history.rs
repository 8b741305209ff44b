//! Keeps the records of the latest rounds, within fixed limits.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::base::{Error, MAX_HISTORY_NAMES, MAX_HISTORY_ROUNDS, Result, Step, WorkerId};
use crate::format::{LeftOut, StoredRound};
use crate::protocol::{Metrics, RoundRecord, weighted_means};

const MAX_REASON_BYTES: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct RoundHistory {
    /// Oldest first.
    pub(crate) closed: VecDeque<StoredRound>,
    /// The refusals since the last round closed. They are not stored until the open round closes.
    pub(crate) refused: BTreeMap<WorkerId, String>,
}

impl RoundHistory {
    pub(crate) fn note_refusal(&mut self, node: &WorkerId, error: &Error) {
        let mut reason = error.to_string();
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        if self.refused.len() < MAX_HISTORY_NAMES {
            self.refused.insert(node.clone(), reason);
        }
    }

    /// Adds a round, and drops what is beyond the limits, starting with the oldest round.
    pub(crate) fn push(&mut self, round: StoredRound) {
        let mut names = 0;
        for earlier in self.closed.iter_mut().rev() {
            let StoredRound { report, left_out, sat_out, missing, refused, evaluations, .. } =
                earlier;
            names += report.participants.len() + sat_out.len() + missing.len();
            names += refused.len() + evaluations.len();
            if names > MAX_HISTORY_NAMES {
                (report.participants, *left_out) = (Arc::default(), LeftOut::default());
                (*sat_out, *missing, *refused, *evaluations) = Default::default();
            }
        }
        self.closed.drain(..(self.closed.len() + 1).saturating_sub(MAX_HISTORY_ROUNDS));
        self.closed.push_back(round);
    }

    /// Takes in a node's evaluation of the model of `step`.
    pub(crate) fn evaluate(
        &mut self,
        node: WorkerId,
        step: Step,
        report: (f64, Metrics),
    ) -> Result<()> {
        // Without the earlier evaluations of a round, their mean could not be extended.
        let made = self.closed.iter_mut().rfind(|round| round.report.round.next() == step);
        let round = made.filter(|round| round.report.participants.len() == round.updates);
        let round = round.ok_or_else(|| {
            Error::invalid(format!("no recent round has made the model of step {step}"))
        })?;
        round.evaluations.insert(node, report);
        let reports = round.evaluations.values().map(|(weight, metrics)| (*weight, metrics));
        round.evaluation = weighted_means(reports);
        Ok(())
    }

    pub(crate) fn stats(&self) -> Vec<RoundRecord> {
        let stats = |round: &StoredRound| {
            let (report, places) = (round.report.clone(), Vec::from(round.left_out.clone()));
            let left_out = places.into_iter().filter_map(|place| report.participants.get(place));
            RoundRecord {
                round: report.round,
                updates: round.updates,
                left_out: left_out.cloned().collect(),
                participants: report.participants,
                sat_out: round.sat_out.clone(),
                missing: round.missing.clone(),
                refused: round.refused.clone(),
                metrics: report.metrics,
                evaluation: round.evaluation.clone(),
            }
        };
        self.closed.iter().map(stats).collect()
    }
}
