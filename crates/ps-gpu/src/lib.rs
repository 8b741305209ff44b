//! Optimizer kernels for Vulkan, Metal and DX12, with no CUDA to install.
//!
//! - [`Gpu::backend`] keeps a server's weights and optimizer state on the device. Only gradients go
//!   up, and only pulled values come down.
//! - [`Stepper`] applies an optimizer to ranges of your own [`wgpu::Buffer`]s.
//!
//! With `ps-coordinator`'s `gpu` feature, give a [`Gpu`] to its builder's `device`.

mod adapter;
mod backend;
mod directory;
mod gpu;
mod params;
mod program;
mod records;
mod staging;
mod stepper;
mod store;
mod stream;
mod transfer;
mod work;
mod workbench;

pub use backend::GpuBackend;
pub use gpu::{Activity, Gpu};
pub use ps_core::*;
pub use stepper::{Ranges, Stepper};
pub use wgpu;
pub use workbench::Workbench;
