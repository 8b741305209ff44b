#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - [`Gpu`] opens an adapter, or wraps your device.
//! - [`Stepper`] applies an optimizer to [`Ranges`] of buffers.

mod adapter;
mod backend;
#[doc(hidden)]
pub mod compute;
mod directory;
mod gpu;
mod params;
mod program;
mod reads;
mod records;
mod staging;
mod stepper;
mod store;
mod stream;
mod transfer;
mod work;
mod workbench;

#[doc(hidden)]
pub use backend::GpuBackend;
pub use gpu::{Activity, Gpu};
pub use ps_core::*;
pub use stepper::{Ranges, Stepper};
pub use wgpu;
#[doc(hidden)]
pub use workbench::Workbench;
