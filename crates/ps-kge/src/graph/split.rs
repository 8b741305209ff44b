//! Splits validation and test triples off a training set.

use std::ops::Range;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::mirrors::{Mirrors, pair};
use crate::base::{Labels, TripleSample};

/// The largest split to hold out. This many triples already give an MRR to within about 0.003.
const MAX_HELD_OUT: usize = 20_000;
/// Triples stay in the same split if their relations mirror this fraction of each other. The value is low, since
/// keeping too many together only makes the test harder.
const MIRROR_SHARE: f64 = 0.3;

/// Whether `triple` has one of the `targets` as its relation. No targets means all relations.
pub(super) fn is_target(targets: &[u32], triple: &TripleSample) -> bool {
    targets.is_empty() || targets.contains(&triple.relation)
}

/// Holds triples out of a training set, but never the last training triple of an entity or a relation.
pub(super) struct Splitter<'a> {
    triples: Vec<TripleSample>,
    /// The groups of mirrors that can still be held out, as ranges of `triples` in random order.
    groups: Vec<Range<usize>>,
    is_held_out: Vec<bool>,
    /// The number of remaining training triples of each entity, followed by that of each relation.
    uses: Vec<i64>,
    entities: usize,
    targets: &'a [u32],
    size: usize,
}

impl<'a> Splitter<'a> {
    /// Each held-out split gets 5% of the triples, or 10% of the triples of `targets` if there are targets.
    pub(super) fn new(
        mut triples: Vec<TripleSample>,
        labels: &Labels,
        targets: &'a [u32],
        keeps_mirrors: bool,
        seed: u64,
    ) -> Self {
        let is_target = |triple: &TripleSample| is_target(targets, triple);
        let size = triples.iter().filter(|triple| is_target(triple)).count()
            / if targets.is_empty() { 20 } else { 10 };
        let mut groups: Vec<Range<usize>> = Vec::new();
        let mut add = |size| {
            let start = groups.last().map_or(0, |last| last.end);
            groups.push(start..start + size);
        };
        if keeps_mirrors {
            triples.sort_unstable_by_key(|triple| (pair(triple), *triple));
            let mirrors = Mirrors::find(&triples, MIRROR_SHARE);
            triples
                .chunk_by_mut(|a, b| pair(a) == pair(b))
                .for_each(|same_pair| mirrors.group(same_pair, &mut add));
        } else {
            (0..triples.len()).for_each(|_| add(1));
        }
        groups.retain(|group| triples[group.clone()].iter().any(is_target));
        groups.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
        let (entities, is_held_out) = (labels.entities.len(), vec![false; triples.len()]);
        let uses = vec![0; entities + labels.relations.len()];
        let mut this = Self {
            triples,
            groups,
            is_held_out,
            uses,
            entities,
            targets,
            size: size.min(MAX_HELD_OUT),
        };
        this.count(0..this.triples.len(), 1);
        this
    }

    pub(super) fn hold_out(&mut self) -> Vec<TripleSample> {
        let (mut part, mut targeted) = (Vec::new(), 0);
        while targeted < self.size
            && let Some(group) = self.groups.pop()
        {
            if self.count(group.clone(), -1) {
                let triples = &self.triples[group.clone()];
                targeted += triples.iter().filter(|triple| is_target(self.targets, triple)).count();
                part.extend(triples);
                self.is_held_out[group].fill(true);
            } else {
                self.count(group, 1);
            }
        }
        part
    }

    pub(super) fn into_rest(self) -> Vec<TripleSample> {
        self.triples
            .into_iter()
            .zip(self.is_held_out)
            .filter_map(|(triple, is_held_out)| (!is_held_out).then_some(triple))
            .collect()
    }

    /// Adds `change` to the count of each entity and relation in `triples`. Returns whether all stay above zero.
    fn count(&mut self, triples: Range<usize>, change: i64) -> bool {
        let mut are_all_used = true;
        for triple in &self.triples[triples] {
            for name in [
                triple.head as usize,
                triple.tail as usize,
                self.entities + triple.relation as usize,
            ] {
                self.uses[name] += change;
                are_all_used &= self.uses[name] > 0;
            }
        }
        are_all_used
    }
}
