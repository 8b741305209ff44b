//! Holds facts out of a training set.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use crate::{Labels, TripleSample};

/// A twentieth of the facts, up to a number that already gives an MRR to within about 0.003.
pub(super) fn held_out_size(facts: usize) -> usize {
    (facts / 20).min(20_000)
}

/// Takes up to `size` random facts out of `train`, but never the last one of an entity or relation.
pub(super) fn hold_out(
    train: &mut Vec<TripleSample>,
    labels: &Labels,
    size: usize,
    seed: u64,
) -> Vec<TripleSample> {
    let mut entity_uses = vec![0_u64; labels.entities.len()];
    let mut relation_uses = vec![0_u64; labels.relations.len()];
    for fact in train.iter() {
        entity_uses[fact.head as usize] += 1;
        entity_uses[fact.tail as usize] += u64::from(fact.head != fact.tail);
        relation_uses[fact.relation as usize] += 1;
    }

    train.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
    let can_go = |fact: &mut TripleSample| {
        let (head, relation, tail) =
            (fact.head as usize, fact.relation as usize, fact.tail as usize);
        let is_spare =
            entity_uses[head] > 1 && entity_uses[tail] > 1 && relation_uses[relation] > 1;
        if is_spare {
            entity_uses[head] -= 1;
            entity_uses[tail] -= u64::from(head != tail);
            relation_uses[relation] -= 1;
        }
        is_spare
    };
    train.extract_if(.., can_go).take(size).collect()
}
