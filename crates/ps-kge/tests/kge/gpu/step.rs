//! One step's loss and gradients, at sizes that are no multiple of a tile.

use ps_kge::{GpuModel, KgeModel, Loss, ModelKind, Negatives, TripleSample};

use super::assert_portable;
use crate::reference::{LOSSES, check, compute};

fn model(kind: ModelKind, loss: Loss, negatives: Negatives, relation_weight: f64) -> KgeModel {
    let mut model = KgeModel::new(kind, 71);
    let is_complex = matches!(kind, ModelKind::ComplEx | ModelKind::RotatE);
    (model.loss, model.dim, model.negatives) = (loss, if is_complex { 22 } else { 21 }, negatives);
    (model.regularization, model.relations, model.relation_weight) = (0.07, 5, relation_weight);
    model
}

/// Rows repeat, and some facts link an entity to itself.
fn facts(count: u32) -> Vec<TripleSample> {
    (0..count).map(|i| TripleSample::new(i % 17, i % 3, i * i % 71)).collect()
}

#[test]
fn every_model_and_loss_agrees_with_the_reference() {
    let gpu = gpu!();
    for (&kind, loss) in ModelKind::ALL.iter().flat_map(|kind| LOSSES.map(|loss| (kind, loss))) {
        for (negatives, relation_weight) in
            [(Negatives::All, 0.0), (Negatives::Sampled(67), 0.6), (Negatives::Sampled(1), 0.0)]
        {
            let model = model(kind, loss, negatives, relation_weight);
            let mut actual = GpuModel::new(&gpu, model.clone(), 70).unwrap();
            // The short batch must see nothing of the full one before it.
            for facts in [facts(35), facts(3)] {
                check(&model, &facts, &compute(&model, &mut actual, &facts), 2e-5);
            }
        }
    }
    assert_portable(&gpu);
}

#[test]
fn every_value_agrees_with_the_cpu_when_products_are_split() {
    let (gpu, facts) = (gpu!(), facts(205));
    for &kind in ModelKind::ALL {
        let mut model = model(kind, Loss::Softmax, Negatives::Sampled(530), 0.6);
        (model.entities, model.relations, model.dim) = (900, 135, 134);
        let actual = compute(&model, &mut GpuModel::new(&gpu, model.clone(), 410).unwrap(), &facts);
        let expected = compute(&model, &mut model.clone(), &facts);
        assert!((actual.loss - expected.loss).abs() < 1e-5 * expected.loss, "{kind}");
        for (actual, expected) in actual.gradients.iter().zip(&expected.gradients) {
            assert!(actual.keys().eq(expected.keys()));
            for (a, b) in actual.values().flatten().zip(expected.values().flatten()) {
                assert!((a - b).abs() < 1e-6 + 1e-4 * b.abs(), "{kind}: {a}, not {b}");
            }
        }
    }
}

#[test]
fn a_step_that_no_array_holds_is_refused_with_the_remedy() {
    let mut model = model(ModelKind::ComplEx, Loss::Softmax, Negatives::All, 0.0);
    model.entities = 50_000_000;
    let error = GpuModel::new(&gpu!(), model, 1000).unwrap_err();
    assert!(error.to_string().contains("lower the negatives"), "{error}");
}
