//! Lets a caller lend its threads to a long computation. Results never depend on the number of threads.

use parking_lot::Mutex;

/// Below this many values, starting a thread costs more than it saves.
const LEAST_SHARED_VALUES: usize = 1 << 18;

/// A set of threads that can share one computation.
pub trait Threads {
    /// Calls `work` on at least one thread, and returns once every call has returned.
    fn run(&self, work: &(dyn Fn() + Sync));
}

/// Runs all work on the caller's own thread.
#[derive(Clone, Copy, Debug)]
pub struct OneThread;

impl Threads for OneThread {
    fn run(&self, work: &(dyn Fn() + Sync)) {
        work();
    }
}

/// Calls `work` on each of `items`, with a scratch space for each thread. `values` estimates how many values all the
/// calls read, so that a small computation can stay on the caller's thread.
pub fn for_each<Item, Scratch: Default>(
    threads: &dyn Threads,
    values: usize,
    items: impl Iterator<Item = Item> + Send,
    work: impl Fn(&mut Scratch, Item) + Sync,
) {
    let items = Mutex::new(items);
    let next = || items.lock().next();
    if values < LEAST_SHARED_VALUES { &OneThread } else { threads }.run(&|| {
        let mut scratch = Scratch::default();
        while let Some(item) = next() {
            work(&mut scratch, item);
        }
    });
}
