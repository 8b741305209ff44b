//! Inputs that the benchmarks share.

use ps_core::{Adagrad, Adam, AdamW, Ftrl, Optimizer, RmsProp, Sgd, seed};

/// `len` repeatable values between -1 and 1.
pub fn noise(seed: u64, len: usize) -> Vec<f32> {
    keys(seed, len, 2001).into_iter().map(|value| value as f32 / 1000.0 - 1.0).collect()
}

/// `len` repeatable keys, uniform below `bound`.
pub fn keys(seed: u64, len: usize, bound: u64) -> Vec<u64> {
    (0..len as u64).map(|index| seed::derive(seed, index) % bound).collect()
}

/// Each optimizer that treats every weight alone, with its defaults.
pub fn optimizers() -> Vec<Optimizer> {
    vec![
        Sgd::default().into(),
        Adagrad::default().into(),
        Adam::default().into(),
        AdamW::default().into(),
        RmsProp::default().into(),
        Ftrl::default().into(),
    ]
}
