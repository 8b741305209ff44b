//! Converts table mutations to the entries and values of a log record, and reads the values back.

use std::sync::Arc;

use bytemuck::cast_slice;

use super::{TableEdit, TableMutation, TableStep, Term};
use crate::base::{DType, Layout, Result, Tensor};
use crate::format::{Entry, TermEntry, ensure};
use crate::protocol::Gradients;
use crate::table::Table;
use crate::validate::{EditOp, Gradient, GradientCheck};

impl From<&TableMutation> for Entry {
    fn from(change: &TableMutation) -> Self {
        match change {
            TableMutation::Create { table, .. } => Self::Create(table.schema.clone()),
            TableMutation::Step(step) => {
                let term =
                    |term: &Term| TermEntry { scale: term.scale, rows: term.gradient.row_count() };
                let terms = step.terms.iter().map(term);
                let TableStep { table, rates, stamp, expire_through, .. } = step;
                Self::Step {
                    table: table.id,
                    rates: *rates,
                    terms: terms.collect(),
                    clock: stamp.clock,
                    expire_through: *expire_through,
                }
            }
            TableMutation::Edit(edit) => edit.into(),
            TableMutation::Keep(table) => Self::Keep { table: table.id },
            TableMutation::Manage(action, _) => Self::Manage(action.clone()),
        }
    }
}

impl From<&TableEdit> for Entry {
    fn from(edit: &TableEdit) -> Self {
        let table = edit.table.id;
        match &edit.operation {
            EditOp::Assign(values) => Self::Assign { table, rows: values.row_count() },
            EditOp::Overwrite(values) => Self::Overwrite { table, rows: values.row_count() },
            EditOp::SetState { states, steps } => {
                Self::SetState { table, rows: states.keys.len(), steps: *steps }
            }
            EditOp::Trained { records, steps } => {
                Self::Trained { table, rows: records.row_count(), steps: *steps }
            }
            EditOp::Delete(keys) => Self::Delete { table, rows: keys.0.len() },
            EditOp::Clear => Self::Clear { table },
            &EditOp::Expire { through } => Self::Expire { table, through },
        }
    }
}

/// Passes `out` the values that belong to the log entry of `change`. For a row table, the keys precede the rows.
pub(crate) fn write_values(change: &TableMutation, out: &mut dyn FnMut(&[u8])) {
    let mut write = |gradient: &Gradient| {
        if !gradient.table.is_rows() {
            return out(gradient.whole().as_bytes());
        }
        out(cast_slice(&gradient.all_rows().map(|(key, _)| key).collect::<Vec<_>>()));
        gradient.all_rows().for_each(|(_, row)| out(cast_slice(row)));
    };
    match change {
        TableMutation::Create { initial: Some(initial), .. } => out(initial.as_bytes()),
        TableMutation::Step(step) => step.terms.iter().for_each(|term| write(&term.gradient)),
        TableMutation::Edit(TableEdit { table, operation, .. }) => match operation {
            EditOp::Assign(values) | EditOp::Overwrite(values) => write(values),
            EditOp::Trained { records, .. } => write(records),
            EditOp::SetState { states, .. } => {
                out(cast_slice(&states.keys));
                out(states.values.as_bytes());
            }
            EditOp::Delete(keys) => {
                let keys: Vec<_> =
                    (0..table.shard_count).flat_map(|shard| keys.of(shard)).collect();
                out(cast_slice(&keys));
            }
            EditOp::Clear | EditOp::Expire { .. } => {}
        },
        TableMutation::Create { initial: None, .. }
        | TableMutation::Keep(_)
        | TableMutation::Manage(..) => {}
    }
}

/// Reads what [`write_values`] wrote.
pub(crate) struct Values<'a> {
    pub(crate) unread: &'a [u8],
    pub(crate) check: GradientCheck<'a>,
}

impl Values<'_> {
    pub(crate) fn keys(&mut self, rows: usize) -> Result<Vec<u64>> {
        self.take(rows.saturating_mul(size_of::<u64>())).map(bytemuck::pod_collect_to_vec)
    }

    pub(crate) fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let bytes = self.take(shape.iter().copied().fold(dtype.size(), usize::saturating_mul))?;
        let mut tensor = Tensor::zeros(dtype, shape);
        tensor.as_mut_bytes().copy_from_slice(bytes);
        Ok(tensor)
    }

    pub(crate) fn gradient(&mut self, table: &Arc<Table>, rows: usize) -> Result<Gradient> {
        let values = match &table.layout {
            Layout::Rows { width } => {
                Gradients::rows(self.keys(rows)?, self.tensor(DType::F32, &[rows, *width])?)
            }
            Layout::Dense { dtype, shape } | Layout::Buffer { dtype, shape } => {
                self.tensor(*dtype, shape)?.into()
            }
        };
        self.check.gradient(table.clone(), values)
    }

    pub(crate) fn records(&mut self, table: &Arc<Table>, rows: usize) -> Result<Gradient> {
        let keys = self.keys(rows)?;
        let values = self.tensor(DType::F32, &[rows, table.row_len(true)])?;
        self.check.records(table.clone(), &keys, values)
    }

    fn take(&mut self, bytes: usize) -> Result<&[u8]> {
        ensure(bytes <= self.unread.len(), "a record without its values")?;
        Ok(self.unread.split_off(..bytes).expect("just checked"))
    }
}
