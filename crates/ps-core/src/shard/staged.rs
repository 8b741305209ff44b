//! The values that a server of a group holds for writes that the group's log has not decided yet.

use std::fmt;
use std::sync::Arc;

use super::TableMutation;
use super::log_values::write_values;
use crate::format::StoredPart;
use crate::hardware::Threads;
use crate::protocol::{CallId, Response};
use crate::table::TableId;
use crate::validate::Gradient;

/// One server's part of a write, as proposed mutations in the order of their tables' ids.
#[derive(Clone, Debug)]
pub(crate) struct StagedWrite {
    pub(crate) id: CallId,
    pub(crate) mutations: Arc<[TableMutation]>,
}

impl StagedWrite {
    pub(crate) fn new(id: CallId, mut mutations: Vec<TableMutation>) -> Self {
        mutations.sort_by_key(|mutation| mutation.table().map(|table| table.id));
        Self { id, mutations: mutations.into() }
    }

    pub(crate) fn gradient(&self, table: TableId) -> Option<&Gradient> {
        let id = |mutation: &TableMutation| mutation.table().map(|table| table.id);
        let found = self.mutations.binary_search_by_key(&Some(table), id).ok()?;
        let TableMutation::Step(step) = &self.mutations[found] else { return None };
        step.terms.first().map(|term| &term.gradient)
    }

    /// The dot product with another push: over the tables with an optimizer, and over the buffers.
    pub(crate) fn dot(&self, other: &Self) -> [f64; 2] {
        let mut sums = [0.0; 2];
        for table in self.mutations.iter().filter_map(TableMutation::table) {
            let pair = self.gradient(table.id).zip(other.gradient(table.id));
            if let Some((ours, theirs)) =
                pair.filter(|(_, theirs)| Arc::ptr_eq(table, &theirs.table))
            {
                sums[usize::from(table.optimizer().is_none())] += ours.dot(theirs);
            }
        }
        // JSON has no infinity.
        sums.map(|sum| if sum.is_finite() { sum } else { f64::MAX })
    }

    pub(crate) fn to_stored(&self) -> StoredPart {
        StoredPart { id: self.id, changes: self.mutations.iter().map(Into::into).collect() }
    }

    pub(super) fn write_values(&self, out: &mut dyn FnMut(&[u8])) {
        self.mutations.iter().for_each(|mutation| write_values(mutation, out));
    }
}

/// The parts that a follower held at the moment of a checkpoint.
#[derive(Clone, Debug, Default)]
pub struct StagedParts(pub(crate) Vec<StagedWrite>);

impl StagedParts {
    /// Whether there is nothing to store.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Passes `out` the bytes for [`Sequencer::load_staged`](crate::advanced::Sequencer::load_staged): a line of JSON,
    /// and then the values as the journal has them.
    pub fn write(&self, out: &mut dyn FnMut(&[u8])) {
        let parts: Vec<_> = self.0.iter().map(StagedWrite::to_stored).collect();
        out(&serde_json::to_vec(&parts).expect("plain data"));
        out(b"\n");
        self.0.iter().for_each(|part| part.write_values(out));
    }
}

/// Computes an answer from staged values, which the sequencer's thread must not spend its time on.
pub(crate) struct Measurement(pub(crate) Box<Measure>);

type Measure = dyn FnOnce(&dyn Threads) -> Response + Send + Sync;

impl fmt::Debug for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Measurement").finish_non_exhaustive()
    }
}
