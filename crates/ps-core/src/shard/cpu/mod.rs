//! The backend that keeps weights in main memory and steps them with SIMD kernels.

mod buffer;
mod cache;
mod rows;
mod scratch;
mod tiles;

use std::collections::BTreeMap;
use std::sync::Arc;

use fearless_simd::{Level, dispatch};

use self::cache::CacheShare;
use self::rows::Rows;
use self::scratch::Scratch;
use self::tiles::Tiles;
use super::backend::{Backend, BackendError, TableEdit, TableStep};
use super::rows::Changes;
use crate::base::{DType, Float, Tensor};
use crate::hardware::SimdLevel;
use crate::optimizer::Kernel;
use crate::table::{Columns, RecordBatch, Sink, Table, TableCopy, TableId};
use crate::validate::{EditOp, Part, ValidatedRead, ValidatedScan};

/// One shard's weights in main memory. With a disk tier, the rows that do not fit are in spill files.
#[derive(Debug)]
pub struct CpuBackend {
    shard: usize,
    level: SimdLevel,
    stores: Stores,
    scratch: Scratch,
}

/// A store is created on first use, since a shard that had no rows has loaded none for a kept copy.
#[derive(Debug)]
struct Stores {
    shard: usize,
    seed: u64,
    tiles: BTreeMap<(TableId, TableCopy), Tiles>,
    rows: BTreeMap<(TableId, TableCopy), Rows>,
    /// Present once a server with a disk tier has had a row table.
    cache: Option<CacheShare>,
}

impl CpuBackend {
    /// The backend of shard number `shard`. `seed` varies the hashing of keys, and never a result.
    pub fn new(shard: usize, level: SimdLevel, seed: u64) -> Self {
        let stores =
            Stores { shard, seed, tiles: BTreeMap::new(), rows: BTreeMap::new(), cache: None };
        Self { shard, level, stores, scratch: Scratch::new(seed) }
    }

    /// Frees one copy of a table. A backend that stores its kept copies in a `CpuBackend` calls this before it loads a
    /// new kept copy.
    pub fn forget(&mut self, table: &Table, copy: TableCopy) {
        self.stores.tiles.remove(&(table.id, copy));
        self.stores.rows.remove(&(table.id, copy)).into_iter().for_each(Rows::retire);
    }
}

impl Stores {
    fn tiles(&mut self, table: &Table, copy: TableCopy) -> &mut Tiles {
        self.tiles.entry((table.id, copy)).or_insert_with(|| Tiles::new(table, copy, self.shard))
    }

    fn rows(&mut self, table: &Table, copy: TableCopy) -> &mut Rows {
        self.rows.entry((table.id, copy)).or_insert_with(|| {
            if table.memory.has_disk_tier() && self.cache.is_none() {
                self.cache =
                    Some(CacheShare::new(table.memory.clone(), self.shard, table.shard_count));
            }
            Rows::new(table, copy, self.shard, self.seed)
        })
    }

    fn balance(&mut self) -> Result<(), BackendError> {
        Ok(self.cache.as_mut().map_or(Ok(()), |cache| cache.balance(self.rows.values_mut()))?)
    }
}

impl Backend for CpuBackend {
    fn create(&mut self, table: &Arc<Table>, initial: Option<&Tensor>) -> Result<(), BackendError> {
        if table.is_rows() {
            self.stores.rows(table, TableCopy::Live);
            return Ok(());
        }
        let tiles = self.stores.tiles(table, TableCopy::Live);
        initial.inspect(|initial| tiles.assign(table, table.part(initial, self.shard)));
        Ok(())
    }

    fn remove(&mut self, table: &Table) -> Result<(), BackendError> {
        self.forget(table, TableCopy::Kept);
        self.forget(table, TableCopy::Live);
        Ok(())
    }

    fn step(&mut self, step: &TableStep, reads: &[&ValidatedRead]) -> Result<(), BackendError> {
        let (shard, level, table, scratch) =
            (self.shard, self.level, &*step.table, &mut self.scratch);
        if table.is_rows() {
            return Ok(self.stores.rows(table, TableCopy::Live).step(
                kernel(step, level)?,
                step,
                shard,
                scratch,
            )?);
        }
        let tiles = self.stores.tiles(table, TableCopy::Live);
        let diverged = match (table.optimizer, table.dtype()) {
            (None, _) => {
                tiles.merge(step, shard);
                0
            }
            (_, DType::F32) => {
                tiles.step::<f32>(kernel(step, level)?, step, shard, reads, &mut scratch.tile)
            }
            _ => tiles.step::<f64>(kernel(step, level)?, step, shard, reads, &mut scratch.tile),
        };
        table.count_diverged(shard, diverged);
        Ok(())
    }

    fn edit(&mut self, edit: &TableEdit) -> Result<(), BackendError> {
        let (shard, table) = (self.shard, &*edit.table);
        if table.is_rows() {
            return Ok(self.stores.rows(table, TableCopy::Live).edit(edit, shard)?);
        }
        let tiles = self.stores.tiles(table, TableCopy::Live);
        match &edit.operation {
            EditOp::Assign(values) => tiles.assign(table, values.dense_bytes(shard)),
            EditOp::Overwrite(values) => tiles.overwrite(values.dense_bytes(shard)),
            EditOp::SetState { states, .. } if table.dtype() == DType::F32 => {
                tiles.set_state::<f32>(table, shard, states)
            }
            EditOp::SetState { states, .. } => tiles.set_state::<f64>(table, shard, states),
            EditOp::Trained { .. } | EditOp::Delete(_) | EditOp::Clear | EditOp::Expire { .. } => {
                unreachable!("only rows are lent or removed")
            }
        }
        Ok(())
    }

    fn keep(&mut self, table: &Table) -> Result<(), BackendError> {
        self.forget(table, TableCopy::Kept);
        let [live, kept] = [TableCopy::Live, TableCopy::Kept].map(|copy| table.record_bytes(copy));
        let mut weights = Vec::<u8>::new();
        Columns::collect(table, &[TableCopy::Live], |sink| self.save(table, sink))?.drain(
            table,
            |batch| {
                weights.clear();
                batch
                    .records
                    .chunks(live)
                    .for_each(|record| weights.extend_from_slice(&record[..kept]));
                self.load(table, RecordBatch::new(TableCopy::Kept, batch.keys, &weights))
            },
        )
    }

    fn finish(&mut self, reads: &[&ValidatedRead]) -> Result<(), BackendError> {
        for read in reads {
            match read.claim(self.shard) {
                Some(Part::Dense(out)) => {
                    self.stores.tiles(&read.table, read.copy()).read(&read.table, 0, out)
                }
                Some(Part::Rows(out)) => self.stores.rows(&read.table, read.copy()).read(
                    read,
                    out,
                    &mut self.scratch.slots,
                )?,
                None => {}
            }
        }
        self.scratch.trim();
        self.stores.balance()
    }

    fn list(&mut self, scan: &ValidatedScan) -> Result<(), BackendError> {
        Ok(self.stores.rows(&scan.table, TableCopy::Live).list(scan)?)
    }

    fn take_changes(&mut self, table: &Table) -> Result<Changes, BackendError> {
        Ok(self.stores.rows(table, TableCopy::Live).index.take_changes(table))
    }

    fn save(&mut self, table: &Table, sink: &mut dyn Sink) -> Result<(), BackendError> {
        let copies = (table.id, TableCopy::Live)..=(table.id, TableCopy::Kept);
        for (&(_, copy), tiles) in self.stores.tiles.range_mut(copies.clone()) {
            table.save_tile_numbers(copy, self.shard, sink);
            tiles.save(table, copy, sink);
        }
        self.stores.rows.range_mut(copies).for_each(|(_, rows)| rows.save(table, sink));
        Ok(())
    }

    fn load(&mut self, table: &Table, batch: RecordBatch<'_>) -> Result<(), BackendError> {
        if !table.is_rows() {
            let tiles = self.stores.tiles(table, batch.copy);
            batch.of(table, self.shard).for_each(|record| tiles.load(record));
            return Ok(());
        }
        // The counts of admission belong to the live copy's index.
        let copy = if batch.copy == TableCopy::Kept { TableCopy::Kept } else { TableCopy::Live };
        self.stores.rows(table, copy).load(table, batch)?;
        self.stores.balance()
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
