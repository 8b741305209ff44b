//! `paramserve devices`: lists the CPU and the GPU adapters, and checks or benchmarks a GPU.

mod bench;
mod check;

use std::fmt::Write;

use anyhow::{Result, ensure};
use ps_coordinator::gpu::Gpu;
use ps_coordinator::gpu::advanced::product_rate;
use ps_coordinator::gpu::wgpu::{AdapterInfo, DeviceType};
use ps_coordinator::{SimdLevel, seed};
use serde_json::json;

use crate::flags::{WrongUsage, open_gpu};
use crate::output::{note, print};

#[derive(Debug, clap::Args)]
pub(crate) struct Devices {
    /// Compare the results of every GPU kernel with the CPU's, and fail if any differ
    #[arg(long)]
    check: bool,
    /// Benchmark the GPU: a matrix product, a training step, each optimizer, copy and upload bandwidth, and a whole
    /// push compared with the CPU
    #[arg(long)]
    bench: bool,
    /// The GPU adapter to use: part of its name, or '#N' for its number in the list [default: the first]
    #[arg(long, value_name = "NAME")]
    adapter: Option<String>,
    /// Print the results as one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Devices) -> Result<()> {
    let Devices { check, bench, adapter, .. } = arguments;
    ensure!(
        adapter.is_none() || *check || *bench,
        WrongUsage("--adapter needs --check or --bench".into())
    );
    let (simd, adapters) = (SimdLevel::best().name(), Gpu::adapters());
    let mut text = format!("cpu  {simd}");
    let mut object = json!({ "simd": simd, "adapters": [] });
    for (number, info) in (1..).zip(&adapters) {
        let (api, driver) =
            (info.backend.to_str(), format!("{} {}", info.driver, info.driver_info));
        write!(text, "\ngpu  #{number} {}: {}, {api}, driver {driver}", info.name, kind(info))?;
        let entry = json!({ "name": info.name, "kind": kind(info), "api": api, "driver": driver });
        object["adapters"].as_array_mut().expect("made above").push(entry);
    }
    if adapters.is_empty() {
        text += "\ngpu  none: found no Vulkan, Metal or DX12 adapter";
    }

    let mut differing = 0;
    if *check || *bench {
        let gpu = open_gpu(adapter.as_deref())?;
        let name = gpu.info().name;
        object["device"] = name.as_str().into();
        if *check {
            note!("checking the optimizers");
            write!(
                text,
                "\n\nLargest difference of {name} from the CPU, for each optimizer after {} steps",
                check::STEPS
            )?;
            for (kernel, difference) in check::run(&gpu)? {
                let agrees = difference <= check::TOLERANCE;
                differing += usize::from(!agrees);
                let verdict = if agrees { "ok" } else { "DIFFERS" };
                write!(text, "\n{kernel:<24}{difference:>9.1e}  {verdict}")?;
                object["check"][kernel] = json!({ "difference": difference, "ok": agrees });
            }
        }
        if *bench {
            note!("timing a matrix product and a training step");
            let (rate, step) =
                (product_rate(&gpu)? / 1e9, ps_kge::advanced::step_time(&gpu)?.as_secs_f64());
            write!(text, "\n\nTraining on {name}\n{:<24}{rate:>9.1} GFLOP/s", "matrix product")?;
            write!(
                text,
                "\n{:<24}{:>9.3} ms, for ComplEx of 200 floats and 1,000 examples and negatives",
                "training step",
                1e3 * step
            )?;
            (object["matrix_gflop_per_second"], object["training_step_seconds"]) =
                (rate.into(), step.into());
            write!(text, "\n\nGB/s of {name} ({}) on 2^24 values", kind(&gpu.info()))?;
            note!("timing the optimizers");
            for (work, rate) in bench::run(&gpu)? {
                write!(text, "\n{work:<24}{rate:>9.2}")?;
                object["gb_per_second"][work] = rate.into();
            }
        }
    }
    print(if arguments.json { object.to_string() } else { text })?;
    ensure!(
        differing == 0,
        "{differing} kernels differ from the CPU's; update the driver, or use the CPU"
    );
    Ok(())
}

fn kind(info: &AdapterInfo) -> &'static str {
    match info.device_type {
        DeviceType::DiscreteGpu => "discrete",
        DeviceType::IntegratedGpu => "integrated",
        DeviceType::VirtualGpu => "virtual",
        DeviceType::Cpu => "software",
        DeviceType::Other => "unknown kind",
    }
}

/// Deterministic pseudo-random values from -1 to 1.
fn noise(seed: u64, len: usize) -> Vec<f32> {
    (0..len as u64)
        .map(|index| seed::derive(seed, index) as f32 / (u64::MAX / 2) as f32 - 1.0)
        .collect()
}
