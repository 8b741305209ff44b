//! Inputs and gauges that the benchmarks share.

use anyhow::Context;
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

/// Whether `cargo bench` runs this. `cargo test` wants only a quick check that it works.
pub fn is_full_size() -> bool {
    std::env::args().any(|argument| argument == "--bench")
}

/// The process's resident memory.
pub fn resident_mib() -> anyhow::Result<f64> {
    let memory = memory_stats::memory_stats().context("this system does not report memory")?;
    Ok(memory.physical_mem as f64 / f64::from(1 << 20))
}
