//! The backend that keeps weights in main memory and steps them with SIMD kernels.

mod buffer;
mod rows;
mod scratch;
mod tiles;

use std::collections::BTreeMap;
use std::sync::Arc;

use fearless_simd::{Level, dispatch};

use self::rows::Rows;
use self::scratch::Scratch;
use self::tiles::Tiles;
use super::backend::{Backend, BackendError, TableEdit, TableStep};
use crate::base::{DType, Float, Tensor};
use crate::hardware::SimdLevel;
use crate::optimizer::Kernel;
use crate::table::{Record, RecordBatch, RowCounts, Sink, Table, TableCopy, TableId};
use crate::validate::{EditOp, Part, ValidatedRead, ValidatedScan};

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
    all: BTreeMap<(TableId, TableCopy), Store>,
}

#[derive(Debug)]
enum Store {
    Tiles(Tiles),
    Rows(Box<Rows>),
}

impl Store {
    fn load(&mut self, table: &Table, record: Record<'_>) {
        match self {
            Self::Tiles(tiles) => tiles.load(record),
            Self::Rows(rows) => rows.load(table, record),
        }
    }
}

impl CpuBackend {
    /// The backend of shard number `shard`. `seed` varies the hashing of keys, and never a result.
    pub fn new(shard: usize, level: SimdLevel, seed: u64) -> Self {
        let stores = Stores { shard, seed, all: BTreeMap::new() };
        Self { shard, level, stores, scratch: Scratch::new(seed) }
    }

    /// Frees one copy of a table. A backend that stores its kept copies in a `CpuBackend` calls this before it loads a
    /// new kept copy.
    pub fn forget(&mut self, table: &Table, copy: TableCopy) {
        self.stores.all.remove(&(table.id, copy));
    }
}

impl Stores {
    fn empty(&self, table: &Table, copy: TableCopy) -> Store {
        if table.is_rows() {
            Store::Rows(Box::new(Rows::new(table, copy, self.seed)))
        } else {
            Store::Tiles(Tiles::new(table, copy, self.shard))
        }
    }

    /// Creates the store on first use: a shard that had no rows has loaded no store for the kept copy.
    fn get(&mut self, table: &Table, copy: TableCopy) -> &mut Store {
        let key = (table.id, copy);
        if !self.all.contains_key(&key) {
            self.all.insert(key, self.empty(table, copy));
        }
        self.all.get_mut(&key).expect("just made")
    }
}

impl Backend for CpuBackend {
    fn create(&mut self, table: &Arc<Table>, initial: Option<&Tensor>) -> Result<(), BackendError> {
        let shard = self.shard;
        if let (Store::Tiles(tiles), Some(initial)) =
            (self.stores.get(table, TableCopy::Live), initial)
        {
            tiles.assign(table, table.part(initial, shard));
        }
        Ok(())
    }

    fn remove(&mut self, table: &Table) -> Result<(), BackendError> {
        self.forget(table, TableCopy::Kept);
        if let Some(Store::Rows(rows)) = self.stores.all.remove(&(table.id, TableCopy::Live)) {
            table.count_rows(RowCounts::default(), rows.index.counts());
        }
        Ok(())
    }

    fn step(&mut self, step: &TableStep, reads: &[&ValidatedRead]) -> Result<(), BackendError> {
        let (shard, level, table) = (self.shard, self.level, &*step.table);
        let scratch = &mut self.scratch;
        match self.stores.get(table, TableCopy::Live) {
            Store::Rows(rows) => rows.step(kernel(step, level)?, step, shard, scratch),
            Store::Tiles(tiles) if table.optimizer.is_none() => tiles.merge(step, shard),
            Store::Tiles(tiles) => table.count_diverged(
                shard,
                if table.dtype() == DType::F32 {
                    tiles.step::<f32>(kernel(step, level)?, step, shard, reads, &mut scratch.tile)
                } else {
                    tiles.step::<f64>(kernel(step, level)?, step, shard, reads, &mut scratch.tile)
                },
            ),
        }
        Ok(())
    }

    fn edit(&mut self, edit: &TableEdit) -> Result<(), BackendError> {
        let (shard, table) = (self.shard, &*edit.table);
        match (self.stores.get(table, TableCopy::Live), &edit.operation) {
            (Store::Rows(rows), _) => rows.edit(edit, shard),
            (Store::Tiles(tiles), EditOp::Assign(values)) => {
                tiles.assign(table, values.dense_bytes(shard))
            }
            (Store::Tiles(tiles), EditOp::Overwrite(values)) => {
                tiles.overwrite(values.dense_bytes(shard))
            }
            (Store::Tiles(tiles), EditOp::SetState { states, .. })
                if table.dtype() == DType::F32 =>
            {
                tiles.set_state::<f32>(table, shard, states)
            }
            (Store::Tiles(tiles), EditOp::SetState { states, .. }) => {
                tiles.set_state::<f64>(table, shard, states)
            }
            _ => unreachable!("only rows are deleted"),
        }
        Ok(())
    }

    fn keep(&mut self, table: &Table) -> Result<(), BackendError> {
        self.forget(table, TableCopy::Kept);
        let mut kept = self.stores.empty(table, TableCopy::Kept);
        match self.stores.get(table, TableCopy::Live) {
            Store::Tiles(tiles) => tiles.weights().for_each(|record| kept.load(table, record)),
            Store::Rows(rows) => rows.weights().for_each(|record| kept.load(table, record)),
        }
        self.stores.all.insert((table.id, TableCopy::Kept), kept);
        Ok(())
    }

    fn finish(&mut self, reads: &[&ValidatedRead]) -> Result<(), BackendError> {
        for read in reads {
            let Some(part) = read.claim(self.shard) else { continue };
            match (self.stores.get(&read.table, read.copy()), part) {
                (Store::Tiles(tiles), Part::Dense(out)) => tiles.read(&read.table, 0, out),
                (Store::Rows(rows), Part::Rows(out)) => {
                    rows.read(read, out, &mut self.scratch.slots)
                }
                _ => unreachable!("validation matches a read to its table"),
            }
        }
        self.scratch.trim();
        Ok(())
    }

    fn list(&mut self, scan: &ValidatedScan) -> Result<(), BackendError> {
        let Store::Rows(rows) = self.stores.get(&scan.table, TableCopy::Live) else {
            unreachable!("only rows are scanned")
        };
        rows.index.list(scan, |slots| {
            Ok(slots.iter().map(|&slot| rows.row(slot)).collect::<Vec<_>>().concat())
        })
    }

    fn save(&mut self, table: &Table, sink: &mut dyn Sink) -> Result<(), BackendError> {
        for (&(_, copy), store) in
            self.stores.all.range_mut((table.id, TableCopy::Live)..=(table.id, TableCopy::Kept))
        {
            match store {
                Store::Tiles(tiles) => {
                    table.save_tile_numbers(copy, self.shard, sink);
                    tiles.save(table, copy, sink)
                }
                Store::Rows(rows) => rows.save(table, copy, sink),
            }
        }
        Ok(())
    }

    fn load(&mut self, table: &Table, batch: RecordBatch<'_>) -> Result<(), BackendError> {
        let records = batch.of(table, self.shard);
        match self.stores.get(table, batch.copy) {
            Store::Rows(rows) if batch.copy == TableCopy::Live => {
                let before = rows.index.counts();
                records.for_each(|record| rows.load(table, record));
                table.count_rows(rows.index.counts(), before);
            }
            store => records.for_each(|record| store.load(table, record)),
        }
        Ok(())
    }
}

fn kernel<T: Float>(step: &TableStep, level: SimdLevel) -> crate::base::Result<Kernel<T>> {
    let optimizer = step.table.optimizer().expect("only a buffer has no optimizer");
    Ok(Kernel::with_rates(optimizer, step.rates, step.number)?.level(level))
}

/// `sum += scale * values`, without a fused multiply-add, so that every SIMD level gives the same bits.
fn add_scaled<T: Float>(sum: &mut [T], scale: f64, values: &[T]) {
    let scale = T::from_f64(scale);
    dispatch!(Level::new(), _ => {
        for (total, &value) in sum.iter_mut().zip(values) {
            *total += scale * value;
        }
    });
}
