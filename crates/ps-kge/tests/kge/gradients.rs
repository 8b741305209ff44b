//! The CPU's loss and gradients against the f64 reference.

use std::collections::BTreeMap;

use ps_kge::{KgeModel, ModelKind, Negatives, TripleSample};

use crate::reference::{Computed, LOSSES, check, compute};

/// Rank 11 leaves a remainder after one vector.
const DIM: usize = 22;

fn check_all(negatives: Negatives, relation_weight: f64) {
    let facts: Vec<_> = (0..6).map(|i| TripleSample::new(i % 5, i % 3, i * i % 7)).collect();
    for (&kind, loss) in ModelKind::ALL.iter().flat_map(|kind| LOSSES.map(|loss| (kind, loss))) {
        let mut model = KgeModel::new(kind, 7);
        (model.loss, model.dim, model.negatives, model.regularization) =
            (loss, DIM, negatives, 0.07);
        (model.relations, model.relation_weight) = (4, relation_weight);
        check(&model, &facts, &compute(&model, &mut model.clone(), &facts), 2e-6);
    }
}

#[test]
fn every_model_and_loss_has_the_right_gradients_against_all_entities() {
    check_all(Negatives::All, 0.0);
}

#[test]
fn sampled_negatives_have_the_right_gradients_even_when_they_repeat_or_hit_the_answer() {
    check_all(Negatives::Sampled(1), 0.0);
    check_all(Negatives::Sampled(19), 0.0);
}

#[test]
fn relation_prediction_has_the_right_gradients() {
    check_all(Negatives::Sampled(3), 0.6);
}

#[test]
fn a_batch_of_several_blocks_has_the_gradients_of_its_facts_alone() {
    let facts: Vec<_> =
        (0..200).map(|i| TripleSample::new(i * 7 % 61, i % 3, i * i % 97)).collect();
    for (&kind, negatives) in ModelKind::ALL.iter().flat_map(|kind| [(kind, 19), (kind, 300)]) {
        let mut model = KgeModel::new(kind, 100);
        (model.dim, model.negatives, model.regularization) =
            (DIM, Negatives::Sampled(negatives), 0.07);
        (model.relations, model.relation_weight) = (3, 0.5);
        let mut actual = model.clone();
        let mut add = |facts: &[TripleSample], sums: &mut BTreeMap<_, f64>| {
            let (Computed { loss, gradients }, share) =
                (compute(&model, &mut actual, facts), facts.len() as f64);
            *sums.entry(None).or_default() += share * loss;
            for (table, rows) in gradients.into_iter().enumerate() {
                for (key, slopes) in rows {
                    for (k, slope) in slopes.into_iter().enumerate() {
                        *sums.entry(Some((table, key, k))).or_default() += share * slope;
                    }
                }
            }
        };
        let (mut together, mut alone) = (BTreeMap::new(), BTreeMap::new());
        add(&facts, &mut together);
        facts.chunks(1).for_each(|fact| add(fact, &mut alone));
        assert!(together.keys().eq(alone.keys()));
        for ((place, a), b) in together.iter().zip(alone.values()) {
            assert!(
                (a - b).abs() < 1e-3 * (1.0 + b.abs()),
                "{kind}, {negatives} negatives, {place:?}: {a} and {b}"
            );
        }
    }
}
