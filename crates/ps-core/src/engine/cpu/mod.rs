//! The backend that keeps weights in main memory and steps them with SIMD kernels.

mod buffer;
mod dense;
mod recency;
mod records;
mod row_index;
mod rows;
mod slabs;

use std::collections::BTreeMap;

use bytemuck::cast_slice_mut;
use fearless_simd::{Level, dispatch};
use foldhash::fast::FixedState;

use self::buffer::BufferStore;
use self::dense::DenseStore;
use self::rows::RowStore;
use super::{
    Backend, BackendError, Fetch, Listing, Operation, Part, Table, TableEdit, TableId, TableStep,
};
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
    Buffer(BufferStore),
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
        let bytes = || table.part(initial.expect("a tensor has first values"), self.shard);
        let store = match table.layout {
            Layout::Dense { dtype: DType::F32, .. } => {
                Store::F32(DenseStore::new(table, bytemuck::cast_slice(bytes())))
            }
            Layout::Dense { .. } => {
                Store::F64(DenseStore::new(table, bytemuck::cast_slice(bytes())))
            }
            Layout::Buffer { dtype, .. } => Store::Buffer(BufferStore::new(dtype, bytes())),
            Layout::Rows { .. } => Store::Rows(Box::new(RowStore::new(table, &self.hasher))),
        };
        self.stores.insert(table.id, store);
        Ok(())
    }

    fn step(&mut self, step: &TableStep, fetches: &[&Fetch]) -> Result<(), BackendError> {
        let (shard, level) = (self.shard, self.level);
        let diverged = match self.store(&step.table) {
            Store::F32(store) => store.step(kernel(step, level)?, step, shard, fetches),
            Store::F64(store) => store.step(kernel(step, level)?, step, shard, fetches),
            Store::Rows(store) => store.step(kernel(step, level)?, step, shard),
            Store::Buffer(store) => {
                store.merge(&step.terms, shard);
                0
            }
        };
        step.table.count_diverged(diverged);
        Ok(())
    }

    fn edit(&mut self, edit: &TableEdit) -> Result<(), BackendError> {
        let (shard, table) = (self.shard, &*edit.table);
        match (self.store(table), &edit.operation) {
            (Store::Rows(store), _) => store.edit(edit, shard),
            (Store::F32(store), Operation::Assign(values)) => {
                store.assign(table, values.dense(shard))
            }
            (Store::F64(store), Operation::Assign(values)) => {
                store.assign(table, values.dense(shard))
            }
            (Store::Buffer(store), Operation::Assign(values)) => {
                store.assign(values.dense_bytes(shard))
            }
            _ => unreachable!("only rows are deleted"),
        }
        Ok(())
    }

    fn read(&mut self, fetch: &Fetch) -> Result<(), BackendError> {
        let Some(part) = fetch.claim(self.shard) else { return Ok(()) };
        match (self.store(&fetch.table), part) {
            (Store::F32(store), Part::Dense(out)) => store.read(fetch.kept, cast_slice_mut(out)),
            (Store::F64(store), Part::Dense(out)) => store.read(fetch.kept, cast_slice_mut(out)),
            (Store::Buffer(store), Part::Dense(out)) => store.read(fetch.kept, out),
            (Store::Rows(store), Part::Rows(out)) => store.read(&fetch.table, fetch.kept, out),
            _ => unreachable!("validation matches a read to its table"),
        }
        Ok(())
    }

    fn list(&mut self, listing: &Listing) -> Result<(), BackendError> {
        let Store::Rows(store) = self.store(&listing.table) else {
            unreachable!("only rows are scanned")
        };
        store.list(listing);
        Ok(())
    }

    fn keep(&mut self, table: &Table) -> Result<(), BackendError> {
        match self.store(table) {
            Store::F32(store) => store.keep(),
            Store::F64(store) => store.keep(),
            Store::Buffer(store) => store.keep(),
            Store::Rows(store) => store.keep(),
        }
        Ok(())
    }
}

fn kernel<T: Float>(step: &TableStep, level: SimdLevel) -> crate::Result<Kernel<T>> {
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
