//! What a caller says to create a table.

use std::fmt;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::inspect::first_flaw_in;
use crate::limits::{MAX_ROW_WIDTH, at_most, check_name};
use crate::{DType, Error, Optimizer, Result, TableName, Tensor, WorkerId, seed};

/// A table to create.
///
/// Creating a table that exists with the same layout and kind of optimizer attaches to it and keeps
/// its values and options, so every worker may create the tables that it needs.
#[derive(Clone, Debug)]
pub struct TableSpec {
    pub(crate) name: TableName,
    pub(crate) contents: Contents,
    /// A buffer has none.
    pub(crate) optimizer: Option<Optimizer>,
    pub(crate) expiry: Option<u64>,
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
            optimizer: Some(optimizer.into()),
            expiry: None,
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
            optimizer: Some(optimizer.into()),
            expiry: None,
        }
    }

    /// A tensor that is merged and never optimized, such as the statistics of a batch norm.
    ///
    /// An update of a buffer holds new values, not a gradient. Floats become the weighted mean of
    /// the step's pushes that have them, so an async push replaces them. Integers only rise, to the
    /// largest value pushed.
    pub fn buffer(name: impl Into<TableName>, initial: impl Into<Tensor>) -> Self {
        Self {
            name: name.into(),
            contents: Contents::Dense(initial.into()),
            optimizer: None,
            expiry: None,
        }
    }

    /// Has a row table forget each row once `versions` versions have passed since it was last pushed
    /// or assigned.
    #[must_use]
    pub fn expire_after(self, versions: u64) -> Self {
        Self { expiry: Some(versions), ..self }
    }

    /// Replaces the optimizer, unless the table is a buffer.
    #[must_use]
    pub fn with_optimizer(self, optimizer: impl Into<Optimizer>) -> Self {
        Self { optimizer: self.optimizer.map(|_| optimizer.into()), ..self }
    }

    /// The table's optimizer. A buffer has none.
    pub fn optimizer(&self) -> Option<&Optimizer> {
        self.optimizer.as_ref()
    }

    /// The table's name.
    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// The form of the table's values.
    pub fn layout(&self) -> Layout {
        match &self.contents {
            Contents::Dense(initial) if self.optimizer.is_none() => {
                Layout::Buffer { dtype: initial.dtype(), shape: initial.shape().into() }
            }
            Contents::Dense(initial) => {
                Layout::Dense { dtype: initial.dtype(), shape: initial.shape().into() }
            }
            Contents::Rows { width, .. } => Layout::Rows { width: *width },
        }
    }
}

impl TableSpec {
    /// The bytes of its first values.
    pub(crate) fn bytes(&self) -> u64 {
        if let Contents::Dense(initial) = &self.contents {
            initial.as_bytes().len() as u64
        } else {
            0
        }
    }

    pub(crate) fn check(&self, worker: &WorkerId) -> Result<()> {
        check_name(self.name.as_str())?;
        self.check_options().map_err(|error| error.in_table(&self.name))?;
        let Contents::Dense(initial) = &self.contents else { return Ok(()) };
        first_flaw_in(initial).map_or(Ok(()), |flaw| Err(flaw.at_index(&self.name, worker)))
    }

    fn check_options(&self) -> Result<()> {
        self.optimizer.as_ref().map_or(Ok(()), Optimizer::check)?;
        let problem = match (&self.contents, self.expiry) {
            (Contents::Dense(initial), _)
                if !matches!(initial.dtype(), DType::F32 | DType::F64)
                    && self.optimizer.is_some() =>
            {
                "only f32 and f64 can be optimized; convert other floats, and make integers a buffer"
            }
            (Contents::Dense(_), Some(_)) => "only rows can expire",
            (Contents::Dense(_), None) => return Ok(()),
            (Contents::Rows { .. }, Some(0)) => "a row must outlive at least 1 version",
            (Contents::Rows { width: 0, .. }, _) => "a row needs at least 1 value",
            (Contents::Rows { width, init }, _) => {
                return at_most("values in a row", *width, MAX_ROW_WIDTH).and(init.check());
            }
        };
        Err(Error::invalid(problem))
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

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dense { dtype, shape } => write!(f, "dense {dtype} {shape:?}"),
            Self::Buffer { dtype, shape } => write!(f, "a buffer of {dtype} {shape:?}"),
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

    fn check(self) -> Result<()> {
        let (Self::Uniform { bound: spread, .. } | Self::Normal { deviation: spread, .. }) = self
        else {
            return Ok(());
        };
        if spread >= 0.0 && (spread * spread).is_finite() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the spread of first values must be at least 0 and have a finite square, got {spread:?}"
        )))
    }
}
