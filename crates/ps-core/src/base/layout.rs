//! Describes a table's kind (dense table, buffer or row table), dtype and shape.

use std::fmt;

use super::DType;

/// The kind, dtype and shape of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// A dense table: one tensor that an optimizer updates.
    Dense {
        /// The tensor's dtype.
        dtype: DType,
        /// The tensor's shape.
        shape: Vec<usize>,
    },
    /// A buffer: one tensor whose updates are merged, and that no optimizer updates.
    Buffer {
        /// The tensor's dtype.
        dtype: DType,
        /// The tensor's shape.
        shape: Vec<usize>,
    },
    /// A row table: `f32` rows under `u64` keys.
    Rows {
        /// The number of values in a row.
        width: usize,
    },
}

impl Layout {
    /// The number of values in a dense table or a buffer, and 0 for a row table.
    pub(crate) fn dense_len(&self) -> usize {
        match self {
            Self::Dense { shape, .. } | Self::Buffer { shape, .. } => shape.iter().product(),
            Self::Rows { .. } => 0,
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dense { dtype, shape } => write!(f, "dense {dtype} {shape:?}"),
            Self::Buffer { dtype, shape } => write!(f, "a buffer of {dtype} {shape:?}"),
            Self::Rows { width } => write!(f, "rows of {width}"),
        }
    }
}
