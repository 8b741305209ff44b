//! Describes a model's features: the table that each reads, and its place in the output.

use std::fmt::Display;
use std::num::NonZero;
use std::sync::{Arc, LazyLock};

use ps_core::{Error, Result, TableName};
use ps_thread::ScopedThreads;

/// Starting a thread takes about as long as pooling this many values.
const VALUES_A_THREAD: usize = 1 << 18;

/// How a bag's rows become one row. An empty bag gives zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// The sum of the rows, each times its weight if the bags have weights.
    #[default]
    Sum,
    /// The mean of the rows. The padding id does not count.
    Mean,
}

/// One input of a model, which gives each sample a bag of ids.
#[derive(Clone, Debug)]
#[must_use]
pub struct Feature {
    name: Arc<str>,
    table: TableName,
    pub(super) width: usize,
    pub(super) pooling: Pooling,
    pub(super) padding: Option<u64>,
}

impl Feature {
    /// A feature that sums rows of `width` values from the table of the same name.
    pub fn new(name: &str, width: usize) -> Self {
        Self { name: name.into(), table: name.into(), width, pooling: Pooling::Sum, padding: None }
    }

    /// Reads the rows of `table`, which other features may share.
    pub fn table(self, table: impl Into<TableName>) -> Self {
        Self { table: table.into(), ..self }
    }

    /// Sets how a bag's rows are combined.
    pub fn pooling(self, pooling: Pooling) -> Self {
        Self { pooling, ..self }
    }

    /// Sets an id that is left out of every bag, and has no row.
    pub fn padding(self, id: impl Into<Option<u64>>) -> Self {
        Self { padding: id.into(), ..self }
    }

    pub(super) fn invalid(&self, problem: impl Display) -> Error {
        Error::invalid(format!("feature {:?}: {problem}", self.name))
    }
}

/// The features of a model. Each sample's output is the features' pooled rows side by side, in their declared order.
#[derive(Clone, Debug)]
pub struct EmbeddingBagCollection {
    pub(super) features: Arc<[Slot]>,
    /// In the order in which the features first name them.
    pub(super) tables: Arc<[Table]>,
    /// `None` stands for one on each core.
    threads: Option<NonZero<usize>>,
}

/// A feature, with the index of its table and its first column in the output.
#[derive(Debug)]
pub(super) struct Slot {
    pub(super) feature: Feature,
    pub(super) table: usize,
    pub(super) column: usize,
}

#[derive(Debug)]
pub(super) struct Table {
    pub(super) name: TableName,
    pub(super) width: usize,
    /// The indices of the features that read this table.
    pub(super) features: Vec<usize>,
}

impl EmbeddingBagCollection {
    /// Fails if there is no feature, or if features that share a table differ in width.
    pub fn new(features: impl IntoIterator<Item = Feature>) -> Result<Self> {
        let (mut slots, mut tables, mut column) = (Vec::new(), Vec::<Table>::new(), 0_usize);
        for feature in features {
            let Feature { table: name, width, .. } = &feature;
            let table = tables.iter().position(|table| table.name == *name).unwrap_or_else(|| {
                tables.push(Table { name: name.clone(), width: *width, features: Vec::new() });
                tables.len() - 1
            });
            if *width != tables[table].width {
                return Err(feature.invalid(format_args!(
                    "its width is {width}, and another feature of the table \"{name}\" has {}",
                    tables[table].width
                )));
            }
            let end = column.checked_add(*width).filter(|&end| end > column && end < 1 << 32);
            let end =
                end.ok_or_else(|| feature.invalid(format_args!("no row has {width} values")))?;
            tables[table].features.push(slots.len());
            slots.push(Slot { feature, table, column });
            column = end;
        }
        if slots.is_empty() {
            return Err(Error::invalid("a collection needs at least one feature"));
        }
        Ok(Self { features: slots.into(), tables: tables.into(), threads: None })
    }

    /// Sets the most threads that a pass may use. Default: one for each core.
    #[must_use]
    pub fn threads(self, threads: NonZero<usize>) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The number of values in each sample's output.
    pub fn width(&self) -> usize {
        self.features.last().map_or(0, |last| last.column + last.feature.width)
    }

    /// The threads that are worth starting for a pass over this many `values`.
    pub(super) fn threads_for(&self, values: usize) -> ScopedThreads {
        // Counting the cores reads files, so it is done once.
        static CORES: LazyLock<ScopedThreads> = LazyLock::new(ScopedThreads::default);
        let worthwhile = NonZero::<usize>::MIN.saturating_add(values / VALUES_A_THREAD);
        ScopedThreads(self.threads.unwrap_or_else(|| CORES.0).min(worthwhile))
    }

    pub(super) fn check_feature_count(&self, what: &str, count: usize) -> Result<()> {
        let expected = self.features.len();
        if count == expected {
            return Ok(());
        }
        Err(Error::invalid(format!("expected the {what} of {expected} features, got {count}")))
    }
}
