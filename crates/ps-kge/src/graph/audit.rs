//! What would make a graph's test score look better or worse than its model is.

use foldhash::HashSet;
use serde::Serialize;

use super::Graph;
use super::mirrors::{Mirrors, pair};
use crate::base::TripleSample;

/// A relation gives another away if it mirrors this share of it, as in Toutanova and Chen 2015 and Dettmers et al. 2018.
const LEAKING_SHARE: f64 = 0.8;

/// Counts of a graph's triples.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Audit {
    /// The distinct ones of all splits.
    pub triples: usize,
    /// The test triples, of the targets if there are any, that the rest is about.
    pub tested: usize,
    /// Those with an entity that no training triple has. They are ranked like any other.
    pub unseen: usize,
    /// Those that are training triples too.
    pub leaked: usize,
    /// The others that training has backwards, in an inverse relation or in the same symmetric one,
    /// or forwards in a duplicate relation.
    pub mirrored: usize,
}

impl Graph {
    /// Counts its triples.
    pub fn audit(&self) -> Audit {
        let (mut train, uses, tested) =
            (self.train.to_vec(), self.uses(), self.targeted(&self.test));
        train.sort_unstable_by_key(pair);
        let mirrors = Mirrors::find(&train, LEAKING_SHARE);
        let same_pair = |triple: &TripleSample| {
            let rest = &train[train.partition_point(|other| pair(other) < pair(triple))..];
            &rest[..rest.partition_point(|other| pair(other) == pair(triple))]
        };
        let is_leaked = |triple: &TripleSample| same_pair(triple).contains(triple);
        let count = |holds: &dyn Fn(&TripleSample) -> bool| {
            tested.iter().filter(|triple| holds(triple)).count()
        };
        let others: HashSet<_> =
            self.valid.iter().chain(&self.test).filter(|triple| !is_leaked(triple)).collect();
        Audit {
            triples: train.len() + others.len(),
            tested: tested.len(),
            unseen: count(&|triple| pair(triple).iter().any(|&entity| uses[entity as usize] == 0)),
            leaked: count(&is_leaked),
            mirrored: count(&|triple| {
                !is_leaked(triple)
                    && same_pair(triple).iter().any(|other| mirrors.leak(triple, other))
            }),
        }
    }

    /// What may have been misread, and what its `audit` means for its score.
    pub fn warnings(&self, audit: &Audit) -> Vec<String> {
        let Audit { tested, unseen, leaked, mirrored, .. } = *audit;
        let findings = [
            (unseen, "have an entity that no training triple has; they are ranked too"),
            (leaked, "are training triples too, which flatters the score"),
            (
                mirrored,
                "are training triples backwards, in an inverse or symmetric relation, or forwards in a duplicate one, which flatters the score",
            ),
        ];
        let findings = findings
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} of {tested} test triples {what}"));
        let is_off_target = tested == 0 && !self.test.is_empty();
        let off_target = is_off_target.then(|| {
            "the test file has no triple of the target; give one file, to have it split".into()
        });
        self.reading.warnings.iter().cloned().chain(off_target).chain(findings).collect()
    }
}
