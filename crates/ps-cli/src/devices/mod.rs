//! Opens the device that was asked for, and `paramserve devices`.

mod bench;
mod check;

use std::fmt::Write;

use anyhow::{Result, bail, ensure};
use ps_coordinator::gpu::Gpu;
use ps_coordinator::gpu::wgpu::{AdapterInfo, DeviceType};
use ps_coordinator::{Device, SimdLevel, seed};
use serde_json::json;

use crate::arguments::{DeviceChoice, DeviceKind, Devices, WrongUsage};
use crate::console::{note, print};

impl DeviceChoice {
    pub(crate) fn open(&self) -> Result<Device> {
        match (self.device, self.adapter.as_deref()) {
            (DeviceKind::Cpu, None) => Ok(Device::default()),
            (DeviceKind::Cpu, Some(_)) => bail!(WrongUsage("--adapter needs --device gpu")),
            (DeviceKind::Gpu, name) => Ok(open_gpu(name)?.into()),
        }
    }
}

/// `cpu`, or the adapter's name.
pub(crate) fn name(device: &Device) -> String {
    if let Device::Gpu(gpu) = device { gpu.info().name } else { "cpu".into() }
}

fn open_gpu(name: Option<&str>) -> Result<Gpu> {
    let gpu = Gpu::open(name)?;
    if gpu.is_software() {
        note!(
            "warning: {:?} is software that runs on the CPU, and is slower than --device cpu",
            gpu.info().name
        );
    }
    Ok(gpu)
}

pub(crate) fn run(arguments: &Devices) -> Result<()> {
    let Devices { check, bench, adapter, .. } = arguments;
    ensure!(
        adapter.is_none() || *check || *bench,
        WrongUsage("--adapter needs --check or --bench")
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
            write!(
                text,
                "\n\nLargest difference of {name} from the CPU, for each optimizer after {} steps",
                check::STEPS
            )?;
            for (kernel, difference) in check::run(&gpu)? {
                let agrees = difference <= check::TOLERANCE;
                differing += usize::from(!agrees);
                write!(
                    text,
                    "\n{kernel:<24}{difference:>9.1e}  {}",
                    if agrees { "ok" } else { "DIFFERS" }
                )?;
                object["check"][kernel] = json!({ "difference": difference, "ok": agrees });
            }
        }
        if *bench {
            write!(text, "\n\nGB/s of {name} ({}) on 2^24 values", kind(&gpu.info()))?;
            for (work, rate) in bench::run(&gpu)? {
                write!(text, "\n{work:<24}{rate:>9.2}")?;
                object["gb_per_second"][work] = rate.into();
            }
        }
    }
    if arguments.json {
        print(object)?
    } else {
        print(text)?
    }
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

/// Repeatable values from -1 to 1.
fn noise(seed: u64, len: usize) -> Vec<f32> {
    (0..len as u64)
        .map(|index| seed::derive(seed, index) as f32 / (u64::MAX / 2) as f32 - 1.0)
        .collect()
}
