//! Defines the copy-on-write memory that a table's store shares with a checkpoint or a snapshot.

use std::any::Any;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use super::Aligned;

/// Bounds the extra memory that is held only because a [`Sink`](crate::advanced::Sink) has not caught up.
pub trait Budget: fmt::Debug + Send + Sync {
    /// Waits until there is room for `bytes`, which count against the budget until the returned charge is dropped.
    fn charge(&self, bytes: usize) -> Charge;
}

/// A reservation in a [`Budget`], released on drop.
pub type Charge = Box<dyn Any + Send + Sync>;

/// Memory that a store shares with a sink. If the store must write while the sink still holds the memory, the store
/// takes a copy, which is charged to the budget until the sink drops the original.
#[derive(Debug)]
pub(crate) struct SharedBytes {
    pub(crate) lines: Aligned,
    pub(crate) budget: Arc<dyn Budget>,
    pub(crate) charge: OnceLock<Charge>,
    /// Whether a frozen table shares these bytes. A frozen table's memory is already counted, so a copy is not charged.
    pub(crate) is_prepaid: AtomicBool,
}

impl SharedBytes {
    pub(crate) fn new(lines: Aligned, budget: &Arc<dyn Budget>) -> Self {
        Self { lines, budget: budget.clone(), charge: OnceLock::new(), is_prepaid: false.into() }
    }
}

/// Immutable bytes of a saved table, which later pushes do not change.
#[derive(Clone, Debug)]
pub struct Block {
    pub(crate) shared: Arc<SharedBytes>,
    pub(crate) len: usize,
}

impl Block {
    /// Allocates `len` zeroed bytes, charges them to `budget`, and passes them to `fill`.
    pub fn filled(budget: &Arc<dyn Budget>, len: usize, fill: impl FnOnce(&mut [u8])) -> Self {
        let charge = budget.charge(len).into();
        let mut lines = Aligned::zeros(len);
        fill(&mut lines[..len]);
        Self { shared: Arc::new(SharedBytes { charge, ..SharedBytes::new(lines, budget) }), len }
    }

    /// The bytes, in this machine's order.
    pub fn as_bytes(&self) -> &[u8] {
        &self.shared.lines[..self.len]
    }
}
