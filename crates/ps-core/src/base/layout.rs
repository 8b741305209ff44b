//! Whether a table is a tensor, a buffer or rows under keys.

use std::fmt;

use super::DType;

/// The form of a table's values.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// One tensor.
    Dense {
        /// The type of its values.
        dtype: DType,
        /// Its shape.
        shape: Vec<usize>,
    },
    /// One tensor that is merged, and never optimized.
    Buffer {
        /// The type of its values.
        dtype: DType,
        /// Its shape.
        shape: Vec<usize>,
    },
    /// `f32` rows under `u64` keys.
    Rows {
        /// The values in a row.
        width: usize,
    },
}

impl Layout {
    /// The values of a tensor. Rows have none.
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
