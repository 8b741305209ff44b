//! Finds the adapters of this machine, and opens one.

use pollster::block_on;
use ps_core::{DeviceFault, Error, Result};
use wgpu::{
    Adapter, AdapterInfo, Backends, DeviceDescriptor, DeviceType, Instance, InstanceDescriptor,
    InstanceFlags, MemoryBudgetThresholds,
};

use super::Gpu;

impl Gpu {
    /// This machine's adapters, best first: discrete GPUs, then integrated GPUs, then software adapters.
    pub fn adapters() -> Vec<AdapterInfo> {
        ranked().iter().map(Adapter::get_info).collect()
    }

    /// Opens the best adapter, or the best whose name contains `name`, ignoring case. The name `#2` selects the second
    /// of [`adapters`](Self::adapters).
    ///
    /// Without a GPU, the result may be a software adapter; see [`is_software`](Self::is_software).
    pub fn open(name: Option<&str>) -> Result<Self> {
        let adapters = ranked();
        let names: Vec<_> = adapters.iter().map(|adapter| adapter.get_info().name).collect();
        let wanted = name.unwrap_or_default();
        let is_wanted = |(number, name): (usize, &String)| {
            wanted == format!("#{number}") || name.to_lowercase().contains(&wanted.to_lowercase())
        };
        let Some(chosen) = (1..).zip(&names).position(is_wanted) else {
            return Err(unavailable(if names.is_empty() {
                "found no Vulkan, Metal or DX12 adapter; install the card's driver (on Linux, its Vulkan driver), or use the CPU".into()
            } else {
                format!("no adapter is called {wanted:?}; choose one of {names:?}")
            }));
        };
        let adapter = &adapters[chosen];
        let descriptor = DeviceDescriptor {
            label: Some("paramserve"),
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) = block_on(adapter.request_device(&descriptor)).map_err(|error| {
            unavailable(format!(
                "cannot open {:?}: {error}; free its memory or update its driver, or use the CPU",
                names[chosen]
            ))
        })?;
        Self::from_device(device, queue)
    }
}

fn ranked() -> Vec<Adapter> {
    let descriptor = InstanceDescriptor {
        flags: InstanceFlags::empty(),
        // Many drivers grant more memory than the GPU has, and then page over the bus or lose the device.
        memory_budget_thresholds: MemoryBudgetThresholds {
            for_resource_creation: Some(95),
            for_device_loss: None,
        },
        ..InstanceDescriptor::new_without_display_handle()
    };
    let mut adapters =
        block_on(Instance::new(descriptor.with_env()).enumerate_adapters(Backends::PRIMARY));
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    adapters
}

fn unavailable(cause: String) -> Error {
    Error::Device { fault: DeviceFault::Unavailable, cause }
}
