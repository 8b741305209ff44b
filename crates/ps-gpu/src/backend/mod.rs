//! The server's [`Backend`] on a GPU: stores tables in GPU memory, runs their optimizer steps, and downloads them for
//! pulls and checkpoints. A record is one row of a row table or one tile of a dense table, with its optimizer state.

mod reads;
mod records;
mod store;
mod transfer;
mod writes;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use ps_core::advanced::{
    Backend, BackendError, Capabilities, Changes, CpuBackend, Part, RecordBatch, Sink, Table,
    TableCopy, TableEdit, TableId, TableStep, ValidatedRead, ValidatedScan,
};
use ps_core::limits::MAX_ROW_WIDTH;
use ps_core::{Result, SimdLevel, Tensor};

use self::reads::{Reads, Target};
use self::store::Store;
use crate::device::{Gpu, STAGING_BYTES, Stream};

/// One shard's weights and optimizer state on a [`Gpu`].
///
/// A push is answered once it has been submitted, and the GPU runs it while the next push is staged. The GPU runs
/// submissions in order, so a pull never sees half of an update. Buffer tables, which have no optimizer, and kept
/// copies stay in main memory.
#[derive(Debug)]
pub struct GpuBackend {
    shard: usize,
    stream: Stream,
    stores: BTreeMap<TableId, (Arc<Table>, Store)>,
    host: CpuBackend,
    seed: u64,
}

impl Gpu {
    /// Creates the backend of shard number `shard`. One shard is enough to keep a GPU busy. Part of the advanced layer.
    pub fn backend(&self, shard: usize) -> Result<GpuBackend> {
        let seed = RandomState::new().hash_one(shard);
        Ok(GpuBackend {
            shard,
            stream: self.catch(|| Ok(Stream::new(self)))?,
            stores: BTreeMap::new(),
            host: CpuBackend::new(shard, SimdLevel::best(), seed),
            seed,
        })
    }
}

impl GpuBackend {
    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T, BackendError> {
        Ok(self.stream.gpu.clone().catch(|| work(self))?)
    }

    fn with_store<T>(
        &mut self,
        table: &Table,
        work: impl FnOnce(&mut Store, &mut Stream) -> Result<T>,
    ) -> Result<T, BackendError> {
        self.guarded(|this| {
            let (_, store) = this.stores.get_mut(&table.id()).expect("it has been created");
            work(store, &mut this.stream)
        })
    }

    /// Downloads this shard's part of `reads`, and the divergence counters of `tables` in the same wait for the GPU.
    fn download_reads(&mut self, reads: &[&ValidatedRead], mut tables: Vec<TableId>) -> Result<()> {
        tables.retain(|id| {
            self.stores
                .get_mut(id)
                .is_some_and(|(_, store)| mem::take(&mut store.has_unread_divergence))
        });
        let counts = vec![Cell::new(0); tables.len()];
        let mut downloads = Reads::new(&mut self.stream);
        for read in reads {
            let table = read.table();
            let (_, Store { records, index, .. }) = &self.stores[&table.id()];
            match read.claim(self.shard) {
                Some(Part::Dense(out)) => {
                    let tiles =
                        cast_slice_mut(out).chunks_mut(table.record_len()).map(Target::Values);
                    downloads.request(records, false, records.places.iter().copied().zip(tiles))?
                }
                Some(Part::Rows(rows)) => {
                    let stored = rows.filter_map(|row| {
                        let Some(slot) = index.find(row.key()) else {
                            row.set_missing(table);
                            return None;
                        };
                        Some((records.places[slot], Target::Row(row)))
                    });
                    downloads.request(records, read.row_len() > table.record_len(), stored)?
                }
                None => {}
            }
        }
        for (id, count) in tables.iter().zip(&counts) {
            downloads.request_divergence(&self.stores[id].1.records, count)?;
        }
        downloads.finish()?;
        for (id, count) in tables.iter().zip(counts).filter(|(_, count)| count.get() > 0) {
            match self.stores.get_mut(id).expect("it has news") {
                (table, store) if table.is_rows() => {
                    store.mark_diverged(&mut self.stream, table)?
                }
                (table, _) => table.count_diverged(self.shard, count.get()),
            }
        }
        Ok(())
    }
}

fn is_buffer(table: &Table) -> bool {
    table.optimizer().is_none()
}

impl Backend for GpuBackend {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .has_f64(false)
            .has_narrow_rows(false)
            .can_spill(false)
            .max_record_len(MAX_ROW_WIDTH)
            .counts_divergence_late(true)
            .staging_bytes(STAGING_BYTES as u64)
    }

    fn create(&mut self, table: &Arc<Table>, initial: Option<&Tensor>) -> Result<(), BackendError> {
        if is_buffer(table) {
            return self.host.create(table, initial);
        }
        self.guarded(|this| {
            let store = Store::new(&this.stream, table, this.shard, this.seed);
            if let Some(initial) = initial {
                let values = cast_slice(table.part(initial, this.shard));
                store.assign(&mut this.stream, table, values)?;
            }
            this.stores.insert(table.id(), (table.clone(), store));
            Ok(())
        })
    }

    fn remove(&mut self, table: &Table) -> Result<(), BackendError> {
        if let Some((_, store)) = self.stores.remove(&table.id()).filter(|_| table.is_rows()) {
            store.index.retire(table);
        }
        self.host.remove(table)
    }

    fn step(&mut self, step: &TableStep, reads: &[&ValidatedRead]) -> Result<(), BackendError> {
        if is_buffer(&step.table) {
            return self.host.step(step, reads);
        }
        self.with_store(&step.table, |store, stream| store.step(stream, step))
    }

    fn edit(&mut self, edit: &TableEdit) -> Result<(), BackendError> {
        if is_buffer(&edit.table) {
            return self.host.edit(edit);
        }
        self.with_store(&edit.table, |store, stream| store.edit(stream, edit))
    }

    fn keep(&mut self, table: &Table) -> Result<(), BackendError> {
        if is_buffer(table) {
            return self.host.keep(table);
        }
        self.host.forget(table, TableCopy::Kept);
        for slots in self.stores[&table.id()].1.runs(table) {
            let (copy, keys) =
                (TableCopy::Kept, self.stores[&table.id()].1.keys(table, slots.clone()));
            let values =
                self.with_store(table, |store, stream| store.download(stream, table, copy, slots))?;
            let records = cast_slice(&values);
            self.host.load(table, RecordBatch::new(copy, &keys, records))?;
        }
        Ok(())
    }

    fn finish(&mut self, reads: &[&ValidatedRead]) -> Result<(), BackendError> {
        let is_on_host =
            |read: &&ValidatedRead| is_buffer(read.table()) || read.copy() == TableCopy::Kept;
        let (on_host, on_device): (Vec<_>, Vec<_>) = reads.iter().copied().partition(is_on_host);
        self.host.finish(&on_host)?;
        let tables = on_device.iter().map(|read| read.table().id()).collect();
        self.guarded(|this| this.download_reads(&on_device, tables))
    }

    fn list(&mut self, scan: &ValidatedScan) -> Result<(), BackendError> {
        self.guarded(|this| this.download_reads(&[], vec![scan.table().id()]))?;
        self.with_store(scan.table(), |store, stream| {
            store.index.list(scan, |slots| {
                store.download(stream, scan.table(), TableCopy::Kept, slots.iter().copied())
            })
        })
    }

    fn take_changes(&mut self, table: &Table) -> Result<Changes, BackendError> {
        self.guarded(|this| this.download_reads(&[], vec![table.id()]))?;
        self.with_store(table, |store, _| Ok(store.index.take_changes(table)))
    }

    fn save(&mut self, table: &Table, sink: &mut dyn Sink) -> Result<(), BackendError> {
        if !is_buffer(table) {
            self.guarded(|this| this.download_reads(&[], vec![table.id()]))?;
            self.with_store(table, |store, stream| store.save(stream, table, sink))?;
        }
        self.host.save(table, sink)
    }

    fn load(&mut self, table: &Table, batch: RecordBatch<'_>) -> Result<(), BackendError> {
        if is_buffer(table) || batch.copy == TableCopy::Kept {
            return self.host.load(table, batch);
        }
        self.with_store(table, |store, stream| store.load(stream, table, batch))
    }

    fn count_divergence(&mut self) -> Result<(), BackendError> {
        self.guarded(|this| this.download_reads(&[], this.stores.keys().copied().collect()))
    }
}
