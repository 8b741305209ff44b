//! The strategies that Flower has too, against what it makes of the same models.

use ps_core::AveragingStrategy::*;
use ps_core::*;

use crate::{assert_close, update};

fn model<T: Float>(number: usize) -> Tensor {
    let mixed = (0..3).map(|i| (number + 3).pow(2) * (7919 + 104_729 * i) + 31 * i);
    mixed
        .map(|value| T::from_f64((value % 65_521) as f64 / 32_768.0 - 1.0))
        .collect::<Vec<_>>()
        .into()
}

fn merged<T: Float>(case: &str, nodes: usize) -> Tensor {
    let faulty = nodes / 5;
    let (merge, rounds) = match case {
        "mean" => (Federated.into(), 1),
        "median" => (Median.into(), 1),
        "trimmed" => (TrimmedMean { trim: 0.2 }.into(), 1),
        "krum" => (Krum { faulty }.into(), 1),
        "multi-krum" => (MultiKrum { faulty, keep: nodes - faulty }.into(), 1),
        "fedavgm" => (Merge::fed_avg_m(0.5, 0.9), 3),
        "fedadagrad" => (Merge::fed_adagrad(0.1), 3),
        _ => panic!("{case} is not a case"),
    };
    let mut merger = Merger::<T>::new(merge, vec![model::<T>(0)], &[]).unwrap();
    for round in 0..rounds {
        let updates: Vec<_> =
            (0..nodes).map(|node| update(node, [model::<T>(1 + 100 * round + node)])).collect();
        merger.merge(&updates, &OneThread).unwrap();
    }
    merger.model()[0].clone()
}

#[test]
fn each_shared_strategy_agrees_for_1_to_100_nodes() {
    let lines: Vec<_> = include_str!("flower_strategies.txt").lines().skip(1).collect();
    assert_eq!(lines.len(), 700);
    for line in lines {
        let mut words = line.split(' ');
        let (case, nodes) = (words.next().unwrap(), words.next().unwrap().parse().unwrap());
        let expected: Vec<f64> = words.map(|word| word.parse().unwrap()).collect();
        assert_close(&merged::<f64>(case, nodes), &expected, 1e-9, line);
        assert_close(&merged::<f32>(case, nodes), &expected, 1e-5, line);
    }
}
