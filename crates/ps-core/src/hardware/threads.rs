//! Lets a caller lend its threads to a long computation. Results never depend on their number.

use parking_lot::Mutex;

/// Below this many values, starting a thread costs more than it saves.
const LEAST_SHARED_VALUES: usize = 1 << 18;

/// Some threads that can share one piece of work.
pub trait Threads {
    /// Calls `work` on at least one thread, and returns once every call has.
    fn run(&self, work: &(dyn Fn() + Sync));
}

/// The caller's own thread.
#[derive(Clone, Copy, Debug)]
pub struct OneThread;

impl Threads for OneThread {
    fn run(&self, work: &(dyn Fn() + Sync)) {
        work();
    }
}

/// Calls `work` on each of `items`, which together read about `values` values. Each thread has a
/// scratch space of its own.
pub(crate) fn for_each<Item, Scratch: Default>(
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
