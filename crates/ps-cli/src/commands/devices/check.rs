//! Checks a GPU's kernels by training identical tables on the GPU and on the CPU and comparing the weights.

use std::sync::Arc;

use anyhow::Result;
use ps_coordinator::gpu::Gpu;
use ps_coordinator::gpu::advanced::Workbench;
use ps_coordinator::{
    Consistency, Device, Gradients, Optimizer, ParameterServer, Push, RowInit, Sgd, TableSpec,
    Version,
};
use ps_worker::Client;

use super::noise;

pub(super) const STEPS: u64 = 100;
pub(super) const TOLERANCE: f32 = 1e-5;

/// Each kernel has a vectorized and a scalar variant. These row widths exercise both.
const WIDTHS: [usize; 2] = [256, 257];
const KEYS: [u64; 4] = [3, 1, 3, u64::MAX];

/// Returns each kernel's name and its largest absolute difference from the CPU's result.
pub(super) fn run(gpu: &Gpu) -> Result<Vec<(&'static str, f32)>> {
    let compare = |name, work: &dyn Fn(Device) -> Result<Vec<f32>>| {
        let (actual, expected) = (work(gpu.clone().into())?, work(Device::default())?);
        let differences =
            actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).abs());
        Ok((name, differences.max_by(f32::total_cmp).unwrap_or_default()))
    };
    let kernels = Workbench::kernels()
        .into_iter()
        .map(|(name, optimizer)| compare(name, &|device| train(device, optimizer)));
    kernels
        .chain([compare("sync mean of 5 MiB", &sync_mean), compare("overflow guard", &overflow)])
        .collect()
}

/// Exercises a sync step that averages several gradients, each larger than one staging buffer.
fn sync_mean(device: Device) -> Result<Vec<f32>> {
    const LEN: usize = 5 << 18;
    let server = Arc::new(
        ParameterServer::builder().device(device).consistency(Consistency::sync(2)).start()?,
    );
    server.create(TableSpec::dense("w", noise(0, LEN), Sgd::new(0.5)))?;
    let [first, second] = [Client::join(server.clone(), 0)?, Client::join(server, 1)?];
    let held = first.start_push(
        Push::new(first.step(), [first.update("w", noise(1, LEN), Version::new(0))]).weight(3.0),
    );
    second.push("w", noise(2, LEN), Version::new(0))?;
    held.wait()?;
    Ok(first.pull("w")?.values.into_vec()?)
}

/// Exercises the overflow guard, which a shader compiler that assumes finite numbers would break. Returns the weights,
/// followed by the table's `diverged` count.
fn overflow(device: Device) -> Result<Vec<f32>> {
    let client = Client::join(ParameterServer::builder().device(device).start()?, "check")?;
    let version = client.create(TableSpec::dense("w", vec![1.0_f32; 4], Sgd::new(1e30)))?;
    client.push("w", vec![1e18_f32, 1e-30, -1e18, 0.0], version)?;
    Ok([client.pull("w")?.values.into_vec()?, vec![client.stats()?.tables[0].diverged as f32]]
        .concat())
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
