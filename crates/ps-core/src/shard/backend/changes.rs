//! The changes that shards make to their tables.

use std::sync::Arc;

use crate::optimizer::Rates;
use crate::table::Table;
use crate::validate::{EditOp, Gradient};

/// One optimizer step of a table, or one merge of a buffer.
#[derive(Debug)]
#[non_exhaustive]
pub struct TableStep {
    /// The table.
    pub table: Arc<Table>,
    /// The count of the version that it makes.
    pub version: u64,
    /// Counts the steps of the table's optimizer from 1.
    pub number: u64,
    /// This step's own settings.
    pub rates: Rates,
    /// The step's gradient, or a float buffer's new value, is the sum of these in this order. There
    /// is at least one.
    pub terms: Vec<Term>,
}

impl TableStep {
    /// A missing gradient is zero, but a missing buffer is no opinion: its mean is over those who have one.
    pub(crate) fn normalise_buffer(&mut self) {
        if self.table.optimizer().is_none() {
            let total: f64 = self.terms.iter().map(|term| term.scale).sum();
            self.terms.iter_mut().for_each(|term| term.scale /= total);
        }
    }
}

/// One push's share of a step.
#[derive(Debug)]
#[non_exhaustive]
pub struct Term {
    /// Its values.
    pub gradient: Gradient,
    /// What to multiply them by.
    pub scale: f64,
    /// Which of the step's pushes it is from.
    pub(crate) slot: usize,
}

/// A change that bypasses the optimizer.
#[derive(Debug)]
#[non_exhaustive]
pub struct TableEdit {
    /// The table.
    pub table: Arc<Table>,
    /// The count of the version that it makes.
    pub version: u64,
    /// The change.
    pub operation: EditOp,
}

impl TableEdit {
    /// Whether no weight and no optimizer state outlives it.
    pub fn replaces_all(&self) -> bool {
        match self.operation {
            EditOp::Assign(_) => !self.table.is_rows(),
            EditOp::Clear => true,
            EditOp::Overwrite(_)
            | EditOp::SetState { .. }
            | EditOp::Trained { .. }
            | EditOp::Delete(_) => false,
        }
    }
}
