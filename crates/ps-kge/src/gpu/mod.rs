//! Training and ranking on a GPU.
//!
//! [`lists`] turns a batch into row numbers on the host, and [`step`] runs the [`chain`] of kernels on
//! them. [`resident`] runs that on tables that stay on the card, and [`streamed`] on each batch's pulled rows.

mod bench;
mod chain;
mod lists;
mod metric;
mod ranking;
mod resident;
mod step;
mod streamed;
mod table;

pub use self::bench::step_time;
pub(crate) use self::ranking::{ranks, scan};
pub(crate) use self::resident::Resident;
pub use self::streamed::GpuModel;

/// Matrices on the card have sides that are multiples of 4, and are zero beyond their values.
fn padded(len: usize) -> usize {
    len.next_multiple_of(4)
}
