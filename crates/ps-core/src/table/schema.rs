//! Defines a table's schema, and the rules for checking, comparing and altering schemas.

use std::fmt::Write;
use std::ops::Range;

use serde_json::{Value, json};

use super::placement::share;
use super::{Alteration, RowFormat, RowInit, TableOptions};
use crate::base::{
    DType, Error, Layout, MAX_ROW_WIDTH, MAX_TENSOR_LEN, Place, Result, TableName, at_most,
    check_name, seed,
};
use crate::optimizer::{Optimizer, TILE_LEN};

/// A tensor of fewer values is not worth a call to every server.
const LEAST_SPLIT_VALUES: usize = 1 << 16;

/// Everything about a table except its values.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableSchema {
    pub(crate) name: TableName,
    pub(crate) layout: Layout,
    /// `None` for a buffer.
    pub(crate) optimizer: Option<Optimizer>,
    pub(crate) init: RowInit,
    pub(crate) options: TableOptions,
    /// Decides which part of the table this server holds. `layout` describes the whole table.
    pub(crate) place: Place,
    /// In a group, the server that holds a small tensor whole. Other tables are split over all servers.
    pub(crate) home: Option<usize>,
    /// If the table has been renamed, its original name, which still seeds its initial rows and its split over servers.
    pub(crate) origin: Option<TableName>,
}

impl TableSchema {
    pub(crate) fn new(name: TableName, layout: Layout, optimizer: Option<Optimizer>) -> Self {
        Self {
            name,
            layout,
            optimizer,
            init: RowInit::Zeros,
            options: TableOptions::default(),
            place: Place::default(),
            home: None,
            origin: None,
        }
    }

    /// Fails unless a request to create the table as `requested` may attach to this existing table.
    pub(crate) fn check_same(&self, requested: &Self) -> Result<()> {
        let kind = |schema: &Self| match schema.optimizer {
            Some(optimizer) => format!("{} with {}", schema.layout, optimizer.name()),
            None => schema.layout.to_string(),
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

    /// The names and values of the options that a step cannot override.
    fn fixed_options(&self) -> impl Iterator<Item = (String, Value)> {
        let optimizer = self.optimizer.map(|optimizer| json!(optimizer)[optimizer.name()].take());
        let mut options =
            optimizer.and_then(|options| options.as_object().cloned()).unwrap_or_default();
        options
            .retain(|name, _| !["learning_rate", "beta1", "weight_decay"].contains(&name.as_str()));
        // A step can set any momentum if the table has a momentum buffer, so compare only whether there is a buffer.
        options.entry("momentum").and_modify(|value| *value = json!(value.as_f64() > Some(0.0)));
        options.into_iter().chain([("init".into(), json!(self.init))]).chain(self.options.by_name())
    }

    /// The schema with the options of `alteration` applied.
    pub(crate) fn altered(&self, alteration: Alteration) -> Result<Self> {
        let Alteration { optimizer, init, .. } = alteration;
        let altered = Self {
            optimizer: optimizer.or(self.optimizer),
            init: init.unwrap_or(self.init),
            options: self.options.altered(&alteration),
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

    /// The number of weights in a record, which is the unit of optimizer state. All servers of a group agree on this
    /// number.
    pub(crate) fn record_len(&self) -> usize {
        match (&self.layout, self.optimizer) {
            (Layout::Rows { width }, _) => *width,
            (Layout::Dense { shape, .. }, Some(optimizer)) => optimizer.record_len(shape),
            (layout, _) => layout.dense_len().clamp(1, TILE_LEN),
        }
    }

    /// The range of a tensor's values that the server at a place holds. Stored tables depend on this mapping, so it
    /// must not change.
    pub(crate) fn range(&self, Place { index, count, .. }: Place) -> Range<usize> {
        let (len, tile) = (self.layout.dense_len(), self.record_len());
        if let Some(home) = self.home {
            return 0..if index == home { len } else { 0 };
        }
        // Rotate by the name's hash, so that small tables spread over the servers.
        let turn = (index + (self.name_seed() % count as u64) as usize) % count;
        let start = |turn: usize| (len.div_ceil(tile) * turn / count * tile).min(len);
        start(turn)..start(turn + 1)
    }

    /// Whether the server at `place` holds a part of the table.
    pub(crate) fn is_held_at(&self, place: Place) -> bool {
        matches!(self.layout, Layout::Rows { .. }) || !self.range(place).is_empty()
    }

    /// The layout of this server's part of the table. A server in a group holds a flat range of a tensor.
    pub(crate) fn own_layout(&self) -> Layout {
        let mut layout = self.layout.clone();
        if let Layout::Dense { shape, .. } | Layout::Buffer { shape, .. } = &mut layout
            && !self.place.is_alone()
        {
            *shape = vec![self.range(self.place).len()];
        }
        layout
    }

    /// Gives a small tensor the server whose `loads` of such tensors is lowest, and adds to that load.
    pub(crate) fn choose_home(&mut self, loads: &mut [usize]) {
        let len = self.layout.dense_len();
        let is_small = (1..LEAST_SPLIT_VALUES).contains(&len) && loads.len() > 1;
        self.home = (0..loads.len()).min_by_key(|&server| loads[server]).filter(|_| is_small);
        self.home.inspect(|&home| loads[home] += len);
    }

    pub(crate) fn row_format(&self) -> RowFormat {
        RowFormat { width: self.record_len(), dtype: self.options.dtype.unwrap_or_default() }
    }

    /// This server's share of the table's `max_rows`.
    pub(crate) fn own_max_rows(&self) -> Option<u64> {
        self.options.max_rows.map(|rows| share(rows, self.place.index, self.place.count))
    }

    pub(crate) fn name_seed(&self) -> u64 {
        seed::derive_named(0, self.origin.as_ref().unwrap_or(&self.name).as_str())
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_name(self.name.as_str())?;
        self.place.check()?;
        self.home.map_or(Ok(()), |index| Place { index, ..self.place }.check())?;
        self.check_options().map_err(|error| error.in_table(&self.name))
    }

    fn check_options(&self) -> Result<()> {
        self.optimizer.as_ref().map_or(Ok(()), Optimizer::check)?;
        let problem = match &self.layout {
            layout if matches!(layout, Layout::Buffer { .. }) != self.optimizer.is_none() => {
                "every table but a buffer has an optimizer"
            }
            Layout::Dense { dtype, .. } if !matches!(dtype, DType::F32 | DType::F64) => {
                "only f32 and f64 can be optimized; convert other floats, and make integers a buffer"
            }
            Layout::Dense { .. } | Layout::Buffer { .. }
                if self.options != TableOptions::default() =>
            {
                "only rows can expire, or take any other option of a row table"
            }
            Layout::Dense { shape, .. } | Layout::Buffer { shape, .. } => {
                let len =
                    shape.iter().fold(1_u64, |len, &side| len.saturating_mul(side.max(1) as u64));
                return at_most("values in a tensor", len, MAX_TENSOR_LEN);
            }
            Layout::Rows { width: 0 } => "a row needs at least 1 value",
            Layout::Rows { width } => {
                self.options.check()?;
                return at_most("values in a row", *width, MAX_ROW_WIDTH).and(self.init.check());
            }
        };
        Err(Error::invalid(problem))
    }
}
