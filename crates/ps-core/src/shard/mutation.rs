//! The changes that a log record makes to tables, and the shards that each involves.

use std::sync::Arc;

use super::{Backend, BackendError, Replacement, Stamp, TableEdit, TableStep, Term};
use crate::base::Tensor;
use crate::optimizer::Rates;
use crate::protocol::TableAction;
use crate::table::{ShardSet, Table};
use crate::validate::{EditOp, ValidatedRead};

#[derive(Debug)]
pub(crate) enum TableMutation {
    Create { table: Arc<Table>, initial: Option<Tensor> },
    Step(TableStep),
    Edit(TableEdit),
    Keep(Arc<Table>),
    Manage(TableAction, Vec<Replacement>),
}

impl TableMutation {
    /// A step that no sequencer has admitted yet, and so has no place in its table's history.
    pub(crate) fn proposed_step(
        table: Arc<Table>,
        rates: Rates,
        terms: Vec<Term>,
        expire_through: u64,
    ) -> Self {
        Self::Step(TableStep {
            table,
            stamp: Stamp::default(),
            number: 0,
            rates,
            terms,
            expire_through,
        })
    }

    /// Like [`proposed_step`](Self::proposed_step), for an edit.
    pub(crate) fn proposed_edit(table: Arc<Table>, operation: EditOp) -> Self {
        Self::Edit(TableEdit { table, stamp: Stamp::default(), operation })
    }

    /// The table that the mutation changes, unless it is an action on whole tables.
    pub(crate) fn table(&self) -> Option<&Arc<Table>> {
        match self {
            Self::Create { table, .. }
            | Self::Step(TableStep { table, .. })
            | Self::Edit(TableEdit { table, .. })
            | Self::Keep(table) => Some(table),
            Self::Manage(..) => None,
        }
    }

    /// Runs `shard`'s part of the mutation, if it has one. `reads` come after the mutation, and are sorted by table.
    pub(super) fn run(
        &self,
        shard: usize,
        backend: &mut dyn Backend,
        reads: &[&ValidatedRead],
    ) -> Result<(), BackendError> {
        match self {
            _ if !self.shards().contains(shard) => Ok(()),
            Self::Create { table, initial } => backend.create(table, initial.as_ref()),
            Self::Step(step) => {
                let start = reads.partition_point(|read| read.table.id < step.table.id);
                let end = reads.partition_point(|read| read.table.id <= step.table.id);
                backend.step(step, &reads[start..end])
            }
            Self::Edit(edit) => backend.edit(edit).inspect(|()| {
                if !matches!(edit.operation, EditOp::SetState { .. }) {
                    edit.table.reset_divergence(shard);
                }
            }),
            Self::Keep(table) => backend.keep(table),
            Self::Manage(_, replacements) => {
                replacements.iter().try_for_each(|replacement| replacement.run(shard, backend))
            }
        }
    }

    pub(crate) fn shards(&self) -> ShardSet {
        match self {
            // A robust merge has discarded every push that updated this table.
            Self::Step(step) if step.terms.is_empty() => ShardSet::default(),
            // Every new version may expire rows on any shard, and any shard may be over its quota after a reshard.
            Self::Step(TableStep { table, .. }) | Self::Edit(TableEdit { table, .. })
                if table.options().expire_after.or(table.options().max_rows).is_some() =>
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
                EditOp::Clear | EditOp::SetState { .. } | EditOp::Expire { .. } => {
                    edit.table.shards()
                }
            },
            Self::Manage(_, replacements) => replacements.iter().map(Replacement::shards).collect(),
        }
    }
}
