//! Finds the triples that say the same as another: read backwards, or in a duplicate relation.

use foldhash::{HashMap, HashSet};

use crate::base::TripleSample;

/// Beyond this many triples between two entities, all count as mirrors of each other.
const MOST_COMPARED: usize = 256;

/// Which relations mirror which. One that is symmetric mirrors itself.
pub(super) struct Mirrors(HashSet<Likeness>);

/// The relations of two triples of one pair, and whether they go opposite ways.
type Likeness = ([u32; 2], bool);

fn likeness(one: &TripleSample, other: &TripleSample) -> Likeness {
    ([one.relation, other.relation], one.head != other.head)
}

/// The two entities of a triple, whichever is the head.
pub(super) fn pair(triple: &TripleSample) -> [u32; 2] {
    [triple.head.min(triple.tail), triple.head.max(triple.tail)]
}

impl Mirrors {
    /// Two relations mirror each other if at least `share` of either's triples come in the other, all one way.
    /// `triples` are sorted by [`pair`].
    pub(super) fn find(triples: &[TripleSample], share: f64) -> Self {
        let (mut sizes, mut mirrored) =
            (HashMap::<_, f64>::default(), HashMap::<_, f64>::default());
        for same_pair in triples.chunk_by(|a, b| pair(a) == pair(b)) {
            for triple in same_pair {
                *sizes.entry(triple.relation).or_default() += 1.0;
                for other in same_pair.iter().take(MOST_COMPARED).filter(|other| *other != triple) {
                    *mirrored.entry(likeness(triple, other)).or_default() += 1.0;
                }
            }
        }
        mirrored.retain(|([one, other], _), count| *count >= share * sizes[one].min(sizes[other]));
        Self(mirrored.into_keys().collect())
    }

    /// Of two triples of one pair, whether they are a triple and its mirror.
    fn join(&self, one: &TripleSample, other: &TripleSample) -> bool {
        self.leak(one, other) || (one.head != other.head && one.relation == other.relation)
    }

    /// The same, but only where their relations mirror each other as a rule.
    pub(super) fn leak(&self, one: &TripleSample, other: &TripleSample) -> bool {
        self.0.contains(&likeness(one, other))
    }

    /// Orders the triples of one pair so that each group of mirrors is together, and gives the groups' sizes.
    pub(super) fn group(&self, triples: &mut [TripleSample], mut size: impl FnMut(usize)) {
        if triples.len() > MOST_COMPARED {
            return size(triples.len());
        }
        let mut start = 0;
        while start < triples.len() {
            let (mut member, mut end) = (start, start + 1);
            while member < end {
                let outside = end..triples.len();
                for other in outside {
                    if self.join(&triples[member], &triples[other]) {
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
