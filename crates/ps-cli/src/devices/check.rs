//! Trains the same tables on a GPU and on the CPU, and compares them.

use anyhow::Result;
use ps_coordinator::gpu::{Gpu, Workbench};
use ps_coordinator::{
    Device, Gradients, Optimizer, ParameterServer, Push, RowInit, TableSpec, Version,
};
use ps_worker::Client;

use super::noise;

pub(super) const STEPS: u64 = 100;
pub(super) const TOLERANCE: f32 = 1e-5;

/// Each kernel has a form for whole vectors and one for single values.
const WIDTHS: [usize; 2] = [256, 257];
const KEYS: [u64; 4] = [3, 1, 3, u64::MAX];

/// The largest difference for each kernel.
pub(super) fn run(gpu: &Gpu) -> Result<Vec<(&'static str, f32)>> {
    let compare = |(name, optimizer)| {
        let (actual, expected) =
            (train(gpu.clone().into(), optimizer)?, train(Device::default(), optimizer)?);
        let differences =
            actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).abs());
        Ok((name, differences.max_by(f32::total_cmp).unwrap_or_default()))
    };
    Workbench::kernels().into_iter().map(compare).collect()
}

fn train(device: Device, optimizer: Optimizer) -> Result<Vec<f32>> {
    let client = Client::join(ParameterServer::builder().device(device).start()?, "check")?;
    let mut weights = Vec::new();
    for width in WIDTHS {
        let (rows, len) = (format!("rows of {width}"), 20 * width);
        client.create(TableSpec::dense(width, noise(0, len), optimizer))?;
        client.create(TableSpec::rows(
            rows.as_str(),
            width,
            RowInit::Uniform { bound: 1.0, seed: 0 },
            optimizer,
        ))?;
        for step in 0..STEPS {
            let updates = [
                client.update(width, noise(step + 1, len), Version::new(step)),
                client.update(
                    rows.as_str(),
                    Gradients::rows(KEYS, noise(step + 1, KEYS.len() * width)),
                    Version::new(step),
                ),
            ];
            client.start_push(Push::new(client.step(), updates)).wait()?;
        }
        for table in [client.pull(width)?, client.pull_rows(rows, KEYS)?] {
            weights.extend(table.values.as_slice::<f32>()?);
        }
    }
    Ok(weights)
}
