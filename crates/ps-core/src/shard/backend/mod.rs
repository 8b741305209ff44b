//! Defines `Backend`, a shard's interface to the CPU or GPU that holds its weights.

mod changes;

use std::sync::Arc;

pub use self::changes::{TableEdit, TableStep, Term};
use crate::base::{DType, DeviceFault, Error, Result, Tensor, options};
use crate::shard::rows::Changes;
use crate::table::{RecordBatch, ShardSet, Sink, Table};
use crate::validate::{ValidatedRead, ValidatedScan};

/// A hardware failure. It stops the server, since a committed push cannot be refused. An [`Error::Device`] is passed on
/// to the waiting calls unchanged.
pub type BackendError = Box<dyn std::error::Error + Send + Sync>;

/// Holds one shard's part of every table, with its optimizer state.
///
/// Calls come from one thread, in the order of the server's history, and only for tables of which
/// the shard holds a part.
pub trait Backend: Send {
    /// What the backend supports. Unsupported tables are refused before they reach it.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Allocates a table. `initial` is the whole tensor of a dense table or a buffer, unless its values are about to be
    /// loaded.
    fn create(&mut self, table: &Arc<Table>, initial: Option<&Tensor>) -> Result<(), BackendError>;

    /// Frees a table with its kept copy, and [retires](crate::advanced::RowIndex::retire) its index. The table's id may be reused
    /// afterwards.
    fn remove(&mut self, table: &Table) -> Result<(), BackendError>;

    /// Applies one optimizer step, or merges a buffer.
    ///
    /// `reads` read the same table right after the step. The backend may [claim](ValidatedRead::claim) and fill them in
    /// the same pass.
    fn step(&mut self, step: &TableStep, reads: &[&ValidatedRead]) -> Result<(), BackendError>;

    /// Sets or deletes values, bypassing the optimizer.
    fn edit(&mut self, edit: &TableEdit) -> Result<(), BackendError>;

    /// Replaces a table's kept copy with its current weights.
    fn keep(&mut self, table: &Table) -> Result<(), BackendError>;

    /// Ends a [`ShardWork`](crate::advanced::ShardWork): starts any deferred operations, and fills the parts of `reads`
    /// that are still unclaimed.
    fn finish(&mut self, reads: &[&ValidatedRead]) -> Result<(), BackendError>;

    /// [Fills](crate::advanced::RowIndex::list) one page of a scan.
    fn list(&mut self, scan: &ValidatedScan) -> Result<(), BackendError>;

    /// What has [changed](crate::advanced::RowIndex::take_changes) in a row table since the last call.
    fn take_changes(&mut self, table: &Table) -> Result<Changes, BackendError>;

    /// Gives `sink` every column of every copy of a table, as they are now.
    fn save(&mut self, table: &Table, sink: &mut dyn Sink) -> Result<(), BackendError>;

    /// Stores this shard's records of `batch`.
    fn load(&mut self, table: &Table, batch: RecordBatch<'_>) -> Result<(), BackendError>;

    /// [Reports](Table::count_diverged) all divergence so far, if it is
    /// [counted late](Capabilities::counts_divergence_late).
    fn count_divergence(&mut self) -> Result<(), BackendError> {
        Ok(())
    }
}

options! {
    /// What a [`Backend`] can do.
    pub struct Capabilities {
        /// Whether the backend can optimize `f64` tables.
        has_f64: bool = true,
        /// Whether the backend can store rows in 16 bits.
        has_narrow_rows: bool = true,
        /// Whether the backend can move rows to disk.
        can_spill: bool = true,
        /// The most values in a [record](Table::record_len).
        max_record_len: usize = usize::MAX,
        /// Whether the backend learns of divergence only when it reads values back, so that statistics must query it.
        counts_divergence_late: bool = false,
        /// The most memory of each shard's staging buffers, which counts against the server's limit.
        staging_bytes: u64 = 0,
    }
}

impl Capabilities {
    pub(crate) fn check(self, table: &Table) -> Result<()> {
        let problem = if table.shards() == ShardSet::default() {
            return Ok(());
        } else if table.optimizer.is_some() && table.dtype() == DType::F64 && !self.has_f64 {
            "holds f64, which it cannot optimize; convert the table to f32".into()
        } else if table.row_format.is_narrow() && !self.has_narrow_rows {
            let dtype = serde_json::json!(table.row_format.dtype);
            format!(
                "has the dtype {dtype}, and a GPU holds rows only in float32; leave the dtype unset"
            )
        } else if table.record_len() > self.max_record_len {
            format!("has rows of more than {} values; reshape the table", self.max_record_len)
        } else {
            return Ok(());
        };
        Err(Error::Device {
            fault: DeviceFault::Unsupported,
            cause: format!("table {:?} {problem}, or use the CPU", table.name),
        })
    }
}
