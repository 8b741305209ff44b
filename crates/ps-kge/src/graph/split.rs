//! Splits validation and test triples off a training set.

use std::ops::Range;

use foldhash::HashMap;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::mirrors::{Mirrors, pair};
use super::{Graph, Split};
use crate::base::TripleSample;

/// The largest split to hold out. This many triples already give an MRR to within about 0.003.
const MAX_HELD_OUT: usize = 20_000;
/// Triples stay in the same split if their relations mirror this fraction of each other. The value is low, since
/// keeping too many together only makes the test harder.
const MIRROR_SHARE: f64 = 0.3;

/// Holds triples out of a training set, but never the last training triple of an entity or a relation.
pub(super) struct Splitter<'a> {
    triples: Vec<TripleSample>,
    /// The groups of mirrors that can still be held out, as ranges of `triples` in random order.
    groups: Vec<Range<usize>>,
    /// The groups that an earlier model had in each split. They are held out first.
    earlier: [Vec<Range<usize>>; 3],
    /// The most triples of `groups` in one split. Beside an earlier model's, most new triples must be left to train on.
    most_new: usize,
    is_held_out: Vec<bool>,
    /// The number of remaining training triples of each entity, followed by that of each relation.
    uses: Vec<i64>,
    entities: usize,
    graph: &'a Graph,
    size: usize,
}

impl<'a> Splitter<'a> {
    /// Each held-out split gets 5% of the triples, or 10% of the triples of `targets` if there are targets.
    /// `before` has the splits that triples had for an earlier model.
    pub(super) fn new(
        graph: &'a Graph,
        keeps_mirrors: bool,
        before: Option<&HashMap<TripleSample, Split>>,
        seed: u64,
    ) -> Self {
        let (mut triples, labels, targets) = (graph.train.to_vec(), &graph.labels, &graph.targets);
        let is_target = |triple: &TripleSample| graph.is_target(triple.relation);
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
        let (mut earlier, mut most_new) = (<[Vec<_>; 3]>::default(), usize::MAX);
        if let Some(before) = before {
            for group in std::mem::take(&mut groups) {
                match triples[group.clone()].iter().filter_map(|triple| before.get(triple)).min() {
                    Some(&split) => earlier[split as usize].push(group),
                    None => groups.push(group),
                }
            }
            most_new = groups.iter().map(ExactSizeIterator::len).sum::<usize>() / 5;
        }
        let (entities, is_held_out) = (labels.entities.len(), vec![false; triples.len()]);
        let uses = vec![0; entities + labels.relations.len()];
        let mut this = Self {
            triples,
            groups,
            earlier,
            most_new,
            is_held_out,
            uses,
            entities,
            graph,
            size: size.min(MAX_HELD_OUT),
        };
        this.count(0..this.triples.len(), 1);
        this
    }

    pub(super) fn hold_out(&mut self, split: Split) -> Vec<TripleSample> {
        let (mut part, mut targeted, mut new) = (Vec::new(), 0, 0);
        while targeted < self.size {
            let group = if let Some(group) = self.earlier[split as usize].pop() {
                group
            } else if let Some(group) = self.groups.pop_if(|_| new < self.most_new) {
                new += group.len();
                group
            } else {
                break;
            };
            if self.count(group.clone(), -1) {
                let triples = &self.triples[group.clone()];
                targeted +=
                    triples.iter().filter(|triple| self.graph.is_target(triple.relation)).count();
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
