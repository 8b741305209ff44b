//! The advanced layer: the server's GPU backend, and the arrays and kernels with which a model trains on a GPU.
//!
//! The other paramserve crates build on this module. It may change in any release, with a line in the changelog.

pub use crate::backend::GpuBackend;
pub use crate::device::Activity;
pub use crate::kernels::{
    Array, Kernel, KernelBuilder, Matrix, Product, Queue, Tiling, WINDOW_ALIGNMENT, Workbench,
    adagrad_source, product_rate,
};
