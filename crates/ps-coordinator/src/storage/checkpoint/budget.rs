//! Bounds the memory for the copies that shards make of weights that a checkpoint has not written yet.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ps_core::advanced::{Budget, Charge};

use crate::flow::{Clock, Credit};

/// If no budget comes free for this long, the disk has hung. Shards then exceed the budget, so that every wait ends.
const PATIENCE: Duration = Duration::from_mins(1);

#[derive(Debug)]
pub(super) struct CopyBudget {
    credit: Arc<Credit>,
    clock: Clock,
    has_given_up: AtomicBool,
}

impl CopyBudget {
    pub(super) fn new(bytes: u64) -> Self {
        Self {
            credit: Credit::new(usize::MAX, bytes),
            clock: Clock::new(PATIENCE),
            has_given_up: false.into(),
        }
    }
}

impl Budget for CopyBudget {
    fn charge(&self, bytes: usize) -> Charge {
        let patience = if self.has_given_up.load(Relaxed) { Duration::ZERO } else { PATIENCE };
        let permit = self.credit.take(bytes as u64, &self.clock, self.clock.now() + patience);
        self.has_given_up.fetch_or(permit.is_none(), Relaxed);
        Box::new(permit)
    }
}
