//! Gives access to the CPU's facilities: SIMD levels, prefetching, and threads that the caller supplies.

pub mod prefetch;
mod simd;
pub(crate) mod threads;

pub(crate) use self::prefetch::LINE_BYTES;
pub use self::simd::SimdLevel;
pub(crate) use self::threads::for_each;
pub use self::threads::{OneThread, Threads};
