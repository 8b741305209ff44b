//! Converts table mutations to the entries and values of a log record, and reads the values back.

use std::sync::Arc;

use bytemuck::cast_slice;
use foldhash::fast::FixedState;

use super::{TableEdit, TableMutation};
use crate::base::{DType, Layout, Result, Tensor};
use crate::format::{Entry, TermEntry, ensure};
use crate::hardware::OneThread;
use crate::protocol::Gradients;
use crate::table::Table;
use crate::validate::{EditOp, Gradient};

impl From<&TableMutation> for Entry {
    fn from(change: &TableMutation) -> Self {
        match change {
            TableMutation::Create { table, .. } => Self::Create(table.schema.clone()),
            TableMutation::Step(step) => {
                let terms = step
                    .terms
                    .iter()
                    .map(|term| TermEntry { scale: term.scale, rows: term.gradient.row_count() });
                Self::Step { table: step.table.id, rates: step.rates, terms: terms.collect() }
            }
            TableMutation::Edit(TableEdit { table, operation, .. }) => match operation {
                EditOp::Assign(values) => {
                    Self::Assign { table: table.id, rows: values.row_count() }
                }
                EditOp::Overwrite(values) => {
                    Self::Overwrite { table: table.id, rows: values.row_count() }
                }
                EditOp::SetState { states, steps } => {
                    Self::SetState { table: table.id, rows: states.keys.len(), steps: *steps }
                }
                EditOp::Trained { records, steps } => {
                    Self::Trained { table: table.id, rows: records.row_count(), steps: *steps }
                }
                EditOp::Delete(keys) => Self::Delete { table: table.id, rows: keys.0.len() },
                EditOp::Clear => Self::Clear { table: table.id },
            },
            TableMutation::Keep(table) => Self::Keep { table: table.id },
            TableMutation::Manage(action, _) => Self::Manage(action.clone()),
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
        TableMutation::Edit(TableEdit {
            operation:
                EditOp::Assign(values)
                | EditOp::Overwrite(values)
                | EditOp::Trained { records: values, .. },
            ..
        }) => write(values),
        TableMutation::Edit(TableEdit { operation: EditOp::SetState { states, .. }, .. }) => {
            out(cast_slice(&states.keys));
            out(states.values.as_bytes());
        }
        TableMutation::Edit(TableEdit { operation: EditOp::Delete(keys), table, .. }) => {
            out(cast_slice(
                &(0..table.shard_count).flat_map(|shard| keys.of(shard)).collect::<Vec<_>>(),
            ));
        }
        TableMutation::Create { initial: None, .. }
        | TableMutation::Edit(TableEdit { operation: EditOp::Clear, .. })
        | TableMutation::Keep(_)
        | TableMutation::Manage(..) => {}
    }
}

/// Reads what [`write_values`] wrote.
pub(crate) struct Values<'a>(pub(crate) &'a [u8]);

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

    pub(crate) fn gradient(
        &mut self,
        table: &Arc<Table>,
        rows: usize,
        hasher: &FixedState,
    ) -> Result<Gradient> {
        let values = match &table.layout {
            Layout::Rows { width } => {
                Gradients::rows(self.keys(rows)?, self.tensor(DType::F32, &[rows, *width])?)
            }
            Layout::Dense { dtype, shape } | Layout::Buffer { dtype, shape } => {
                self.tensor(*dtype, shape)?.into()
            }
        };
        Gradient::new(table.clone(), values, &"journal".into(), hasher, &OneThread)
    }

    pub(crate) fn records(
        &mut self,
        table: &Arc<Table>,
        rows: usize,
        hasher: &FixedState,
    ) -> Result<Gradient> {
        let keys = self.keys(rows)?;
        let values = self.tensor(DType::F32, &[rows, table.record_len() + table.state_len()])?;
        Gradient::records(table.clone(), &keys, values, &"journal".into(), hasher, &OneThread)
    }

    fn take(&mut self, bytes: usize) -> Result<&[u8]> {
        ensure(bytes <= self.0.len(), "a record without its values")?;
        Ok(self.0.split_off(..bytes).expect("just checked"))
    }
}
