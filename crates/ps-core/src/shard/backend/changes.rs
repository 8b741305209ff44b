//! The optimizer steps and edits that a backend applies to its tables.

use std::sync::Arc;

use crate::optimizer::Rates;
use crate::shard::rows::Stamp;
use crate::table::Table;
use crate::validate::{EditOp, Gradient};

/// One optimizer step of a table, or one merge of a buffer.
#[derive(Debug)]
#[non_exhaustive]
pub struct TableStep {
    /// The table.
    pub table: Arc<Table>,
    /// When the change happens.
    pub stamp: Stamp,
    /// The optimizer's step count, starting at 1.
    pub number: u64,
    /// This step's overrides of the learning rate, momentum and weight decay.
    pub rates: Rates,
    /// The step's gradient, or a float buffer's new value, is the scaled sum of these terms in this order. A step that
    /// reaches a backend has at least one.
    pub terms: Vec<Term>,
    /// To make room for this step, the rows that were last written by this version expire early. 0 stands for none.
    pub expire_through: u64,
}

impl TableStep {
    /// Rescales a buffer's terms to sum to 1. A missing gradient counts as zero, but a buffer is averaged only over the
    /// pushes that include it.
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
    /// The pushed gradient, or a buffer's pushed values.
    pub gradient: Gradient,
    /// The factor on `gradient`.
    pub scale: f64,
    /// The index of the push within its step.
    pub(crate) slot: usize,
}

/// A change that bypasses the optimizer.
#[derive(Debug)]
#[non_exhaustive]
pub struct TableEdit {
    /// The table.
    pub table: Arc<Table>,
    /// When the change happens.
    pub stamp: Stamp,
    /// The change.
    pub operation: EditOp,
}

impl TableEdit {
    /// Whether the edit discards all of the table's earlier weights and optimizer state.
    pub fn replaces_all(&self) -> bool {
        match self.operation {
            EditOp::Assign(_) => !self.table.is_rows(),
            EditOp::Clear => true,
            EditOp::Overwrite(_)
            | EditOp::SetState { .. }
            | EditOp::Trained { .. }
            | EditOp::Delete(_)
            | EditOp::Expire { .. } => false,
        }
    }
}
