//! An edit that has passed validation: a change of a table that bypasses its optimizer.

use std::sync::Arc;

use bytemuck::cast_slice;

use super::Gradient;
use crate::base::{DType, Element, Error, MAX_KEYS, Result, Tensor, at_most};
use crate::table::{KeysByShard, Table, shard_of};

/// What an edit does.
#[derive(Debug)]
pub enum EditOp {
    /// Sets these values, and gives them fresh optimizer state.
    Assign(Gradient),
    /// Sets these values, and keeps the optimizer state of those that are stored.
    Overwrite(Gradient),
    /// Sets optimizer state. A row that is not stored gets its first value.
    SetState {
        /// The state of some records.
        states: States,
        /// How many steps the table's state is from.
        steps: u64,
    },
    /// Sets rows and their optimizer state to what a borrower has made of them.
    Trained {
        /// Each row, followed by its optimizer state.
        records: Gradient,
        /// How many steps that took.
        steps: u64,
    },
    /// Forgets these rows, where they are stored.
    Delete(Keys),
    /// Forgets every row, but not the kept copy.
    Clear,
}

/// Row keys, sorted by shard.
#[derive(Debug)]
pub struct Keys(pub(crate) KeysByShard);

impl Keys {
    /// Those that `shard` holds. They may repeat.
    pub fn of(&self, shard: usize) -> impl Iterator<Item = u64> {
        self.0.of(shard).iter().map(|route| route.key)
    }
}

/// The state of distinct records of one table. Each of several servers gets all of them.
#[derive(Debug)]
pub struct States {
    pub(crate) keys: Arc<[u64]>,
    pub(crate) values: Tensor,
}

impl States {
    pub(crate) fn new(table: &Table, keys: Arc<[u64]>, values: Tensor) -> Result<Self> {
        if table.optimizer().is_none() {
            return Err(table.wrong_kind("given optimizer state"));
        }
        at_most("keys in an edit", keys.len(), MAX_KEYS)?;
        values.check_form(&table.name, table.dtype(), &[keys.len(), table.state_len()])?;
        let mut sorted = keys.to_vec();
        sorted.sort_unstable();
        // A mean square is beyond the range of a gradient long before it is infinite.
        let is_finite = if table.dtype() == DType::F32 {
            values.as_slice::<f32>()?.iter().all(|value| value.is_finite())
        } else {
            values.as_slice::<f64>()?.iter().all(|value| value.is_finite())
        };
        let problem = if sorted.array_windows().any(|[a, b]| a == b) {
            "a key is given its optimizer state twice"
        } else if !is_finite {
            "optimizer state must be finite"
        } else {
            return Ok(Self { keys, values });
        };
        Err(Error::invalid(problem).in_table(&table.name))
    }

    /// Those that `shard` holds, under a row's key or a tile's number among those of the shard. The state of a
    /// short tile has no padding.
    pub fn of<T: Element>(&self, table: &Table, shard: usize) -> impl Iterator<Item = (u64, &[T])> {
        let (place, first_tile, tiles) =
            (table.form.place, table.own_tiles().start, table.tiles(shard));
        let optimizer = table.optimizer().expect("a buffer has no state");
        let states = cast_slice(self.values.as_bytes()).chunks(table.state_len().max(1));
        self.keys.iter().zip(states).filter_map(move |(&key, state)| {
            if table.is_rows() {
                let is_own =
                    place.holder(key) == place.index && shard_of(key, table.shard_count) == shard;
                return is_own.then_some((key, state));
            }
            let tile = key.checked_sub(first_tile).filter(|tile| tiles.contains(tile))?;
            Some((tile - tiles.start, &state[..optimizer.state_len(table.weights_in(tile))]))
        })
    }
}
