//! Asks the CPU to start loading memory that is about to be needed.
//!
//! A kernel runs so many instructions for each cache line that out-of-order execution cannot look far enough ahead, and
//! the hardware prefetcher cannot predict the addresses of rows. `cargo bench --bench kernels` and `--bench rows` show
//! the gain.

#![allow(unsafe_code)]

/// The size of a cache line in bytes.
pub(crate) const LINE_BYTES: usize = 64;

/// Prefetches the cache line of `values[index]`. An index past the end is harmless.
#[inline(always)]
pub fn line<T>(values: &[T], index: usize) {
    at(values.as_ptr().wrapping_add(index), Cache::First);
}

/// Prefetches the start of the `len` values at `first`. The hardware prefetcher continues from there.
#[inline(always)]
pub(crate) fn start<T>(first: *const T, len: usize, cache: Cache) {
    const MOST_BYTES: usize = 2048;
    for byte in (0..(len * size_of::<T>()).min(MOST_BYTES)).step_by(LINE_BYTES) {
        at(first.wrapping_byte_add(byte), cache);
    }
}

/// Prefetches the start of a row. The hardware prefetcher continues from there.
#[inline(always)]
pub fn row<T>(values: &[T]) {
    start(values.as_ptr(), values.len(), Cache::First);
}

/// The level of the cache that a prefetch fills.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cache {
    First,
    /// The second level can wait for many more lines at once, which suits scattered lines in main memory.
    Second,
}

#[inline(always)]
fn at<T>(address: *const T, cache: Cache) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch neither reads nor faults at any address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match cache {
            Cache::First => _mm_prefetch::<_MM_HINT_T0>(address.cast()),
            Cache::Second => _mm_prefetch::<_MM_HINT_T1>(address.cast()),
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (address, cache);
}
