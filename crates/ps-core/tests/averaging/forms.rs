//! Dtypes, shapes and buffers.

use ps_core::*;

use crate::{assert_close, merges, update};

#[test]
fn every_dtype_and_shape_is_preserved_and_counters_take_their_maximum() {
    let model = |value: u8| {
        let tensor = |(&dtype, shape): (&DType, &[usize])| {
            if dtype.is_real() {
                let values = vec![f32::from(value); shape.iter().product()];
                return Tensor::from(values).reshape(shape).unwrap().to_dtype(dtype).unwrap();
            }
            let mut counters = Tensor::zeros(dtype, shape);
            counters.as_mut_bytes().fill(value);
            counters
        };
        let shapes: [&[usize]; 3] = [&[], &[2, 3], &[0, 4]];
        DType::ALL
            .iter()
            .flat_map(|dtype| shapes.map(|shape| (dtype, shape)))
            .map(tensor)
            .collect::<Vec<_>>()
    };
    let updates = [2, 9, 4].map(|value| NodeUpdate::new("node", model(value)));
    let pick =
        |(real, counter): (Tensor, Tensor)| if real.dtype().is_real() { real } else { counter };
    for (strategy, middle) in [(AveragingStrategy::Federated, 5), (AveragingStrategy::Median, 4)] {
        let expected: Vec<_> = model(middle).into_iter().zip(model(9)).map(pick).collect();
        assert_eq!(strategy.merge(&updates, &OneThread).unwrap(), expected);
        let mut merger = Merger::<f64>::new(strategy.into(), model(1), &[]).unwrap();
        merger.merge(&updates, &OneThread).unwrap();
        assert_eq!(merger.model(), expected);
    }
}

#[test]
fn a_variance_is_merged_and_never_optimized_below_zero() {
    let model = |variance: f32| [vec![variance], vec![variance]];
    for merge in merges(2) {
        let mut merger =
            Merger::<f32>::new(merge, model(100.0).map(Tensor::from).into(), &[1]).unwrap();
        for _ in 0..3 {
            merger.merge(&[0, 1].map(|node| update(node, model(0.5))), &OneThread).unwrap();
            assert_close(&merger.model()[1], &[0.5], 0.0, merge);
        }
    }
}

#[test]
fn steps_too_small_for_bf16_add_up_in_the_master_weights() {
    let merge = AveragingStrategy::ExponentialMovingAverage { decay: 0.999 };
    let model = |value| Tensor::from(vec![bf16::from_f32(value)]);
    let mut merger = Merger::<f32>::new(merge.into(), vec![model(1.0)], &[]).unwrap();
    for _ in 0..100 {
        merger.merge(&[update(0, [model(2.0)])], &OneThread).unwrap();
    }
    assert_close(&merger.model()[0], &[2.0 - 0.999_f64.powi(100)], 0.004, "bf16");
}

#[test]
fn a_bad_value_anywhere_fails_the_merge_and_changes_nothing() {
    for (merge, bad) in merges(5)
        .into_iter()
        .flat_map(|merge| [f32::NAN, f32::INFINITY, 1e30].map(|bad| (merge, bad)))
    {
        for tensor in 0..2 {
            let model = vec![Tensor::from(vec![1.0_f32; 100]); 2];
            let mut updates: Vec<_> =
                (0..5).map(|node| update(node, vec![vec![2.0_f32; 100]; 2])).collect();
            updates[3].parameters[tensor].as_mut_slice().unwrap()[99] = bad;
            let mut merger = Merger::<f32>::new(merge, model.clone(), &[1]).unwrap();
            let error =
                merger.merge(&updates, &OneThread).expect_err(&format!("{merge:?} {tensor}"));
            assert!(matches!(error, Error::BadValue { worker, .. } if worker == 3.into()));
            assert_eq!((merger.model(), merger.rounds()), (&model[..], 0));
        }
    }
}

#[test]
fn a_node_with_next_to_no_weight_costs_no_precision() {
    let updates = [(1e4_f32, 1e-30), (1e-4, 1.0)]
        .map(|(value, size)| NodeUpdate::new("node", [vec![value]]).weight(size));
    assert_eq!(
        AveragingStrategy::Federated.merge(&updates, &OneThread).unwrap(),
        [vec![1e-4_f32].into()]
    );
}
