//! Threads that last for one piece of work.

use std::num::NonZero;
use std::thread;

use ps_core::Threads;

/// Runs work on the caller's thread, and on as many new ones as make up this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScopedThreads(pub NonZero<usize>);

/// One for each core.
impl Default for ScopedThreads {
    fn default() -> Self {
        Self(thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN))
    }
}

impl Threads for ScopedThreads {
    fn run(&self, work: &(dyn Fn() + Sync)) {
        thread::scope(|scope| {
            for _ in 1..self.0.get() {
                // The others take over the share of a thread that cannot be started.
                let _ = ps_thread::spawn_scoped(scope, "helper", work);
            }
            work();
        });
    }
}
