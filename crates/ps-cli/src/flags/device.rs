//! The flags that choose the CPU or a GPU.

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use ps_coordinator::Device;
use ps_coordinator::gpu::Gpu;
use ps_coordinator::gpu::wgpu::{AdapterInfo, Backend, DeviceType};

use super::WrongUsage;
use crate::output::note;

#[derive(Debug, Args)]
pub(crate) struct DeviceChoice {
    /// The device to compute on [default: cpu]
    #[arg(long, help_heading = "Device", value_enum)]
    pub(crate) device: Option<DeviceKind>,
    /// With --device gpu, the adapter to use: part of its name, or '#N' for its number in `devices` [default: the
    /// first]
    #[arg(long, help_heading = "Device", value_name = "NAME")]
    pub(crate) adapter: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum DeviceKind {
    Cpu,
    Gpu,
}

impl DeviceChoice {
    /// Opens the chosen device. `D` is the server's or the model's device type.
    pub(crate) fn open<D: Default + From<Gpu>>(&self) -> Result<D> {
        match (self.device, self.adapter.as_deref()) {
            (None | Some(DeviceKind::Cpu), None) => Ok(D::default()),
            (None | Some(DeviceKind::Cpu), Some(_)) => {
                bail!(WrongUsage("--adapter needs --device gpu".into()))
            }
            (Some(DeviceKind::Gpu), name) => Ok(open_gpu(name)?.into()),
        }
    }

    /// Advice to use `--device gpu`, if no device was chosen and this machine has a GPU worth using.
    pub(crate) fn unused_gpu(&self) -> Option<String> {
        self.device.is_none().then(|| unused_gpu(&Gpu::adapters()))?
    }
}

/// Returns advice to use a discrete or Apple GPU, if there is one. Other integrated GPUs are often slower than the CPU.
fn unused_gpu(adapters: &[AdapterInfo]) -> Option<String> {
    let gpu = adapters.iter().find(|info| {
        info.device_type == DeviceType::DiscreteGpu || info.backend == Backend::Metal
    })?;
    Some(format!(
        "note: this machine's GPU, {}, is not being used; add --device gpu to train on it",
        gpu.name
    ))
}

/// Returns `cpu`, or the GPU adapter's name.
pub(crate) fn device_name(device: &Device) -> String {
    if let Device::Gpu(gpu) = device { gpu.info().name } else { "cpu".into() }
}

pub(crate) fn open_gpu(name: Option<&str>) -> Result<Gpu> {
    let gpu = Gpu::open(name)?;
    if gpu.is_software() {
        note!(
            "warning: {:?} is software that runs on the CPU, and is slower than --device cpu",
            gpu.info().name
        );
    }
    Ok(gpu)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_card_is_worth_a_mention() {
        let adapter = |name: &str, kind| AdapterInfo {
            name: name.into(),
            ..AdapterInfo::new(kind, Backend::Vulkan)
        };
        let adapters = [
            adapter("Big Card", DeviceType::DiscreteGpu),
            adapter("Small", DeviceType::IntegratedGpu),
            adapter("llvmpipe", DeviceType::Cpu),
        ];
        assert!(
            unused_gpu(&adapters).is_some_and(
                |advice| advice.contains("Big Card") && advice.contains("--device gpu")
            )
        );
        assert_eq!(unused_gpu(&adapters[1..]), None);
    }
}
