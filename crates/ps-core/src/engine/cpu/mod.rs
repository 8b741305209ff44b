//! The backend that keeps weights in main memory and steps them with SIMD kernels.

mod dense;
mod row_index;
mod rows;
mod slabs;

use std::collections::BTreeMap;

use fearless_simd::{Level, dispatch};
use foldhash::fast::FixedState;

use self::dense::DenseStore;
use self::rows::RowStore;
use super::{Backend, BackendError, Fetch, Part, Table, TableId, TableStep};
use crate::{DType, Float, Kernel, Layout, SimdLevel, Tensor};

/// One shard's weights in main memory.
#[derive(Debug)]
pub struct CpuBackend {
    shard: usize,
    level: SimdLevel,
    hasher: FixedState,
    stores: BTreeMap<TableId, Store>,
}

#[derive(Debug)]
enum Store {
    F32(DenseStore<f32>),
    F64(DenseStore<f64>),
    Rows(Box<RowStore>),
}

impl CpuBackend {
    /// The backend of shard number `shard`. `seed` varies the hashing of keys, and never a result.
    pub fn new(shard: usize, level: SimdLevel, seed: u64) -> Self {
        Self { shard, level, hasher: FixedState::with_seed(seed), stores: BTreeMap::new() }
    }

    fn store(&mut self, table: &Table) -> &mut Store {
        self.stores.get_mut(&table.id).expect("a table is created before it is used")
    }
}

impl Backend for CpuBackend {
    fn create(&mut self, table: &Table, initial: Option<&Tensor>) -> Result<(), BackendError> {
        let range = table.range(self.shard);
        let initial = || initial.expect("a dense table has first values");
        let store = match table.layout {
            Layout::Dense { dtype: DType::F32, .. } => {
                Store::F32(DenseStore::new(table, &initial().as_slice()?[range]))
            }
            Layout::Dense { dtype: DType::F64, .. } => {
                Store::F64(DenseStore::new(table, &initial().as_slice()?[range]))
            }
            Layout::Rows { .. } => Store::Rows(Box::new(RowStore::new(table, self.hasher.clone()))),
        };
        self.stores.insert(table.id, store);
        Ok(())
    }

    fn step(&mut self, step: &TableStep, fetches: &[&Fetch]) -> Result<(), BackendError> {
        let (shard, level) = (self.shard, self.level);
        let diverged = match self.store(&step.table) {
            Store::F32(store) => store.step(kernel(step, level)?, &step.terms, shard, fetches),
            Store::F64(store) => store.step(kernel(step, level)?, &step.terms, shard, fetches),
            Store::Rows(store) => store.step(kernel(step, level)?, step, shard),
        };
        step.table.count_diverged(diverged);
        Ok(())
    }

    fn read(&mut self, fetch: &Fetch) -> Result<(), BackendError> {
        let Some(part) = fetch.claim(self.shard) else { return Ok(()) };
        match (self.store(&fetch.table), part) {
            (Store::F32(store), Part::Dense(out)) => {
                store.read(fetch.kept, bytemuck::cast_slice_mut(out))
            }
            (Store::F64(store), Part::Dense(out)) => {
                store.read(fetch.kept, bytemuck::cast_slice_mut(out))
            }
            (Store::Rows(store), Part::Rows(out)) => store.read(&fetch.table, fetch.kept, out),
            _ => unreachable!("validation matches a read to its table"),
        }
        Ok(())
    }

    fn keep(&mut self, table: &Table) -> Result<(), BackendError> {
        match self.store(table) {
            Store::F32(store) => store.keep(),
            Store::F64(store) => store.keep(),
            Store::Rows(store) => store.keep(),
        }
        Ok(())
    }

    fn clear(&mut self, table: &Table) -> Result<(), BackendError> {
        let Store::Rows(store) = self.store(table) else {
            unreachable!("only row tables are cleared")
        };
        store.clear(table);
        Ok(())
    }
}

fn kernel<T: Float>(step: &TableStep, level: SimdLevel) -> crate::Result<Kernel<T>> {
    Ok(Kernel::new(&step.optimizer, step.number)?.level(level))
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
