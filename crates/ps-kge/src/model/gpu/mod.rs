//! Training and ranking on a GPU.
//!
//! [`lists`] turns a batch into row numbers on the host, and [`step`] runs the [`chain`] of kernels on
//! them. [`resident`] runs that on tables that stay on the card, and [`streamed`] on each batch's pulled rows.

mod bench;
mod chain;
mod lists;
mod metric;
mod resident;
mod step;
mod streamed;
mod table;

#[cfg(feature = "gpu")]
pub use self::bench::step_time;
pub(crate) use self::resident::Resident;
pub use self::streamed::GpuModel;

/// Matrices on the card have sides that are multiples of 4, and are zero beyond their values.
pub(crate) fn padded(len: usize) -> usize {
    len.next_multiple_of(4)
}
