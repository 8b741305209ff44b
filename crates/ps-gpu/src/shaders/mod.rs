//! Assembles the WGSL source of the optimizers' shaders, and the parameters that they read.

pub(crate) mod params;
mod program;

pub(crate) use self::params::Params;
pub(crate) use self::program::{Kind, Program};
