//! Moves whole tables between the GPU and the host, a few megabytes at a time, to save and load them.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use ps_core::Result;
use ps_core::advanced::{Block, Column, RecordBatch, RowStorage, Sink, Table, TableCopy};

use super::reads::{Reads, Target};
use super::store::Store;
use super::writes::Writes;
use crate::device::{SEGMENT_BYTES, Stream};

impl Store {
    /// Splits all slots into ranges whose records fill about one staging segment.
    pub(crate) fn runs(&self, table: &Table) -> impl Iterator<Item = Range<usize>> + use<> {
        let (count, step) =
            (self.records.places.len(), SEGMENT_BYTES / table.record_bytes(TableCopy::Live));
        (0..count).step_by(step).map(move |start| start..count.min(start + step))
    }

    /// Downloads the records in `slots`, in the host's layout for `copy`.
    pub(crate) fn download(
        &self,
        stream: &mut Stream,
        table: &Table,
        copy: TableCopy,
        slots: impl ExactSizeIterator<Item = usize>,
    ) -> Result<Vec<f32>> {
        let record_len = table.record_bytes(copy) / 4;
        let mut values = vec![0.0; slots.len() * record_len];
        let records =
            slots.map(|slot| self.records.places[slot]).zip(values.chunks_mut(record_len));
        let mut reads = Reads::new(stream);
        let targets = records.map(|(place, record)| (place, Target::Values(record)));
        reads.request(&self.records, record_len > table.record_len(), targets)?;
        reads.finish()?;
        Ok(values)
    }

    /// The keys that a [`RecordBatch`] uses for `slots`: row keys, or a dense table's tile numbers.
    pub(crate) fn keys(&self, table: &Table, slots: Range<usize>) -> Vec<u64> {
        let first_tile = table.tiles(self.shard).start;
        if table.is_rows() {
            slots.map(|slot| self.index.key(slot)).collect()
        } else {
            slots.map(|slot| first_tile + slot as u64).collect()
        }
    }

    pub(crate) fn save(
        &mut self,
        stream: &mut Stream,
        table: &Table,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if table.is_rows() {
            self.index.save(table, sink);
        } else {
            table.save_tile_numbers(TableCopy::Live, self.shard, sink);
        }
        for slots in self.runs(table) {
            let values = self.download(stream, table, TableCopy::Live, slots)?;
            let block = Block::filled(sink.budget(), size_of_val(&*values), |out| {
                cast_slice_mut(out).copy_from_slice(&values)
            });
            sink.put(table, TableCopy::Live, Column::Records, block);
        }
        Ok(())
    }

    pub(crate) fn load<'a>(
        &mut self,
        stream: &mut Stream,
        table: &'a Table,
        batch: RecordBatch<'a>,
    ) -> Result<()> {
        let mut writes = Writes::new(stream, &mut self.records);
        let store = |writes: &mut Writes<'_, 'a>, slot: usize, bytes: &'a [u8]| {
            let (width, state_width) = writes.records.widths(writes.records.places[slot]);
            let values = cast_slice(bytes);
            writes.reset(table, slot, &values[..width]);
            writes.set_state(slot, &values[width..][..state_width]);
        };
        if table.is_rows() {
            self.index.load(table, batch, &mut writes, store);
        } else {
            batch
                .of(table, self.shard)
                .for_each(|record| store(&mut writes, record.key as usize, record.bytes));
        }
        writes.flush(table)?;
        stream.submit()
    }
}
