//! Inputs and gauges that the benchmarks share.

use std::time::Duration;

use anyhow::Context;
use criterion::Criterion;
use ps_core::{Adagrad, Adam, AdamW, Ftrl, Optimizer, RmsProp, Sgd, seed};

/// About 3 s for each benchmark, unless the command line says otherwise.
pub fn criterion() -> Criterion {
    Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(700))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args()
}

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
