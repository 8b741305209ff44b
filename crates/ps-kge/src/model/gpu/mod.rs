//! The GPU training step.
//!
//! [`indices`] turns a batch into row indices on the host, and [`step`] runs the [`kernels`] on them. [`resident`]
//! trains on tables that stay on the GPU, and [`streamed`] on the rows that a worker pulls for each batch.

mod bench;
mod indices;
mod kernels;
mod metric;
mod resident;
mod step;
mod streamed;
mod table;

pub use self::bench::step_time;
pub(crate) use self::resident::Resident;
pub use self::streamed::GpuModel;

/// Rounds up to a multiple of 4. Matrices on the GPU are padded with zeros to such sizes.
pub(crate) fn padded(len: usize) -> usize {
    len.next_multiple_of(4)
}
