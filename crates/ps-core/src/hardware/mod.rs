//! Gives access to the CPU's facilities: SIMD levels, prefetching, streaming stores, and threads that the caller supplies.

pub mod prefetch;
mod simd;
pub mod streaming;
pub(crate) mod threads;

pub(crate) use self::prefetch::LINE_BYTES;
pub use self::simd::SimdLevel;
pub use self::threads::{OneThread, Threads, for_each};
