//! Finds the facts that say the same as another: read backwards, or in a duplicate relation.

use foldhash::{HashMap, HashSet};

use crate::TripleSample;

/// Beyond this many facts between two entities, all count as mirrors of each other.
const MOST_COMPARED: usize = 256;

/// Which relations mirror which. One that is symmetric mirrors itself.
pub(super) struct Mirrors(HashSet<Likeness>);

/// The relations of two facts of one pair, and whether they go opposite ways.
type Likeness = ([u32; 2], bool);

fn likeness(one: &TripleSample, other: &TripleSample) -> Likeness {
    ([one.relation, other.relation], one.head != other.head)
}

/// The two entities of a fact, whichever is the head.
pub(super) fn pair(fact: &TripleSample) -> [u32; 2] {
    [fact.head.min(fact.tail), fact.head.max(fact.tail)]
}

impl Mirrors {
    /// Two relations mirror each other if at least `share` of either's facts come in the other, all one way.
    /// `facts` are sorted by [`pair`].
    pub(super) fn find(facts: &[TripleSample], share: f64) -> Self {
        let (mut sizes, mut mirrored) =
            (HashMap::<_, f64>::default(), HashMap::<_, f64>::default());
        for same_pair in facts.chunk_by(|a, b| pair(a) == pair(b)) {
            for fact in same_pair {
                *sizes.entry(fact.relation).or_default() += 1.0;
                for other in same_pair.iter().take(MOST_COMPARED).filter(|other| *other != fact) {
                    *mirrored.entry(likeness(fact, other)).or_default() += 1.0;
                }
            }
        }
        mirrored.retain(|([one, other], _), count| *count >= share * sizes[one].min(sizes[other]));
        Self(mirrored.into_keys().collect())
    }

    /// Of two facts of one pair, whether they are a fact and its mirror.
    fn join(&self, one: &TripleSample, other: &TripleSample) -> bool {
        self.leak(one, other) || (one.head != other.head && one.relation == other.relation)
    }

    /// The same, but only where their relations mirror each other as a rule.
    pub(super) fn leak(&self, one: &TripleSample, other: &TripleSample) -> bool {
        self.0.contains(&likeness(one, other))
    }

    /// Orders the facts of one pair so that each group of mirrors is together, and gives the groups' sizes.
    pub(super) fn group(&self, facts: &mut [TripleSample], mut size: impl FnMut(usize)) {
        if facts.len() > MOST_COMPARED {
            return size(facts.len());
        }
        let mut start = 0;
        while start < facts.len() {
            let (mut member, mut end) = (start, start + 1);
            while member < end {
                let outside = end..facts.len();
                for other in outside {
                    if self.join(&facts[member], &facts[other]) {
                        facts.swap(end, other);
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
