//! Looks up what a graph already says of the triples of one relation.

use foldhash::{HashMap, HashSet};

use crate::base::TripleSample;
use crate::graph::{Graph, Split};

/// The known triples of one relation.
pub(super) struct KnownTriples {
    pub(super) splits: HashMap<TripleSample, Split>,
    pub(super) false_triples: HashSet<TripleSample>,
    has_loops: bool,
}

impl KnownTriples {
    /// The known triples of each of `relations`.
    pub(super) fn of(graph: &Graph, relations: impl Iterator<Item = u32>) -> HashMap<u32, Self> {
        let empty = || Self {
            splits: HashMap::default(),
            false_triples: HashSet::default(),
            has_loops: false,
        };
        let mut known: HashMap<_, _> = relations.map(|relation| (relation, empty())).collect();
        for split in Split::ALL {
            for &triple in graph.split(split) {
                known.entry(triple.relation).and_modify(|own| {
                    own.splits.entry(triple).or_insert(split);
                    own.has_loops |= triple.head == triple.tail;
                });
            }
            for &triple in graph.false_triples(split) {
                known.entry(triple.relation).and_modify(|own| own.false_triples.extend([triple]));
            }
        }
        known
    }

    /// Whether at least 80% of the triples also occur reversed.
    pub(super) fn is_symmetric(&self) -> bool {
        let is_mirrored = |triple: &&TripleSample| {
            self.splits.contains_key(&TripleSample::new(triple.tail, triple.relation, triple.head))
        };
        5 * self.splits.keys().filter(is_mirrored).count() >= 4 * self.splits.len()
    }

    /// The relation's distinct heads or tails, in ascending order.
    pub(super) fn side(&self, heads: bool) -> Vec<u32> {
        let mut side: Vec<_> = self
            .splits
            .keys()
            .map(|triple| if heads { triple.head } else { triple.tail })
            .collect();
        side.sort_unstable();
        side.dedup();
        side
    }

    /// Whether the graph says nothing of `triple`. A self-loop is new only if the relation already has some.
    pub(super) fn is_new(&self, triple: TripleSample) -> bool {
        !self.splits.contains_key(&triple)
            && !self.false_triples.contains(&triple)
            && (self.has_loops || triple.head != triple.tail)
    }
}
