//! Assembles the WGSL source of the optimizers' shaders, and the parameters that they read.

mod params;
mod program;
mod rules;

pub(crate) use self::params::Params;
pub(crate) use self::program::{Kind, Program};
pub(crate) use self::rules::{every_kernel, for_step};
