//! Benchmarks a GPU: its optimizer kernels against its copy and upload bandwidth, and a whole push against the CPU.

use std::time::{Duration, Instant};

use anyhow::Result;
use ps_coordinator::gpu::Gpu;
use ps_coordinator::gpu::advanced::Workbench;
use ps_coordinator::{Adam, Device, ParameterServer, TableSpec, Tensor};
use ps_worker::Client;

use super::noise;

const LEN: usize = 1 << 24;
const LEAST_TIME: Duration = Duration::from_millis(300);

/// Returns the name and throughput, in GB/s, of each benchmark. A push counts only the bytes of its gradient.
pub(super) fn run(gpu: &Gpu) -> Result<Vec<(&'static str, f64)>> {
    let mut bench = Workbench::new(gpu, LEN / 256)?;
    let mut rates = vec![
        ("copy on the device", rate(|times| bench.copy(times))?),
        ("upload", rate(|times| bench.upload(times))?),
    ];
    for (name, optimizer) in Workbench::kernels() {
        rates.push((name, rate(|times| bench.step(&optimizer, times))?));
    }
    drop(bench);
    rates.push(("adam push, this device", push(gpu.clone().into())?));
    rates.push(("adam push, cpu", push(Device::default())?));
    Ok(rates)
}

fn push(device: Device) -> Result<f64> {
    let client = Client::join(ParameterServer::builder().device(device).start()?, "bench")?;
    let gradient = Tensor::from(noise(0, LEN));
    let version = client.create(TableSpec::dense("w", gradient.clone(), Adam::default()))?;
    rate(|times| {
        (0..times)
            .try_for_each(|_| client.push("w", gradient.clone(), version.clone()).map(drop))?;
        // A GPU server acknowledges a push before running it, but `stats` waits until the GPU has finished.
        client.stats()?;
        Ok(times * 4 * LEN as u64)
    })
}

/// Measures GB/s, doubling the repetitions until a run lasts `LEAST_TIME`. `work` returns the bytes that it moved.
fn rate(mut work: impl FnMut(u64) -> ps_coordinator::Result<u64>) -> Result<f64> {
    work(2)?;
    let mut times = 2;
    loop {
        let start = Instant::now();
        let bytes = work(times)?;
        if start.elapsed() >= LEAST_TIME {
            return Ok(bytes as f64 / start.elapsed().as_secs_f64() / 1e9);
        }
        times *= 2;
    }
}
