//! The server's [`Backend`] on a GPU.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use ps_core::engine::{
    Abilities, Backend, BackendError, CpuBackend, Edition, Fetch, Listing, Part, Piece, Sink,
    Table, TableEdit, TableId, TableStep,
};
use ps_core::limits::MAX_ROW_WIDTH;
use ps_core::{Result, SimdLevel, Tensor};

use crate::Gpu;
use crate::records::Half;
use crate::store::Store;
use crate::stream::{Downloads, Spot, Stream};

/// One shard's weights and optimizer state on a [`Gpu`].
///
/// A push is answered once it has been submitted, and the device runs it while the next is staged.
/// Buffer tables, which have no optimizer, and kept copies stay in main memory.
#[derive(Debug)]
pub struct GpuBackend {
    shard: usize,
    stream: Stream,
    stores: BTreeMap<TableId, (Arc<Table>, Store)>,
    host: CpuBackend,
    seed: u64,
}

impl Gpu {
    /// The backend of shard number `shard`. One shard is enough to keep a device busy.
    #[doc(hidden)]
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

/// A part of an answer, and where each of its records will come down. A row that is missing has none.
struct Incoming<'a> {
    table: &'a Table,
    part: Part<'a>,
    spots: Vec<Option<Spot>>,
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
            work(
                &mut this.stores.get_mut(&table.id()).expect("it has been created").1,
                &mut this.stream,
            )
        })
    }

    fn request<'a>(&mut self, table: &'a Table, part: Part<'a>) -> Result<Incoming<'a>> {
        let Store { records, directory, .. } = &self.stores[&table.id()].1;
        let places: Vec<_> = match &part {
            Part::Dense(_) => directory.places.iter().copied().map(Some).collect(),
            Part::Rows(rows) => rows.keys().map(|key| directory.find(key)).collect(),
        };
        let mut spots = records
            .gather(&mut self.stream, Half::Weights, places.iter().flatten().copied())?
            .into_iter();
        Ok(Incoming {
            table,
            part,
            spots: places.iter().map(|place| place.and_then(|_| spots.next())).collect(),
        })
    }

    /// Fills `incoming`, and brings along the divergence of `tables`.
    fn bring_down(&mut self, incoming: Vec<Incoming<'_>>, tables: Vec<TableId>) -> Result<()> {
        let mut counters = Vec::new();
        for id in tables {
            if let Some((table, store)) =
                self.stores.get_mut(&id).filter(|(_, store)| store.has_news)
            {
                store.has_news = false;
                counters.push((table.clone(), self.stream.download(&store.records.diverged, 4)));
                self.stream.clear(&store.records.diverged);
            }
        }
        self.stream.finish(|downloads| {
            for (table, spot) in counters {
                table.count_diverged(downloads.get::<u32>(spot)[0].into());
            }
            for answer in incoming {
                answer.fill(downloads);
            }
        })
    }
}

impl Incoming<'_> {
    fn fill(self, downloads: &Downloads) {
        match self.part {
            Part::Dense(out) => {
                for (tile, spot) in cast_slice_mut::<_, f32>(out)
                    .chunks_mut(self.table.record_len())
                    .zip(self.spots.into_iter().flatten())
                {
                    tile.copy_from_slice(downloads.get(spot));
                }
            }
            Part::Rows(rows) => {
                for (row, spot) in rows.zip(self.spots) {
                    match spot {
                        Some(spot) => row.set_stored(downloads.get(spot)),
                        None => row.set_missing(self.table),
                    }
                }
            }
        }
    }
}

fn is_buffer(table: &Table) -> bool {
    table.optimizer().is_none()
}

impl Backend for GpuBackend {
    fn abilities(&self) -> Abilities {
        Abilities::default()
            .has_f64(false)
            .max_record_len(MAX_ROW_WIDTH)
            .counts_divergence_late(true)
    }

    fn create(&mut self, table: &Arc<Table>, initial: Option<&Tensor>) -> Result<(), BackendError> {
        if is_buffer(table) {
            return self.host.create(table, initial);
        }
        self.guarded(|this| {
            let mut store = Store::new(&this.stream, table, this.shard, this.seed);
            if let Some(initial) = initial {
                store.assign_dense(
                    &mut this.stream,
                    table,
                    cast_slice(table.part(initial, this.shard)),
                )?;
            }
            this.stores.insert(table.id(), (table.clone(), store));
            Ok(())
        })
    }

    fn step(&mut self, step: &TableStep, fetches: &[&Fetch]) -> Result<(), BackendError> {
        if is_buffer(&step.table) {
            return self.host.step(step, fetches);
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
        self.host.forget(table, Edition::Kept);
        for slots in self.stores[&table.id()].1.runs(table) {
            let (keys, values) = self.with_store(table, |store, stream| {
                Ok((
                    store.keys(table, slots.clone()),
                    store.download(stream, table, Edition::Kept, slots)?,
                ))
            })?;
            self.host.load(
                table,
                Piece {
                    edition: Edition::Kept,
                    keys: &keys,
                    written: &[],
                    records: cast_slice(&values),
                },
            )?;
        }
        Ok(())
    }

    fn finish(&mut self, fetches: &[&Fetch]) -> Result<(), BackendError> {
        let is_on_host =
            |fetch: &&Fetch| is_buffer(fetch.table()) || fetch.edition() == Edition::Kept;
        let (on_host, on_device): (Vec<_>, Vec<_>) = fetches.iter().copied().partition(is_on_host);
        self.host.finish(&on_host)?;
        self.guarded(|this| {
            let mut incoming = Vec::new();
            for fetch in &on_device {
                if let Some(part) = fetch.claim(this.shard) {
                    incoming.push(this.request(fetch.table(), part)?);
                }
            }
            this.bring_down(incoming, on_device.iter().map(|fetch| fetch.table().id()).collect())
        })
    }

    fn list(&mut self, listing: &Listing) -> Result<(), BackendError> {
        self.with_store(listing.table(), |store, stream| {
            let index = &store.directory.index;
            listing.fill(
                index,
                store.download(stream, listing.table(), Edition::Kept, listing.slots(index))?,
            );
            Ok(())
        })
    }

    fn save(&mut self, table: &Table, sink: &mut dyn Sink) -> Result<(), BackendError> {
        if !is_buffer(table) {
            self.guarded(|this| this.bring_down(Vec::new(), vec![table.id()]))?;
            self.with_store(table, |store, stream| store.save(stream, table, sink))?;
        }
        self.host.save(table, sink)
    }

    fn load(&mut self, table: &Table, piece: Piece<'_>) -> Result<(), BackendError> {
        if is_buffer(table) || piece.edition == Edition::Kept {
            return self.host.load(table, piece);
        }
        self.with_store(table, |store, stream| store.load(stream, table, piece))
    }

    fn count_divergence(&mut self) -> Result<(), BackendError> {
        self.guarded(|this| this.bring_down(Vec::new(), this.stores.keys().copied().collect()))
    }
}
