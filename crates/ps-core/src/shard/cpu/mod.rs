//! The backend that keeps weights in main memory and steps them with SIMD kernels.

mod buffer;
mod records;
mod rows;
mod scratch;
mod tiles;

use std::collections::BTreeMap;
use std::sync::Arc;

use fearless_simd::{Level, dispatch};

use self::rows::Rows;
use self::scratch::Scratch;
use self::tiles::Tiles;
use super::{Backend, BackendError, Operation, RowCounts, TableEdit, TableStep};
use crate::base::{DType, Float, Tensor};
use crate::hardware::SimdLevel;
use crate::optimizer::Kernel;
use crate::table::{Edition, Piece, Record, Sink, Table, TableId};
use crate::validate::{Fetch, Listing, Part};

/// One shard's weights in main memory.
#[derive(Debug)]
pub struct CpuBackend {
    shard: usize,
    level: SimdLevel,
    stores: Stores,
    scratch: Scratch,
}

#[derive(Debug)]
struct Stores {
    shard: usize,
    seed: u64,
    all: BTreeMap<(TableId, Edition), Store>,
}

#[derive(Debug)]
enum Store {
    Tiles(Tiles),
    Rows(Box<Rows>),
}

impl Store {
    fn load(&mut self, record: Record<'_>) {
        match self {
            Self::Tiles(tiles) => tiles.load(record),
            Self::Rows(rows) => rows.load(record),
        }
    }
}

impl CpuBackend {
    /// The backend of shard number `shard`. `seed` varies the hashing of keys, and never a result.
    pub fn new(shard: usize, level: SimdLevel, seed: u64) -> Self {
        Self {
            shard,
            level,
            stores: Stores { shard, seed, all: BTreeMap::new() },
            scratch: Scratch::new(seed),
        }
    }

    /// Frees one edition of a table. A backend that leaves its kept copies to this one does so
    /// before it loads the next.
    pub fn forget(&mut self, table: &Table, edition: Edition) {
        self.stores.all.remove(&(table.id, edition));
    }
}

impl Stores {
    fn empty(&self, table: &Table, edition: Edition) -> Store {
        if table.is_rows() {
            Store::Rows(Box::new(Rows::new(table, edition, self.seed)))
        } else {
            Store::Tiles(Tiles::new(table, edition, self.shard))
        }
    }

    /// A store is made at its first use. The kept copy of a shard that had no rows has none before.
    fn get(&mut self, table: &Table, edition: Edition) -> &mut Store {
        let key = (table.id, edition);
        if !self.all.contains_key(&key) {
            self.all.insert(key, self.empty(table, edition));
        }
        self.all.get_mut(&key).expect("just made")
    }
}

impl Backend for CpuBackend {
    fn create(&mut self, table: &Arc<Table>, initial: Option<&Tensor>) -> Result<(), BackendError> {
        let shard = self.shard;
        if let (Store::Tiles(tiles), Some(initial)) =
            (self.stores.get(table, Edition::Live), initial)
        {
            tiles.assign(table, table.part(initial, shard));
        }
        Ok(())
    }

    fn remove(&mut self, table: &Table) -> Result<(), BackendError> {
        self.forget(table, Edition::Kept);
        if let Some(Store::Rows(rows)) = self.stores.all.remove(&(table.id, Edition::Live)) {
            table.count_rows(RowCounts::default(), rows.counts());
        }
        Ok(())
    }

    fn step(&mut self, step: &TableStep, fetches: &[&Fetch]) -> Result<(), BackendError> {
        let (shard, level, table) = (self.shard, self.level, &*step.table);
        let scratch = &mut self.scratch;
        match self.stores.get(table, Edition::Live) {
            Store::Rows(rows) => rows.step(kernel(step, level)?, step, shard, scratch),
            Store::Tiles(tiles) if table.optimizer.is_none() => tiles.merge(step, shard),
            Store::Tiles(tiles) => table.count_diverged(
                shard,
                if table.dtype() == DType::F32 {
                    tiles.step::<f32>(kernel(step, level)?, step, shard, fetches, &mut scratch.tile)
                } else {
                    tiles.step::<f64>(kernel(step, level)?, step, shard, fetches, &mut scratch.tile)
                },
            ),
        }
        Ok(())
    }

    fn edit(&mut self, edit: &TableEdit) -> Result<(), BackendError> {
        let (shard, table) = (self.shard, &*edit.table);
        match (self.stores.get(table, Edition::Live), &edit.operation) {
            (Store::Rows(rows), _) => rows.edit(edit, shard),
            (Store::Tiles(tiles), Operation::Assign(values)) => {
                tiles.assign(table, values.dense_bytes(shard))
            }
            (Store::Tiles(tiles), Operation::Overwrite(values)) => {
                tiles.overwrite(values.dense_bytes(shard))
            }
            (Store::Tiles(tiles), Operation::SetState { states, .. })
                if table.dtype() == DType::F32 =>
            {
                tiles.set_state::<f32>(table, shard, states)
            }
            (Store::Tiles(tiles), Operation::SetState { states, .. }) => {
                tiles.set_state::<f64>(table, shard, states)
            }
            _ => unreachable!("only rows are deleted"),
        }
        Ok(())
    }

    fn keep(&mut self, table: &Table) -> Result<(), BackendError> {
        self.forget(table, Edition::Kept);
        let mut kept = self.stores.empty(table, Edition::Kept);
        match self.stores.get(table, Edition::Live) {
            Store::Tiles(tiles) => tiles.weights().for_each(|record| kept.load(record)),
            Store::Rows(rows) => rows.weights().for_each(|record| kept.load(record)),
        }
        self.stores.all.insert((table.id, Edition::Kept), kept);
        Ok(())
    }

    fn finish(&mut self, fetches: &[&Fetch]) -> Result<(), BackendError> {
        for fetch in fetches {
            let Some(part) = fetch.claim(self.shard) else { continue };
            match (self.stores.get(&fetch.table, fetch.edition()), part) {
                (Store::Tiles(tiles), Part::Dense(out)) => tiles.read(out),
                (Store::Rows(rows), Part::Rows(out)) => {
                    rows.read(fetch, out, &mut self.scratch.slots)
                }
                _ => unreachable!("validation matches a read to its table"),
            }
        }
        self.scratch.trim();
        Ok(())
    }

    fn list(&mut self, listing: &Listing) -> Result<(), BackendError> {
        let Store::Rows(rows) = self.stores.get(&listing.table, Edition::Live) else {
            unreachable!("only rows are scanned")
        };
        rows.list(listing);
        Ok(())
    }

    fn save(&mut self, table: &Table, sink: &mut dyn Sink) -> Result<(), BackendError> {
        for (&(_, edition), store) in
            self.stores.all.range_mut((table.id, Edition::Live)..=(table.id, Edition::Kept))
        {
            match store {
                Store::Tiles(tiles) => tiles.save(table, edition, self.shard, sink),
                Store::Rows(rows) => rows.save(table, edition, sink),
            }
        }
        Ok(())
    }

    fn load(&mut self, table: &Table, piece: Piece<'_>) -> Result<(), BackendError> {
        let records = piece.of(table, self.shard);
        match self.stores.get(table, piece.edition) {
            Store::Rows(rows) if piece.edition == Edition::Live => {
                let before = rows.counts();
                records.for_each(|record| rows.load(record));
                table.count_rows(rows.counts(), before);
            }
            store => records.for_each(|record| store.load(record)),
        }
        Ok(())
    }
}

fn kernel<T: Float>(step: &TableStep, level: SimdLevel) -> crate::base::Result<Kernel<T>> {
    let optimizer = step.table.optimizer().expect("only a buffer has no optimizer");
    Ok(Kernel::with_rates(optimizer, step.rates, step.number)?.level(level))
}

/// `sum += scale * values`. It rounds twice at every instruction level, so all give the same bits.
fn add_scaled<T: Float>(sum: &mut [T], scale: f64, values: &[T]) {
    let scale = T::from_f64(scale);
    dispatch!(Level::new(), _ => {
        for (total, &value) in sum.iter_mut().zip(values) {
            *total += scale * value;
        }
    });
}
