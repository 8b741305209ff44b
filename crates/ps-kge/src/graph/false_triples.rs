//! Keeps the triples that the data marks as false apart from the graph that is trained on.

use foldhash::HashSet;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::{Graph, Split};
use crate::base::TripleSample;

impl Graph {
    /// The triples of one split that the data marks as false. None is trained on: those of the test split measure the
    /// probabilities, and the others calibrate them.
    pub fn false_triples(&self, split: Split) -> &[TripleSample] {
        &self.false_triples[split as usize]
    }

    /// Numbers the names again without those that only false triples have, so that the graph is the same as if its
    /// files lacked the false rows. Drops the false triples with such a name, and those that are also true.
    pub(crate) fn drop_what_is_only_false(&mut self) {
        if self.false_triples.iter().all(Vec::is_empty) {
            return;
        }
        let entities =
            first_appearances(self.triples().flat_map(|triple| [triple.head, triple.tail]));
        let relations = first_appearances(self.triples().map(|triple| triple.relation));
        let numbers =
            [(&entities, self.labels.entities.len()), (&relations, self.labels.relations.len())]
                .map(|(kept, count)| {
                    let mut numbers = vec![None; count];
                    (0..).zip(kept).for_each(|(new, &old)| numbers[old as usize] = Some(new));
                    numbers
                });
        let renumbered = |triples: &[TripleSample]| {
            triples.iter().filter_map(|triple| triple.renumbered(&numbers)).collect::<Vec<_>>()
        };
        (self.train, self.valid, self.test) =
            (renumbered(&self.train).into(), renumbered(&self.valid), renumbered(&self.test));
        self.false_triples = self.false_triples.each_ref().map(|triples| renumbered(triples));
        self.labels = self.labels.select(&entities, &relations);

        let false_triples: HashSet<_> = self.false_triples.iter().flatten().collect();
        let both: HashSet<_> =
            self.triples().filter(|triple| false_triples.contains(triple)).collect();
        if let Some(example) = both.iter().min() {
            self.reading.warnings.push(format!(
                "triples that are given both as true and as false count as true ({} in all), such as {}",
                both.len(),
                self.labels.describe_triple(*example)
            ));
            self.false_triples
                .iter_mut()
                .for_each(|triples| triples.retain(|triple| !both.contains(triple)));
        }
    }

    /// Whether only an earlier model was trained on `triple`.
    pub(crate) fn is_inherited(&self, triple: &TripleSample) -> bool {
        self.inherited.binary_search(triple).is_ok()
    }

    /// Gives a drawn test split half of the false triples that have no split, or as many as it has true ones.
    pub(super) fn hold_out_false_triples(&mut self, seed: u64) {
        let most = self.targeted(&self.test).len();
        let (mut targeted, others): (Vec<_>, Vec<_>) = self.false_triples[0]
            .iter()
            .partition(|triple| self.is_target(triple.relation) && !self.is_inherited(triple));
        targeted.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
        self.false_triples[Split::Test as usize]
            .extend(targeted.drain(..most.min(targeted.len() / 2)));
        self.false_triples[0] = [targeted, others].concat();
    }
}

fn first_appearances(numbers: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut seen = HashSet::default();
    numbers.filter(|&number| seen.insert(number)).collect()
}
