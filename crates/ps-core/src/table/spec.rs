//! What a caller says to create a table.

use std::fmt::{self, Write};
use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use serde_json::{Value, json};

use crate::base::{
    DType, Error, MAX_ROW_WIDTH, MAX_TENSOR_LEN, Place, Result, TableName, Tensor, WorkerId,
    at_most, check_name, seed,
};
use crate::optimizer::{Optimizer, TILE_LEN};
use crate::protocol::{Alteration, Expiry, TableStats};

/// A table to create.
///
/// Creating a table that exists with the same layout and options attaches to it and keeps its values, so
/// every worker may create the tables that it needs. Only the [`Rates`](crate::Rates) may differ.
#[derive(Clone, Debug)]
pub struct TableSpec {
    pub(crate) form: TableSchema,
    /// A row table has none.
    pub(crate) initial: Option<Tensor>,
}

/// All about a table but its values.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableSchema {
    pub(crate) name: TableName,
    pub(crate) layout: Layout,
    /// A buffer has none.
    pub(crate) optimizer: Option<Optimizer>,
    pub(crate) init: RowInit,
    pub(crate) expiry: Option<u64>,
    /// Which part of it the server holds. `layout` is that of the whole.
    pub(crate) place: Place,
    /// If it has been renamed, the name that its first rows and its servers' ranges still derive from.
    pub(crate) origin: Option<TableName>,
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
            form: TableSchema::new(name.into(), layout, Some(optimizer.into())),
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
        let form = TableSchema::new(name.into(), Layout::Rows { width }, Some(optimizer.into()));
        Self { form: TableSchema { init, ..form }, initial: None }
    }

    /// A tensor that is merged and never optimized, such as the statistics of a batch norm.
    ///
    /// An update of a buffer holds new values, not a gradient. Floats become the weighted mean of
    /// the step's pushes that have them, so an async push replaces them. Integers only rise, to the
    /// largest value pushed.
    pub fn buffer(name: impl Into<TableName>, initial: impl Into<Tensor>) -> Self {
        let initial = initial.into();
        let layout = Layout::Buffer { dtype: initial.dtype(), shape: initial.shape().into() };
        Self { form: TableSchema::new(name.into(), layout, None), initial: Some(initial) }
    }

    /// Has a row table forget each row once `versions` versions have passed since it was last pushed
    /// or assigned.
    #[must_use]
    pub fn expire_after(mut self, versions: u64) -> Self {
        self.form.expiry = Some(versions);
        self
    }

    /// Replaces the optimizer, unless the table is a buffer.
    #[must_use]
    #[doc(hidden)]
    pub fn with_optimizer(mut self, optimizer: impl Into<Optimizer>) -> Self {
        self.form.optimizer = self.form.optimizer.map(|_| optimizer.into());
        self
    }

    /// Says that its first values are only one server's part of a tensor of this shape.
    #[doc(hidden)]
    #[must_use]
    pub fn part_of(mut self, whole: Vec<usize>) -> Self {
        if let Layout::Dense { shape, .. } | Layout::Buffer { shape, .. } = &mut self.form.layout {
            *shape = whole;
        }
        self
    }

    /// The table's optimizer. A buffer has none.
    pub fn optimizer(&self) -> Option<&Optimizer> {
        self.form.optimizer.as_ref()
    }

    /// The table's name.
    pub fn name(&self) -> &TableName {
        &self.form.name
    }

    /// The form of the table's values.
    pub fn layout(&self) -> Layout {
        self.form.layout.clone()
    }

    /// The first values of a dense table or a buffer.
    pub fn initial(&self) -> Option<&Tensor> {
        self.initial.as_ref()
    }

    /// How the rows of a row table start.
    pub fn row_init(&self) -> RowInit {
        self.form.init
    }

    /// How many versions a row outlives its last write, if rows expire.
    pub fn expiry(&self) -> Option<u64> {
        self.form.expiry
    }

    /// Writes the value that row `key` of a row table has until it is pushed.
    pub fn first_row(&self, key: u64, row: &mut [f32]) {
        self.form.init.fill(self.form.name_seed(), key, row);
    }

    /// The bytes of its first values.
    pub(crate) fn bytes(&self) -> u64 {
        self.initial.as_ref().map_or(0, |initial| initial.as_bytes().len() as u64)
    }

    pub(crate) fn check(&self, worker: &WorkerId) -> Result<()> {
        self.form.check()?;
        if let (Some(initial), Layout::Dense { dtype, shape } | Layout::Buffer { dtype, shape }) =
            (&self.initial, self.form.own_layout())
        {
            initial.check_form(self.name(), dtype, &shape)?;
            initial.check_values(self.name(), worker)?;
        }
        Ok(())
    }
}

impl TableSchema {
    fn new(name: TableName, layout: Layout, optimizer: Option<Optimizer>) -> Self {
        Self {
            name,
            layout,
            optimizer,
            init: RowInit::Zeros,
            expiry: None,
            place: Place::default(),
            origin: None,
        }
    }

    /// The form of a table that a server has described, as far as checking requests needs it.
    pub(crate) fn described(
        TableStats { name, layout, optimizer, origin, .. }: &TableStats,
    ) -> Self {
        Self { origin: origin.clone(), ..Self::new(name.clone(), layout.clone(), *optimizer) }
    }

    /// Fails unless a table that is created as `requested` may attach to this one.
    pub(crate) fn check_same(&self, requested: &Self) -> Result<()> {
        let kind = |form: &Self| match form.optimizer {
            Some(optimizer) => format!("{} with {}", form.layout, optimizer.name()),
            None => form.layout.to_string(),
        };
        let (mut existing, mut wanted) = (kind(self), kind(requested));
        if existing == wanted {
            for ((name, ours), (_, theirs)) in self.fixed_options().zip(requested.fixed_options()) {
                if ours != theirs {
                    let _ = write!(existing, ", {name} {ours}")
                        .and(write!(wanted, ", {name} {theirs}"));
                }
            }
        }
        if existing == wanted {
            return Ok(());
        }
        Err(Error::TableConflict { table: self.name.clone(), existing, requested: wanted })
    }

    /// The options that no step can set, by name.
    fn fixed_options(&self) -> impl Iterator<Item = (String, Value)> {
        let optimizer = self.optimizer.map(|optimizer| json!(optimizer)[optimizer.name()].take());
        let mut options =
            optimizer.and_then(|options| options.as_object().cloned()).unwrap_or_default();
        options
            .retain(|name, _| !["learning_rate", "beta1", "weight_decay"].contains(&name.as_str()));
        // A step can set any momentum, if the table has the state for it.
        options.entry("momentum").and_modify(|value| *value = json!(value.as_f64() > Some(0.0)));
        options
            .into_iter()
            .chain([("init".into(), json!(self.init)), ("expire_after".into(), json!(self.expiry))])
    }

    /// The form with the options of `alteration`.
    pub(crate) fn altered(
        &self,
        Alteration { optimizer, init, expiry }: Alteration,
    ) -> Result<Self> {
        let expiry = match expiry {
            None => self.expiry,
            Some(Expiry::Never) => None,
            Some(Expiry::After(versions)) => Some(versions),
        };
        let altered = Self {
            optimizer: optimizer.or(self.optimizer),
            init: init.unwrap_or(self.init),
            expiry,
            ..self.clone()
        };
        altered.check()?;
        let problem = if init.is_some() && !matches!(self.layout, Layout::Rows { .. }) {
            "only rows have an init; assign a tensor its values"
        } else if altered.record_len() != self.record_len() {
            "row-wise Adagrad divides a tensor in its own way; pull the tensor, drop it and create it anew"
        } else {
            return Ok(altered);
        };
        Err(Error::invalid(problem).in_table(&self.name))
    }

    /// The values that share one slice of optimizer state. It is the same on each of several servers.
    pub(crate) fn record_len(&self) -> usize {
        match (&self.layout, self.optimizer) {
            (Layout::Rows { width }, _) => *width,
            (Layout::Dense { shape, .. }, Some(optimizer)) => optimizer.record_len(shape),
            (layout, _) => layout.dense_len().clamp(1, TILE_LEN),
        }
    }

    /// The values of a tensor that the server at `place` holds. Stored tables depend on it.
    pub(crate) fn range(&self, Place { index, count, .. }: Place) -> Range<usize> {
        let (len, tile) = (self.layout.dense_len(), self.record_len());
        // Small tables take turns over the servers.
        let turn = (index + (self.name_seed() % count as u64) as usize) % count;
        let start = |turn: usize| (len.div_ceil(tile) * turn / count * tile).min(len);
        start(turn)..start(turn + 1)
    }

    /// The form of the server's own values. One of several holds a flat range of a tensor.
    pub(crate) fn own_layout(&self) -> Layout {
        let mut layout = self.layout.clone();
        if let Layout::Dense { shape, .. } | Layout::Buffer { shape, .. } = &mut layout
            && !self.place.is_alone()
        {
            *shape = vec![self.range(self.place).len()];
        }
        layout
    }

    pub(crate) fn name_seed(&self) -> u64 {
        seed::derive_named(0, self.origin.as_ref().unwrap_or(&self.name).as_str())
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_name(self.name.as_str())?;
        self.place.check()?;
        self.check_options().map_err(|error| error.in_table(&self.name))
    }

    fn check_options(&self) -> Result<()> {
        self.optimizer.as_ref().map_or(Ok(()), Optimizer::check)?;
        let problem = match (&self.layout, self.expiry) {
            (layout, _) if matches!(layout, Layout::Buffer { .. }) != self.optimizer.is_none() => {
                "every table but a buffer has an optimizer"
            }
            (Layout::Dense { dtype, .. }, _) if !matches!(dtype, DType::F32 | DType::F64) => {
                "only f32 and f64 can be optimized; convert other floats, and make integers a buffer"
            }
            (Layout::Dense { .. } | Layout::Buffer { .. }, Some(_)) => "only rows can expire",
            (Layout::Dense { shape, .. } | Layout::Buffer { shape, .. }, None) => {
                let len =
                    shape.iter().fold(1_u64, |len, &side| len.saturating_mul(side.max(1) as u64));
                return at_most("values in a tensor", len, MAX_TENSOR_LEN);
            }
            (Layout::Rows { .. }, Some(0)) => "a row must outlive at least 1 version",
            (Layout::Rows { width: 0 }, _) => "a row needs at least 1 value",
            (Layout::Rows { width }, _) => {
                return at_most("values in a row", *width, MAX_ROW_WIDTH).and(self.init.check());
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

    pub(crate) fn check(self) -> Result<()> {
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
