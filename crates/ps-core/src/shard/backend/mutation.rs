//! The changes that shards make to their tables.

use std::sync::Arc;

use crate::base::Tensor;
use crate::optimizer::Rates;
use crate::protocol::TableAction;
use crate::shard::replacement::Replacement;
use crate::table::{KeysByShard, ShardSet, Table};
use crate::validate::{Gradient, States};

#[derive(Debug)]
pub(crate) enum TableMutation {
    Create { table: Arc<Table>, initial: Option<Tensor> },
    Step(TableStep),
    Edit(TableEdit),
    Keep(Arc<Table>),
    Manage(TableAction, Vec<Replacement>),
}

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

/// What a [`TableEdit`] does.
#[derive(Debug)]
pub enum EditOp {
    /// Sets these values, and gives them fresh optimizer state.
    Assign(Gradient),
    /// Sets these values, and keeps the optimizer state of those that are stored.
    Overwrite(Gradient),
    /// Sets optimizer state. A row that is not stored gets its first value.
    SetState {
        /// The state of some records.
        states: States,
        /// How many steps the table's state is from.
        steps: u64,
    },
    /// Sets rows and their optimizer state to what a borrower has made of them.
    Trained {
        /// Each row, followed by its optimizer state.
        records: Gradient,
        /// How many steps that took.
        steps: u64,
    },
    /// Forgets these rows, where they are stored.
    Delete(Keys),
    /// Forgets every row, but not the kept copy.
    Clear,
}

/// Row keys, sorted by shard.
#[derive(Debug)]
pub struct Keys(pub(crate) KeysByShard);

impl Keys {
    /// Those that `shard` holds. They may repeat.
    pub fn of(&self, shard: usize) -> impl Iterator<Item = u64> {
        self.0.of(shard).iter().map(|route| route.key)
    }
}

impl TableMutation {
    pub(crate) fn shards(&self) -> ShardSet {
        match self {
            // A robust merge has left out every push that had one.
            Self::Step(step) if step.terms.is_empty() => ShardSet::default(),
            // Every new version may expire rows on any shard.
            Self::Step(TableStep { table, .. }) | Self::Edit(TableEdit { table, .. })
                if table.expiry().is_some() =>
            {
                table.shards()
            }
            Self::Create { table, .. } | Self::Keep(table) => table.shards(),
            Self::Step(step) => step.terms.iter().map(|term| term.gradient.shards()).collect(),
            Self::Edit(edit) => match &edit.operation {
                EditOp::Assign(values)
                | EditOp::Overwrite(values)
                | EditOp::Trained { records: values, .. } => values.shards(),
                EditOp::Delete(keys) => keys.0.shards(),
                EditOp::Clear | EditOp::SetState { .. } => edit.table.shards(),
            },
            Self::Manage(_, replacements) => replacements.iter().map(Replacement::shards).collect(),
        }
    }
}
