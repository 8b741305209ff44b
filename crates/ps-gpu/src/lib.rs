#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - [`Gpu`] opens an adapter, or wraps your device.
//! - [`Stepper`] applies an optimizer to [`Ranges`] of buffers.

pub mod advanced;
mod backend;
mod device;
mod kernels;
mod shaders;

pub use device::Gpu;
pub use kernels::{Ranges, Stepper};
pub use ps_core::*;
pub use wgpu;
