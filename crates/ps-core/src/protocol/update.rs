//! Defines one worker's gradient for one table.

use std::sync::Arc;
use std::time::SystemTime;

use crate::base::{Element, Step, TableName, Tensor, Version, WorkerId};
use crate::optimizer::Rates;
use crate::values::Compressed;

/// One worker's gradient for one table. Cloning shares the values.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GradientUpdate {
    /// The worker that computed the gradient.
    pub worker_id: WorkerId,
    /// The table that the gradient is for.
    pub layer_id: TableName,
    /// The values.
    pub gradients: Gradients,
    /// The step that the gradient is for.
    pub step: Step,
    /// The version of the table from which the gradient was computed.
    pub version: Version,
    /// Hyperparameter overrides for this step. A sync step uses the overrides of its first slot that updates the table.
    pub rates: Rates,
    /// The caller's wall-clock time, which is shown in statistics and never used for ordering.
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

    /// Overrides the learning rate, momentum or weight decay for this step.
    #[must_use]
    pub fn rates(self, rates: Rates) -> Self {
        Self { rates, ..self }
    }
}

/// The values of a [`GradientUpdate`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Gradients {
    /// For a dense table or a buffer: a tensor of the table's dtype, either in the table's shape or flat.
    Dense(Tensor),
    /// For a row table. Rows with the same key are summed.
    Rows {
        /// The rows' keys.
        keys: Arc<[u64]>,
        /// `f32` values, one row for each key: `[keys, width]` or flat.
        values: Tensor,
    },
    /// A dense or row gradient after [`Compression`](crate::Compression). Only for a table with an optimizer.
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

    /// The size of the values in bytes, without the keys.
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
