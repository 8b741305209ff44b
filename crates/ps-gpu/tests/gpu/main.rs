//! The real shaders, on whatever adapter this machine has.
//!
//! Without one these tests say so and pass, unless `PARAMSERVE_REQUIRE_GPU` is set.

/// A device of the test's own, or an early return.
macro_rules! gpu {
    () => {
        match crate::rig::open() {
            Some(gpu) => gpu,
            None => return,
        }
    };
}

mod divergence;
mod faults;
mod memory;
mod migration;
mod parity;
mod policies;
mod product;
mod rig;
mod stepper;
mod traffic;
