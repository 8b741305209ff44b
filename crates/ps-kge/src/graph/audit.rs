//! Finds leakage and unseen entities, which make a test score misleading.

use foldhash::HashSet;
use serde::Serialize;

use super::Graph;
use super::mirrors::{Mirrors, pair};
use crate::base::TripleSample;

/// A relation leaks another if it mirrors at least this fraction of it, as in Toutanova and Chen 2015 and Dettmers et
/// al. 2018.
const LEAKING_SHARE: f64 = 0.8;

/// Counts of a graph's triples, and of the test triples that distort its score.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Audit {
    /// The number of distinct triples in all splits.
    pub triples: usize,
    /// The number of test triples, of the target relations if there are any. The counts below are parts of this one.
    pub tested: usize,
    /// Test triples with an entity that no training triple has. They are ranked like any other.
    pub unseen: usize,
    /// Test triples that are also training triples.
    pub leaked: usize,
    /// Other test triples that training contains reversed, in an inverse or symmetric relation, or unreversed in a
    /// duplicate relation.
    pub mirrored: usize,
}

impl Graph {
    /// Counts the graph's triples, and checks its test split for leakage.
    pub fn audit(&self) -> Audit {
        let (mut train, degrees, tested) =
            (self.train.to_vec(), self.degrees(), self.targeted(&self.test));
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
            unseen: count(&|triple| {
                pair(triple).iter().any(|&entity| degrees[entity as usize] == 0)
            }),
            leaked: count(&is_leaked),
            mirrored: count(&|triple| {
                !is_leaked(triple)
                    && same_pair(triple).iter().any(|other| mirrors.are_mirrors(triple, other))
            }),
        }
    }

    /// Warnings about input that may have been misread, and about the findings of `audit`.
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
