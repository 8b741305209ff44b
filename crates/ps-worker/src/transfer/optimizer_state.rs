//! Reads and sets the optimizer state of whole tables, as arrays that are shaped like their weights.

use std::ops::Range;

use ps_core::{
    DType, Edit, EditKind, Error, Layout, Optimizer, Page, Result, TableName, TableStats, Tensor,
};

use super::view::{ReadView, mismatch};
use crate::client::Client;

/// How many bytes of optimizer state one edit sets.
const PAGE_BYTES: usize = 4 << 20;

/// A table's description, weights and optimizer state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableState {
    /// The table's name and options.
    pub table: TableStats,
    /// A dense table's weights, or one row for each of the state's [`keys`](OptimizerState::keys).
    pub weights: Tensor,
    /// The table's optimizer state.
    pub state: OptimizerState,
}

/// The state of one table's optimizer.
#[derive(Clone, Debug, Default)]
pub struct OptimizerState {
    /// For a row table, the keys of its stored rows.
    pub keys: Vec<u64>,
    /// One tensor for each of the optimizer's [moments](Optimizer::moments), shaped like the weights. For row-wise
    /// Adagrad, the moment lacks the weights' last dimension.
    pub moments: Vec<Tensor>,
    /// The number of optimizer steps that the moments have accumulated.
    pub steps: u64,
}

/// Locates each record (a row, or a tile of a dense table) within whole arrays of weights and of moments.
struct RecordLayout {
    dtype: DType,
    shape: Vec<usize>,
    /// Whether a moment has one value for each record.
    is_rowwise: bool,
    /// The number of weights in a record. The last tile of a dense table may have fewer.
    len: usize,
}

impl RecordLayout {
    /// The layout of a dense table, or of a row table with this many `rows`.
    fn new(table: &TableStats, optimizer: Optimizer, rows: usize) -> Result<Self> {
        let (dtype, shape, len) = match &table.layout {
            Layout::Dense { dtype, shape } => (*dtype, shape.clone(), optimizer.record_len(shape)),
            Layout::Rows { width } => (DType::F32, vec![rows, *width], *width),
            _ => return Err(mismatch()),
        };
        let is_rowwise = matches!(optimizer, Optimizer::RowwiseAdagrad(_));
        Ok(Self { dtype, shape, is_rowwise, len })
    }

    fn count(&self) -> usize {
        self.shape.iter().product::<usize>().div_ceil(self.len)
    }

    fn moment_shape(&self) -> &[usize] {
        &self.shape[..self.shape.len().saturating_sub(self.is_rowwise.into())]
    }

    /// The byte range of a record in the array of weights.
    fn weights(&self, record: usize) -> Range<usize> {
        let (all, size) = (self.shape.iter().product::<usize>(), self.dtype.size());
        record * self.len * size..all.min((record + 1) * self.len) * size
    }

    /// The byte range of a record in the array of each moment.
    fn moment(&self, record: usize) -> Range<usize> {
        if self.is_rowwise {
            record * self.dtype.size()..(record + 1) * self.dtype.size()
        } else {
            self.weights(record)
        }
    }
}

impl Client {
    /// Reads the weights and the optimizer state of `tables`, as one consistent version. Rows are sorted by key,
    /// compared as `i64`. Buffers have no optimizer state, and are refused.
    pub fn states(
        &self,
        tables: impl IntoIterator<Item = impl Into<TableName>>,
    ) -> Result<Vec<TableState>> {
        let view = ReadView::open(self, Some(tables.into_iter().map(Into::into).collect()))?;
        view.tables.iter().map(|table| read(&view, table, true)).collect()
    }

    /// Like [`states`](Self::states), but without the moments.
    pub fn weights(
        &self,
        tables: impl IntoIterator<Item = impl Into<TableName>>,
    ) -> Result<Vec<TableState>> {
        let view = ReadView::open(self, Some(tables.into_iter().map(Into::into).collect()))?;
        view.tables.iter().map(|table| read(&view, table, false)).collect()
    }

    /// Sets the optimizer state of a dense table, or of the rows that `state` lists, and keeps the weights. Rows that
    /// are not stored yet get their initial values. Take `table` from [`stats`](Self::stats).
    ///
    /// A large table takes several edits, so a failure may leave only part of the state set.
    pub fn set_state(&self, table: &TableStats, state: &OptimizerState) -> Result<()> {
        let optimizer = optimizer_of(table)?;
        let records = RecordLayout::new(table, optimizer, state.keys.len())?;
        let fits = |moment: &Tensor| {
            (moment.dtype(), moment.shape()) == (records.dtype, records.moment_shape())
        };
        if state.moments.len() != optimizer.moments().len() || !state.moments.iter().all(fits) {
            return Err(Error::invalid(format!(
                "table {:?}: its optimizer needs {:?}, each {} {:?}; nothing was applied",
                table.name,
                optimizer.moments(),
                records.dtype,
                records.moment_shape()
            )));
        }
        let state_len = optimizer.state_len(records.len);
        let (state_bytes, count) =
            (state_len * records.dtype.size(), if state_len == 0 { 0 } else { records.count() });
        let page = page_len(table, count, PAGE_BYTES / state_bytes.max(1));
        for first in (0..count.max(1)).step_by(page) {
            let numbers = first..count.min(first + page);
            let mut states = Tensor::zeros(records.dtype, &[numbers.len(), state_len]);
            for (record, out) in
                numbers.clone().zip(states.as_mut_bytes().chunks_mut(state_bytes.max(1)))
            {
                let range = records.moment(record);
                for (moment, out) in state.moments.iter().zip(out.chunks_mut(range.len())) {
                    out.copy_from_slice(&moment.as_bytes()[range.clone()]);
                }
            }
            let keys = match table.layout {
                Layout::Rows { .. } => state.keys[numbers].into(),
                _ => numbers.map(|tile| tile as u64).collect(),
            };
            let kind = EditKind::SetState { keys, states, steps: state.steps };
            self.edit(Edit::new(&table.name, kind))?;
        }
        Ok(())
    }
}

/// How many of `rows` each edit should set: `wanted`, or more if the table's rows expire. Each edit makes a new
/// version, and the first edit's rows must not expire before the last edit.
pub(super) fn page_len(table: &TableStats, rows: usize, wanted: usize) -> usize {
    let least = table.options.expire_after.map_or(0, |versions| (rows as u64).div_ceil(versions));
    wanted.max(least as usize).max(1)
}

fn optimizer_of(table: &TableStats) -> Result<Optimizer> {
    table.optimizer.ok_or_else(|| {
        Error::invalid(format!("table {:?} is a buffer, and has no optimizer state", table.name))
    })
}

fn read(view: &ReadView<'_>, table: &TableStats, with_moments: bool) -> Result<TableState> {
    let optimizer = optimizer_of(table)?;
    let pages: Vec<Page> = view.pages(&table.name, with_moments).collect::<Result<_>>()?;
    let mut listed: Vec<_> = pages
        .iter()
        .flat_map(|Page { keys, values, .. }| {
            keys.iter().copied().zip(values.as_bytes().chunks(values.as_bytes().len() / keys.len()))
        })
        .collect();
    listed.sort_unstable_by_key(|(key, _)| key.cast_signed());
    let records = RecordLayout::new(table, optimizer, listed.len())?;
    if listed.len() != records.count() {
        return Err(mismatch());
    }
    let mut weights = Tensor::zeros(records.dtype, &records.shape);
    let names = if with_moments { optimizer.moments() } else { &[] };
    let mut moments: Vec<_> =
        names.iter().map(|_| Tensor::zeros(records.dtype, records.moment_shape())).collect();
    for (record, &(_, mut bytes)) in listed.iter().enumerate() {
        let ranges = moments.iter_mut().map(|moment| (moment, records.moment(record)));
        for (array, range) in [(&mut weights, records.weights(record))].into_iter().chain(ranges) {
            array.as_mut_bytes()[range.clone()]
                .copy_from_slice(bytes.split_off(..range.len()).ok_or_else(mismatch)?);
        }
    }
    let is_rows = matches!(table.layout, Layout::Rows { .. });
    let keys = listed.iter().filter(|_| is_rows).map(|(key, _)| *key).collect();
    let state = OptimizerState { keys, moments, steps: table.steps };
    Ok(TableState { table: table.clone(), weights, state })
}
