//! Finds mirrors: triples that state the same fact as another, reversed or in a duplicate relation.

use foldhash::{HashMap, HashSet};

use crate::base::TripleSample;

/// If two entities have more triples between them than this, all count as mirrors. This bounds the quadratic
/// comparison.
const MAX_COMPARED: usize = 256;

/// The pairs of relations that mirror each other. A symmetric relation mirrors itself.
pub(super) struct Mirrors(HashSet<RelationPair>);

/// The relations of two triples between the same entities, and whether their directions are opposite.
type RelationPair = ([u32; 2], bool);

fn relation_pair(one: &TripleSample, other: &TripleSample) -> RelationPair {
    ([one.relation, other.relation], one.head != other.head)
}

/// The two entities of a triple, in ascending order.
pub(super) fn pair(triple: &TripleSample) -> [u32; 2] {
    [triple.head.min(triple.tail), triple.head.max(triple.tail)]
}

impl Mirrors {
    /// Two relations mirror each other if at least `share` of the smaller one's triples also occur in the other, in a
    /// consistent direction. `triples` must be sorted by [`pair`].
    pub(super) fn find(triples: &[TripleSample], share: f64) -> Self {
        let (mut sizes, mut mirrored) =
            (HashMap::<_, f64>::default(), HashMap::<_, f64>::default());
        for same_pair in triples.chunk_by(|a, b| pair(a) == pair(b)) {
            for triple in same_pair {
                *sizes.entry(triple.relation).or_default() += 1.0;
                for other in same_pair.iter().take(MAX_COMPARED).filter(|other| *other != triple) {
                    *mirrored.entry(relation_pair(triple, other)).or_default() += 1.0;
                }
            }
        }
        mirrored.retain(|([one, other], _), count| *count >= share * sizes[one].min(sizes[other]));
        Self(mirrored.into_keys().collect())
    }

    /// Whether two triples between the same entities must stay in the same split: their relations mirror each other, or
    /// one is the other reversed.
    fn stay_together(&self, one: &TripleSample, other: &TripleSample) -> bool {
        self.are_mirrors(one, other) || (one.head != other.head && one.relation == other.relation)
    }

    /// Whether the relations of two triples between the same entities mirror each other.
    pub(super) fn are_mirrors(&self, one: &TripleSample, other: &TripleSample) -> bool {
        self.0.contains(&relation_pair(one, other))
    }

    /// Reorders the triples between two entities so that each group of mirrors is contiguous, and calls `size` with
    /// each group's length.
    pub(super) fn group(&self, triples: &mut [TripleSample], mut size: impl FnMut(usize)) {
        if triples.len() > MAX_COMPARED {
            return size(triples.len());
        }
        let mut start = 0;
        while start < triples.len() {
            let (mut member, mut end) = (start, start + 1);
            while member < end {
                let outside = end..triples.len();
                for other in outside {
                    if self.stay_together(&triples[member], &triples[other]) {
                        triples.swap(end, other);
                        end += 1;
                    }
                }
                member += 1;
            }
            size(end - start);
            start = end;
        }
    }
}
