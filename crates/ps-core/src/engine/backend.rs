//! What a shard needs of the hardware that holds its weights.

use super::{Fetch, Listing, Table, TableEdit, TableStep};
use crate::Tensor;

/// A failure of the hardware. It stops the server, since an admitted push cannot be refused.
pub type BackendError = Box<dyn std::error::Error + Send + Sync>;

/// Holds one shard's part of every table, with its optimizer state.
///
/// Calls come from one thread, in the order of the server's history, and only for tables of which
/// the shard holds a part.
pub trait Backend: Send {
    /// Makes room for a table. `initial` is the whole of a dense table or a buffer.
    fn create(&mut self, table: &Table, initial: Option<&Tensor>) -> Result<(), BackendError>;

    /// Applies one optimizer step, or merges a buffer.
    ///
    /// `fetches` read the same table just after it. Any that the backend does not
    /// [claim](Fetch::claim) and fill along the way are passed to [`read`](Self::read).
    fn step(&mut self, step: &TableStep, fetches: &[&Fetch]) -> Result<(), BackendError>;

    /// Fills the shard's part of `fetch`, if that is still unclaimed. Changes nothing.
    fn read(&mut self, fetch: &Fetch) -> Result<(), BackendError>;

    /// Copies a table's weights aside, in place of the previous copy.
    fn keep(&mut self, table: &Table) -> Result<(), BackendError>;

    /// Sets or forgets values.
    fn edit(&mut self, edit: &TableEdit) -> Result<(), BackendError>;

    /// [Fills](Listing::fill) one page of a scan. Changes nothing.
    fn list(&mut self, listing: &Listing) -> Result<(), BackendError>;
}
