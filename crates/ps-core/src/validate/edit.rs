//! An edit that has passed validation: a change of a table that bypasses its optimizer.

use std::sync::Arc;

use bytemuck::cast_slice;

use super::Gradient;
use crate::base::{DType, Element, Error, MAX_KEYS, Result, Tensor, at_most};
use crate::table::{KeysByShard, Table};

/// What an edit does.
#[derive(Clone, Debug)]
pub enum EditOp {
    /// Sets weights, and resets their optimizer state.
    Assign(Gradient),
    /// Sets weights, and keeps any optimizer state that they have.
    Overwrite(Gradient),
    /// Sets optimizer state. A row that is not stored yet is initialized first.
    SetState {
        /// The optimizer state of some rows or tiles.
        states: States,
        /// The optimizer's new step count.
        steps: u64,
    },
    /// Sets rows and their optimizer state to the values that a worker trained while it borrowed them.
    Trained {
        /// Each row, followed by its optimizer state.
        records: Gradient,
        /// How many training steps the worker ran.
        steps: u64,
    },
    /// Deletes these rows. Keys that are not stored are ignored.
    Delete(Keys),
    /// Deletes every live row. The kept copy stays.
    Clear,
    /// Has rows expire early, to make room for a push to other tables.
    Expire {
        /// The rows that were last written by this version leave. 0 stands for none.
        through: u64,
    },
}

impl EditOp {
    /// How many rows the edit sets, each of which may be new.
    pub(crate) fn rows_written(&self) -> usize {
        match self {
            Self::Assign(values)
            | Self::Overwrite(values)
            | Self::Trained { records: values, .. } => values.row_count(),
            Self::SetState { states, .. } => states.keys.len(),
            Self::Delete(_) | Self::Clear | Self::Expire { .. } => 0,
        }
    }
}

/// Row keys, grouped by shard.
#[derive(Clone, Debug)]
pub struct Keys(pub(crate) KeysByShard);

impl Keys {
    /// The keys that belong to `shard`. They may repeat.
    pub fn of(&self, shard: usize) -> impl Iterator<Item = u64> {
        self.0.of(shard).iter().map(|route| route.key)
    }
}

/// The optimizer state of distinct rows or tiles of one table. A server of a group picks out its own.
#[derive(Clone, Debug)]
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
        // The range check for gradients does not apply: a valid mean of squares can be far beyond that range.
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

    /// The states that belong to `shard`, each with its row key or its tile's index within the shard. The state of a
    /// short last tile has no padding.
    pub fn of<T: Element>(&self, table: &Table, shard: usize) -> impl Iterator<Item = (u64, &[T])> {
        let (place, first_tile, tiles) =
            (table.schema.place, table.own_tiles().start, table.tiles(shard));
        let optimizer = table.optimizer().expect("a buffer has no state");
        let states = cast_slice(self.values.as_bytes()).chunks(table.state_len().max(1));
        self.keys.iter().zip(states).filter_map(move |(&key, state)| {
            if table.is_rows() {
                let is_own =
                    place.holder(key) == place.index && table.placement.shard_of(key) == shard;
                return is_own.then_some((key, state));
            }
            let tile = key.checked_sub(first_tile).filter(|tile| tiles.contains(tile))?;
            Some((tile - tiles.start, &state[..optimizer.state_len(table.weights_in(tile))]))
        })
    }
}
