//! Defines the specification from which a caller creates a table.

use super::{RowInit, TableOptions, TableSchema};
use crate::base::{Layout, Result, TableName, Tensor, WorkerId};
use crate::optimizer::Optimizer;

/// A table to create.
///
/// Creating a table that exists with the same layout and options attaches to it and keeps its values, so
/// every worker may create the tables that it needs. Only the [`Rates`](crate::optimizer::Rates) may differ.
#[derive(Clone, Debug)]
pub struct TableSpec {
    pub(crate) schema: TableSchema,
    /// The initial values of a dense table or a buffer, or `None` for a row table.
    pub(crate) initial: Option<Tensor>,
}

impl TableSpec {
    /// A shaped `f32` or `f64` tensor that starts as `initial`.
    pub fn dense(
        name: impl Into<TableName>,
        initial: impl Into<Tensor>,
        optimizer: impl Into<Optimizer>,
    ) -> Self {
        let initial = initial.into();
        let layout = Layout::Dense { dtype: initial.dtype(), shape: initial.shape().into() };
        Self {
            schema: TableSchema::new(name.into(), layout, Some(optimizer.into())),
            initial: Some(initial),
        }
    }

    /// Rows of `width` `f32` values under any `u64` key. A row takes memory once it is pushed.
    pub fn rows(
        name: impl Into<TableName>,
        width: usize,
        init: RowInit,
        optimizer: impl Into<Optimizer>,
    ) -> Self {
        let schema = TableSchema::new(name.into(), Layout::Rows { width }, Some(optimizer.into()));
        Self { schema: TableSchema { init, ..schema }, initial: None }
    }

    /// A tensor that is merged and never optimized, such as the statistics of a batch norm.
    ///
    /// An update of a buffer holds new values, not a gradient. A float buffer becomes the weighted mean of the step's
    /// pushes that include the buffer, so an async push replaces the values. An integer buffer is treated as a counter,
    /// and rises to the largest value pushed.
    pub fn buffer(name: impl Into<TableName>, initial: impl Into<Tensor>) -> Self {
        let initial = initial.into();
        let layout = Layout::Buffer { dtype: initial.dtype(), shape: initial.shape().into() };
        Self { schema: TableSchema::new(name.into(), layout, None), initial: Some(initial) }
    }

    /// Replaces the optimizer, unless the table is a buffer. Part of the advanced layer.
    #[must_use]
    pub fn with_optimizer(mut self, optimizer: impl Into<Optimizer>) -> Self {
        self.schema.optimizer = self.schema.optimizer.map(|_| optimizer.into());
        self
    }

    /// Declares that the initial values are only one server's part of a tensor of shape `whole`.
    /// Part of the advanced layer.
    #[must_use]
    pub fn part_of(mut self, whole: Vec<usize>) -> Self {
        if let Layout::Dense { shape, .. } | Layout::Buffer { shape, .. } = &mut self.schema.layout
        {
            *shape = whole;
        }
        self
    }

    /// The table's optimizer. A buffer has none.
    pub fn optimizer(&self) -> Option<&Optimizer> {
        self.schema.optimizer.as_ref()
    }

    /// Sets all of the table's options at once.
    #[must_use]
    pub fn with_options(mut self, options: TableOptions) -> Self {
        self.schema.options = options.normalized();
        self
    }

    /// The table's options.
    pub fn options(&self) -> TableOptions {
        self.schema.options
    }

    /// The table's name.
    pub fn name(&self) -> &TableName {
        &self.schema.name
    }

    /// The table's kind, dtype and shape.
    pub fn layout(&self) -> Layout {
        self.schema.layout.clone()
    }

    /// The initial values of a dense table or a buffer.
    pub fn initial(&self) -> Option<&Tensor> {
        self.initial.as_ref()
    }

    /// The initializer of a row table's rows.
    pub fn row_init(&self) -> RowInit {
        self.schema.init
    }

    /// Writes the initial value of row `key` of a row table, which the row has until it is pushed.
    pub fn first_row(&self, key: u64, row: &mut [f32]) {
        self.schema.init.fill(self.schema.name_seed(), key, row);
        self.schema.row_format().round(row);
    }

    /// The size of the initial values in bytes.
    pub(crate) fn bytes(&self) -> u64 {
        self.initial.as_ref().map_or(0, |initial| initial.as_bytes().len() as u64)
    }

    pub(crate) fn check(&self, worker: &WorkerId) -> Result<()> {
        self.schema.check()?;
        if let (Some(initial), Layout::Dense { dtype, shape } | Layout::Buffer { dtype, shape }) =
            (&self.initial, self.schema.own_layout())
        {
            initial.check_form(self.name(), dtype, &shape)?;
            initial.check_values(self.name(), worker)?;
        }
        Ok(())
    }
}
