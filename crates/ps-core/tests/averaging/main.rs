//! Merging models, and compressing updates.

mod codecs;
mod flower;
mod forms;
mod properties;
mod reference;

use std::time::Duration;

use ps_core::*;

/// Repeatable values between -1 and 1.
fn noise(seed: u64, len: usize) -> Vec<f32> {
    (0..len as u64)
        .map(|index| (seed::derive(seed, index) >> 40) as f32 / 2_f32.powi(23) - 1.0)
        .collect()
}

/// A node with a data size and a compute time of its own.
fn update(node: usize, tensors: impl IntoIterator<Item = impl Into<Tensor>>) -> NodeUpdate {
    NodeUpdate::new(node, tensors)
        .weight((1 + node % 7) as f64)
        .compute_time(Duration::from_secs(1 + node as u64 % 3))
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).unwrap().into_vec().unwrap()
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &[f64], tolerance: f64, case: impl std::fmt::Debug) {
    let actual = values(actual);
    assert_eq!(actual.len(), expected.len());
    for (actual, expected) in actual.iter().zip(expected) {
        assert!((actual - expected).abs() <= tolerance, "{case:?}: {actual} is not {expected}");
    }
}

/// Every strategy and every preset, for `nodes` nodes.
fn merges(nodes: usize) -> Vec<Merge> {
    use AveragingStrategy::*;
    let faulty = nodes / 5;
    let strategies = [
        Arithmetic,
        WeightedByData,
        WeightedBySpeed,
        Federated,
        Momentum { momentum: 0.9 },
        ExponentialMovingAverage { decay: 0.75 },
        Median,
        TrimmedMean { trim: 0.2 },
        Krum { faulty },
        MultiKrum { faulty, keep: nodes - faulty },
    ];
    let presets = [
        Merge::fed_avg_m(0.5, 0.9),
        Merge::fed_adam(0.01),
        Merge::fed_adagrad(0.01),
        Merge::diloco(),
    ];
    let clipped =
        [Federated, Median, Krum { faulty }].map(|strategy| Merge::from(strategy).max_change(6.0));
    strategies.map(Merge::from).into_iter().chain(presets).chain(clipped).collect()
}
