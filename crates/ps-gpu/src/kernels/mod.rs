//! Computation on a GPU without a server: arrays, WGSL kernels, matrix products, optimizer steps and benchmarks.
//!
//! These types let a model train on the GPU without knowing wgpu. A [`Kernel`] is bound to its arrays and sizes once. A
//! [`Queue`] then runs the kernel any number of times, with many dispatches in one pass.

mod kernel;
mod product;
mod queue;
mod stepper;
mod workbench;

use ps_core::{Adagrad, Error, Rates, Result};

pub use self::kernel::{Kernel, KernelBuilder};
pub use self::product::{Matrix, Product, Tiling, product_rate};
pub use self::queue::{Array, Queue};
pub use self::stepper::{Ranges, Stepper};
pub use self::workbench::Workbench;
use crate::shaders::{Program, for_step};

/// The start of a [window](KernelBuilder::window) is a multiple of this many words.
pub const WINDOW_ALIGNMENT: usize = crate::device::ALIGNMENT / 4;

/// The server's own Adagrad step, as the WGSL function
/// `guarded_step(weight: f32, gradient: f32, state: ptr<function, State>) -> f32`.
///
/// `state[0]` is the sum of squared gradients. The kernel must bind `diverged`, an `atomic<u32>` that counts the
/// weights that were left unchanged to keep them finite.
pub fn adagrad_source(optimizer: Adagrad) -> Result<String> {
    if optimizer.learning_rate_decay != 0.0 {
        return Err(Error::invalid("a kernel's learning rate is constant, so it cannot decay"));
    }
    let (kind, params) = for_step(&optimizer.into(), Rates::default(), 1)?;
    let note = "fn note_diverged(weights: u32) { atomicAdd(&diverged, weights); }";
    Ok(format!(
        "{}{note}\nconst p = {};\n",
        Program::new(kind, &[1]).rule_source(),
        params.literal()
    ))
}
