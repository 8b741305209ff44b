//! What a caller says to create a table.

use std::fmt;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::{DType, Optimizer, TableName, Tensor, seed};

/// A table to create.
///
/// Creating a table that exists with the same layout and kind of optimizer attaches to it and keeps
/// its values and options, so every worker may create the tables that it needs.
#[derive(Clone, Debug)]
pub struct TableSpec {
    pub(crate) name: TableName,
    pub(crate) contents: Contents,
    pub(crate) optimizer: Optimizer,
}

#[derive(Clone, Debug)]
pub(crate) enum Contents {
    Dense(Tensor),
    Rows { width: usize, init: RowInit },
}

impl TableSpec {
    /// A shaped `f32` or `f64` tensor that starts as `initial`.
    pub fn dense(
        name: impl Into<TableName>,
        initial: impl Into<Tensor>,
        optimizer: impl Into<Optimizer>,
    ) -> Self {
        Self {
            name: name.into(),
            contents: Contents::Dense(initial.into()),
            optimizer: optimizer.into(),
        }
    }

    /// Rows of `width` `f32` values under any `u64` key. A row takes memory once it is pushed.
    pub fn rows(
        name: impl Into<TableName>,
        width: usize,
        init: RowInit,
        optimizer: impl Into<Optimizer>,
    ) -> Self {
        Self {
            name: name.into(),
            contents: Contents::Rows { width, init },
            optimizer: optimizer.into(),
        }
    }

    /// The table's name.
    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// The form of the table's values.
    pub fn layout(&self) -> Layout {
        match &self.contents {
            Contents::Dense(initial) => {
                Layout::Dense { dtype: initial.dtype(), shape: initial.shape().into() }
            }
            Contents::Rows { width, .. } => Layout::Rows { width: *width },
        }
    }
}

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
    /// `f32` rows under `u64` keys.
    Rows {
        /// The values in a row.
        width: usize,
    },
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dense { dtype, shape } => write!(f, "dense {dtype} {shape:?}"),
            Self::Rows { width } => write!(f, "rows of {width}"),
        }
    }
}

/// The value of a row that has not been pushed: a function of the seed, the table's name and the key.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum RowInit {
    /// All zeros.
    #[default]
    Zeros,
    /// Uniform between `-bound` and `bound`.
    Uniform {
        /// The largest magnitude.
        bound: f32,
        /// Picks the random values.
        seed: u64,
    },
    /// Normal around 0.
    Normal {
        /// The standard deviation.
        deviation: f32,
        /// Picks the random values.
        seed: u64,
    },
}

impl RowInit {
    /// Writes the first value of row `key`, for the table whose name gave `table_seed`.
    pub(crate) fn fill(self, table_seed: u64, key: u64, row: &mut [f32]) {
        let generator = |seed| {
            Xoshiro256PlusPlus::seed_from_u64(seed::derive(seed::derive(seed, table_seed), key))
        };
        match self {
            Self::Zeros => row.fill(0.0),
            Self::Uniform { bound, seed } => {
                let mut random = generator(seed);
                row.fill_with(|| bound * (2.0 * random.random::<f32>() - 1.0));
            }
            Self::Normal { deviation, seed } => {
                let mut random = generator(seed);
                row.fill_with(|| deviation * random.sample::<f32, _>(StandardNormal));
            }
        }
    }

    pub(crate) fn check(self) -> crate::Result<()> {
        let (Self::Uniform { bound: spread, .. } | Self::Normal { deviation: spread, .. }) = self
        else {
            return Ok(());
        };
        if spread >= 0.0 && (spread * spread).is_finite() {
            return Ok(());
        }
        Err(crate::Error::invalid(format!(
            "the spread of first values must be at least 0 and have a finite square, got {spread:?}"
        )))
    }
}
