//! One worker's gradient for one table.

use std::sync::Arc;
use std::time::SystemTime;

use crate::base::{Element, Step, TableName, Tensor, Version, WorkerId};
use crate::optimizer::Rates;
use crate::values::Compressed;

/// One worker's gradient for one table. Cloning shares the values.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GradientUpdate {
    /// Who computed it.
    pub worker_id: WorkerId,
    /// The table that it is for.
    pub layer_id: TableName,
    /// The values.
    pub gradients: Gradients,
    /// The step that it is for.
    pub step: Step,
    /// The version of the table that it was computed from.
    pub version: Version,
    /// This step's own settings. A sync step takes those of its first slot that updates the table.
    pub rates: Rates,
    /// The caller's time. It is shown in statistics, and never used for ordering.
    pub timestamp: Option<SystemTime>,
}

impl GradientUpdate {
    /// An update without a timestamp.
    pub fn new(
        worker_id: impl Into<WorkerId>,
        layer_id: impl Into<TableName>,
        gradients: impl Into<Gradients>,
        step: Step,
        version: impl Into<Version>,
    ) -> Self {
        Self {
            worker_id: worker_id.into(),
            layer_id: layer_id.into(),
            gradients: gradients.into(),
            step,
            version: version.into(),
            rates: Rates::default(),
            timestamp: None,
        }
    }

    /// Sets this step's own learning rate, momentum or weight decay.
    #[must_use]
    pub fn rates(self, rates: Rates) -> Self {
        Self { rates, ..self }
    }
}

/// The values of a [`GradientUpdate`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Gradients {
    /// For a dense table or a buffer: its dtype, and its shape or a flat vector of its length.
    Dense(Tensor),
    /// For a row table. Rows with the same key are summed.
    Rows {
        /// The rows' keys.
        keys: Arc<[u64]>,
        /// `f32` values, one row for each key: `[keys, width]` or flat.
        values: Tensor,
    },
    /// Either of those after a [`Compression`](crate::Compression), for a table with an optimizer.
    Compressed {
        /// For a row table, the rows' keys.
        keys: Option<Arc<[u64]>>,
        /// The values, which the server converts to the table's dtype.
        values: Compressed,
    },
}

impl Gradients {
    /// One row of `values` for each of `keys`.
    pub fn rows(keys: impl Into<Arc<[u64]>>, values: impl Into<Tensor>) -> Self {
        Self::Rows { keys: keys.into(), values: values.into() }
    }

    pub(crate) fn keys(&self) -> Option<&[u64]> {
        match self {
            Self::Dense(_) => None,
            Self::Rows { keys, .. } => Some(keys),
            Self::Compressed { keys, .. } => keys.as_deref(),
        }
    }

    pub(crate) fn tensor_mut(&mut self) -> Option<&mut Tensor> {
        match self {
            Self::Dense(values) | Self::Rows { values, .. } => Some(values),
            Self::Compressed { .. } => None,
        }
    }

    /// The size of the values, without the keys.
    pub(crate) fn bytes(&self) -> u64 {
        match self {
            Self::Dense(values) | Self::Rows { values, .. } => values.as_bytes().len() as u64,
            Self::Compressed { values, .. } => values.bytes.len() as u64,
        }
    }
}

impl From<Tensor> for Gradients {
    fn from(values: Tensor) -> Self {
        Self::Dense(values)
    }
}

impl<T: Element> From<Vec<T>> for Gradients {
    fn from(values: Vec<T>) -> Self {
        Self::Dense(values.into())
    }
}
