//! Runs one parallel computation on threads that end with it.

use std::num::NonZero;
use std::thread;

use ps_core::Threads;

/// Runs work on this many threads: the caller's own, and new ones for the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScopedThreads(pub NonZero<usize>);

/// One thread for each core.
impl Default for ScopedThreads {
    fn default() -> Self {
        Self(thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN))
    }
}

impl Threads for ScopedThreads {
    fn run(&self, work: &(dyn Fn() + Sync)) {
        thread::scope(|scope| {
            for _ in 1..self.0.get() {
                // If a thread cannot be started, the remaining threads take over its share.
                let _ = crate::spawn_scoped(scope, "helper", work);
            }
            work();
        });
    }
}
